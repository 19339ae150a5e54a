"""Build models from outside the zoo, to check that what holds for the zoo holds beyond it.

python benchmarks/other_models.py OUT_DIR [NAME ...]
"""

import sys
from pathlib import Path

import zoo
from zoo import application, frozen, keras, keras3, layers, stepped


def perceptron() -> keras.Model:
    x = features = keras.Input([300])
    for width in (1024, 512, 256):
        x = layers.BatchNormalization()(layers.Dense(width, "relu")(x))
    return keras.Model(features, layers.Dense(10)(x))


def small_cnn() -> keras.Model:
    x = image = keras.Input([32, 32, 3])
    for width in (16, 32, 64):
        x = layers.MaxPool2D()(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))))
    return keras.Model(image, layers.Dense(10)(layers.Flatten()(x)))


def u_net() -> keras.Model:
    x = image = keras.Input([96, 96, 3])
    skips = []
    for width in (16, 32, 64):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
        x = layers.MaxPool2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Concatenate()([layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x), skip])
        x = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(x)
    return keras.Model(image, layers.Conv2D(1, 1)(x))


def text_cnn() -> keras.Model:
    tokens = keras.Input([200], dtype="int32")
    x = layers.Embedding(1000, 96)(tokens)
    pooled = [layers.GlobalMaxPool1D()(layers.Conv1D(100, size, activation="relu")(x)) for size in (3, 4, 5)]
    return keras.Model(tokens, layers.Dense(4)(layers.Concatenate()(pooled)))


def two_way_gru() -> keras3.Model:
    x = keras3.Input([40, 32])
    return keras3.Model(x, keras3.layers.Dense(5)(keras3.layers.Bidirectional(keras3.layers.GRU(96))(x)))


MODELS = {
    "vgg16": lambda: frozen(keras.applications.VGG16(weights=None, include_top=False, input_shape=(64, 64, 3)), 1),
    "inception_v3": lambda: frozen(application("InceptionV3", 139), 1),
    "nasnet_mobile": lambda: frozen(application("NASNetMobile", 96), 1),
    "mobilenet_batch_8": lambda: frozen(application("MobileNet", 96), 8),
    "convnext_tiny": lambda: frozen(application("ConvNeXtTiny", 64), 1),
    "perceptron": lambda: frozen(perceptron(), 32),
    "u_net": lambda: frozen(u_net(), 2),
    "text_cnn": lambda: frozen(text_cnn(), 16),
    "small_transformer": lambda: frozen(zoo.transformer(4, 128, 32), 1),
    "cnn_train": lambda: stepped(small_cnn, 32, train=True),
    "lstm_train": lambda: stepped(lambda: zoo.recurrent(layers.LSTM), 4, train=True),
}
EXPORTS = {
    "keras3_two_way_gru": two_way_gru,
    "keras3_efficientnet_v2": lambda: keras3.applications.EfficientNetV2B0(
        weights=None, input_shape=(96, 96, 3), classifier_activation=None
    ),
    "keras3_resnet50_v2": lambda: keras3.applications.ResNet50V2(
        weights=None, input_shape=(96, 96, 3), classifier_activation=None
    ),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or [*MODELS, *EXPORTS]:
        if name in EXPORTS:
            zoo.export(Path(sys.argv[1]), name, EXPORTS[name])
        else:
            zoo.write(Path(sys.argv[1]), name, MODELS[name])
