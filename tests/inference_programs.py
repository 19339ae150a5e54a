"""Small TensorFlow programs that between them reach the rules of shape inference."""

import inspect

import pytest

tf = pytest.importorskip("tensorflow")
v1, raw, nn, la = tf.compat.v1, tf.raw_ops, tf.nn, tf.linalg

IMAGE, VOLUME, MATRICES = (2, 9, 8, 4), (2, 5, 6, 7, 3), (2, 3, 3)


def ints(x):
    """Zeros and ones that inference cannot know."""
    return tf.cast(x > 1, tf.int32)


def strings(x):
    return tf.strings.as_string(x)


def complexes(x):
    return tf.complex(x, x)


def definite(x):
    return tf.matmul(x, x, transpose_b=True) + tf.eye(3)


def forward(*results):
    """Without gradients, where those are long chains of ops that other programs cover."""
    return [tf.stop_gradient(y) for y in tf.nest.flatten(results)]


def each(names, *arguments, **attributes):
    """Call raw ops with positional inputs."""
    ops = [getattr(raw, name) for name in names.split()]
    return [op(**dict(zip(inspect.signature(op).parameters, arguments, strict=False)), **attributes) for op in ops]


def sparse(x):
    return tf.sparse.from_dense(x * tf.cast(x > 1, x.dtype))


def lists(x):
    options = {"element_dtype": tf.float32}
    items = raw.TensorListFromTensor(tensor=x, element_shape=[-1, 4])
    blank = raw.TensorListReserve(element_shape=tf.shape(x), num_elements=3, **options)
    written = raw.TensorListSetItem(input_handle=blank, index=1, item=x)
    empty = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, **options)
    pushed = raw.TensorListPushBack(input_handle=empty, tensor=x)
    scattered = raw.TensorListScatterV2(tensor=x, indices=[3, 1], element_shape=[-1, -1], num_elements=5)
    split = raw.TensorListSplit(tensor=x, element_shape=[-1, -1, 4], lengths=tf.constant([2, 0], tf.int64))
    resized = raw.TensorListResize(input_handle=items, size=4)
    return [
        *(raw.TensorListStack(input_handle=h, element_shape=-1, **options) for h in (items, written, pushed, resized)),
        raw.TensorListGetItem(input_handle=scattered, index=0, element_shape=-1, **options),
        raw.TensorListGather(input_handle=items, indices=[1], element_shape=-1, **options),
        raw.TensorListPopBack(input_handle=pushed, element_shape=-1, **options)[1],
        *(raw.TensorListConcat(input_handle=h, **options)[0] for h in (split, items)),
        *(raw.TensorListLength(input_handle=h) for h in (items, written, pushed, scattered, split)),
        *(raw.TensorListElementShape(input_handle=h, shape_type=tf.int32) for h in (items, written, scattered, split)),
    ]


def arrays(x):
    handle, flow = raw.TensorArrayV3(size=2, dtype=tf.float32, identical_element_shapes=True, clear_after_read=False)
    flow = raw.TensorArrayScatterV3(handle=handle, indices=[0, 1], value=x, flow_in=flow)
    return [
        raw.TensorArrayReadV3(handle=handle, index=1, flow_in=flow, dtype=tf.float32),
        raw.TensorArrayGatherV3(handle=handle, indices=[1, 0], flow_in=flow, dtype=tf.float32),
        raw.TensorArraySizeV3(handle=handle, flow_in=flow),
    ]


def variables(x):
    resource, reference = tf.Variable(tf.ones([2, 3])), v1.Variable(tf.ones([2, 3]), use_resource=False)
    return [
        resource.assign_add(x) + 1,
        tf.gather(resource, ints(x)),
        resource.gather_nd([[0]]),
        raw.ResourceGather(resource=resource.handle, indices=ints(x), dtype=tf.float32, batch_dims=1),
        raw.VariableShape(input=resource.handle),
        v1.is_variable_initialized(resource),
        v1.assign(reference, x),
        v1.assign_sub(reference, x),
        v1.scatter_add(reference, [0, 1], x),
        raw.ApplyGradientDescent(var=reference, alpha=0.1, delta=x),
    ]


def look_up(x):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), -1)
    return table.lookup(strings(x)), table.size()


def queues(x):
    queue = tf.queue.FIFOQueue(9, [tf.float32], shapes=[[3]])
    with tf.control_dependencies([queue.enqueue_many(tf.concat([x, x], 0))]):
        return queue.dequeue_many(2), queue.dequeue(), queue.size()


def examples(x):
    features = {
        "dense": tf.io.FixedLenFeature([2], tf.float32, [0.0, 0.0]),
        "sparse": tf.io.VarLenFeature(tf.int64),
        "ragged": tf.io.RaggedFeature(tf.int64),
    }
    return tf.io.parse_example(tf.fill(tf.shape(x), ""), features)["dense"]


def generator(x):
    state = tf.Variable(tf.zeros([3], tf.int64)).handle
    return [
        raw.RngReadAndSkip(resource=state, alg=1, delta=tf.constant(1, tf.uint64)),
        raw.StatefulUniform(resource=state, algorithm=tf.constant(1, tf.int64), shape=tf.shape(x)),
    ]


def ctc(x):
    labels = {"labels_indices": [[0, 0], [1, 0]], "labels_values": [0, 1]}
    return raw.CTCLoss(inputs=x, sequence_length=[4, 4], **labels), each("CTCGreedyDecoder", x, [4, 4])


def second_pool_gradient(x):
    pooling = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    return forward(each("MaxPoolGradGrad", x, raw.MaxPool(input=x, **pooling), x, **pooling))


def growing_loop(x):
    shapes = [tf.TensorShape([]), tf.TensorShape(None), x.shape]
    return tf.while_loop(
        lambda i, *_: i < tf.shape(x)[1],
        lambda i, grown, kept: [i + 2, tf.concat([grown, x], 0), kept * x],
        [0, x, x],
        shapes,
        maximum_iterations=9,
    )


def nested_loops(x):
    def outer(i, y):
        return i + 1, tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * x), [0, y])[1]

    return tf.while_loop(lambda i, y: i < 3, outer, [0, x])


def with_switch_and_merge(program):
    def traced(x):
        v1.disable_control_flow_v2()
        try:
            outputs = tf.nest.flatten(program(x))
            return [tf.stop_gradient(y) for y in (*outputs, *tf.gradients(outputs[-1], x))]
        finally:
            v1.enable_control_flow_v2()

    return traced


def unknown_axis(x):
    return ints(tf.reduce_sum(x))


# Each program takes float inputs of the shapes that follow it.
PROGRAMS = {
    "unary": (lambda x: each("Abs Cos Elu Erfc Exp Lgamma Relu6 Rsqrt Selu Sigmoid Softplus Sqrt Tanh", x), (2, 3)),
    "binary": (lambda x, y: each("AddV2 Atan2 Less Maximum Mul Pow RealDiv Sub Xlogy Equal", x, y), (2, 1, 3), (4, 1)),
    "empty broadcast": (lambda x, y: x * y, (0, 3), (1, 3)),
    "same shapes": (lambda x, y: (x * y, tf.add_n([x, y]), la.cross(x, y)), (1, 3), (1, 3)),
    "lenient equal": (lambda x, y: raw.Equal(x=x, y=y, incompatible_shape_error=False), (2,), (3,)),
    "select": (lambda c, x: (v1.where(c > 1, x, -x), tf.where(c[:, None] > 1, x, 0.0), tf.where(x > 1)), (2,), (2, 3)),
    "quantize": (lambda x: (raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=1.0), tf.clip_by_norm(x, 1)), (2, 3)),
    "measure": (lambda x: (tf.shape(x)[1:], tf.size(x), tf.rank(x), tf.shape_n([x, x], tf.int64)), IMAGE),
    "shape arithmetic": (
        lambda x: each("AddV2 Sub Mul FloorDiv FloorMod Div Mod Maximum Minimum Less", tf.shape(x), [-2, 4, 3, -3]),
        IMAGE,
    ),
    "shape reductions": (lambda x: each("Sum Prod Min Max", tf.shape(x)[1:], 0), IMAGE),
    "scaled shape": (lambda x: tf.ones(tf.cast(tf.math.ceil(tf.cast(tf.shape(x), tf.float32) / 1.5), tf.int32)), IMAGE),
    "wrapping": (lambda x: (tf.shape(x) * 2**30, tf.cast(tf.shape(x) * 100, tf.uint8)), IMAGE),
    "shape shuffling": (
        lambda x: [
            tf.concat([tf.gather(tf.shape(x), [3, 0]), tf.reverse(tf.shape(x), [0])], 0),
            tf.stack(tf.unstack(tf.shape(x), 4)[::-1]),
            tf.split(tf.shape(x), 2),
            tf.tile(tf.slice(tf.shape(x), [1], [-1]), [2]),
            tf.where([True, False, True, False], tf.shape(x), 7),
            tf.transpose(tf.reshape(tf.shape(x), [2, 2])),
            raw.DataFormatVecPermute(x=tf.shape(x)),
            raw.ListDiff(x=tf.range(tf.rank(x)), y=[1]),
        ],
        IMAGE,
    ),
    "reshape": (lambda x: (tf.reshape(x, [-1, 8]), tf.reshape(x, [tf.shape(x)[0], -1]), tf.reshape(x, [-1])), IMAGE),
    "squeeze": (
        lambda x: (tf.squeeze(x), tf.squeeze(x, -2), tf.expand_dims(x, -1), tf.expand_dims(x, 1)),
        (1, 3, 1, 2),
    ),
    "transpose": (lambda x: (tf.transpose(x), tf.transpose(x, [0, 3, 1, 2]), tf.roll(x, 1, 1)), IMAGE),
    "bitcast": (lambda x: (tf.bitcast(x, tf.uint8), tf.bitcast(x, tf.int32), tf.bitcast(x, tf.float64)), (3, 2)),
    "range": (lambda x: (tf.range(tf.shape(x)[1], 0, -2), tf.range(0.0, 1.0, 0.3), tf.range(0.0, 0.6, 0.2)), IMAGE),
    "long range": (lambda x: (tf.range(tf.size(x)), tf.range(5.0), raw.LinSpace(start=0.0, stop=1.0, num=4)), IMAGE),
    "one hot": (lambda x: (tf.one_hot(ints(x), 5), tf.one_hot(ints(x), 5, axis=1)), (2, 3)),
    "broadcast": (
        lambda x: (tf.broadcast_to(x, [4, 2, 3]), tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 3])),
        (2, 1),
    ),
    "tile": (lambda x: tf.tile(x, [2, 3]), (2, 3)),
    "pad": (lambda x: [tf.pad(x, [[1, 0], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT")], (2, 3)),
    "join": (lambda x, y: (tf.concat([x, y, x], -1), tf.stack([x, x], -2), tf.unstack(y, 5, 1)), (2, 3), (2, 5)),
    "split": (lambda x: (tf.split(x, 3, 1), tf.split(x, [1, -1, 2], -2)), IMAGE),
    "unknown axis": (
        lambda x: [f(x, unknown_axis(x)) for f in (tf.reduce_sum, tf.argmax, tf.expand_dims, tf.cumsum)],
        (2, 4),
    ),
    "space": (
        lambda x: [
            tf.batch_to_space(tf.space_to_batch(x, [2, 2], [[0, 1], [2, 0]]), [2, 2], [[1, 1], [0, 0]]),
            nn.space_to_depth(nn.depth_to_space(x, 2), 2),
            raw.SpaceToBatch(input=x, paddings=[[0, 0], [1, 0]], block_size=3),
        ],
        IMAGE,
    ),
    "unique": (lambda x: (tf.unique_with_counts(x[0]), raw.UniqueV2(x=x, axis=[1])), (2, 3)),
    "slice": (
        lambda x: (tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]), x[:, unknown_axis(x)], x[:, unknown_axis(x) :]),
        IMAGE,
    ),
    "strided": (
        lambda x: (x[..., ::-2], x[1, None, 2:-1:3], x[:, -20:20, ..., None, 0], x[:, 5:2], x[::-1, 7:1:-4]),
        IMAGE,
    ),
    "gather": (
        lambda x, i: [
            tf.gather(x, ints(i)),
            tf.gather(x, ints(i), axis=-2),
            tf.gather(x, ints(i), axis=2, batch_dims=1),
            tf.gather_nd(x, ints(i)),
        ],
        IMAGE,
        (2, 3),
    ),
    "scatter": (lambda x: (tf.scatter_nd([[1], [3]], x, [5, 3]), tf.tensor_scatter_nd_add(x, [[0]], x[:1])), (2, 3)),
    "stitch": (lambda x: (tf.dynamic_partition(x, [1, 0], 2), tf.dynamic_stitch([[0, 3], [1, 2]], [x, x])), (2, 3)),
    "segments": (
        lambda x: [
            each("SegmentSum SegmentMean SegmentMax", x, [0, 2]),
            each("UnsortedSegmentSum UnsortedSegmentMax", x, [3, 0], 4),
            tf.sparse.segment_mean(x, [0, 1, 1], [0, 0, 2]),
            tf.sparse.segment_sum(x, [0, 1], [0, 0], num_segments=3),
        ],
        (2, 3),
    ),
    "search": (lambda x: (tf.searchsorted(tf.sort(x), x[:, :2]), tf.unravel_index(ints(x[0]), [2, 2])), (2, 3)),
    "sparse": (
        lambda x: [
            tf.sparse.sparse_dense_matmul(sparse(x), x, adjoint_b=True),
            tf.sparse.to_dense(tf.sparse.reorder(tf.sparse.reshape(sparse(x), [3, 2]))),
            tf.sparse.fill_empty_rows(sparse(x), 0.0)[1],
        ],
        (2, 3),
    ),
    "reduce": (lambda x: (each("Sum Mean Prod Max EuclideanNorm", x, [1, -1]), tf.reduce_any(x > 1)), IMAGE),
    "keep dims": (
        lambda x: (each("Sum Mean Min", x, 0, keep_dims=True), tf.reduce_sum(x, []), tf.argmin(x, -1)),
        IMAGE,
    ),
    "rank": (
        lambda x: (nn.top_k(x, 2), nn.in_top_k([0, 1], x, 1), raw.NthElement(input=x, n=1), nn.l2_loss(x)),
        (2, 3),
    ),
    "count": (
        lambda x: [
            raw.Bincount(arr=ints(x), size=3, weights=x),
            raw.DenseBincount(input=ints(x), size=3, weights=x),
            tf.histogram_fixed_width(x, [0.0, 2.0], 4),
        ],
        (2, 3),
    ),
    "matmul": (lambda x, y: (tf.matmul(x, y, transpose_a=True), tf.matmul(y, y, transpose_b=True)), (2, 3), (2, 5)),
    "batch matmul": (lambda x, y: (x @ y, tf.matmul(y, x, adjoint_a=True, adjoint_b=True)), (2, 1, 3, 4), (5, 4, 6)),
    "einsum": (
        lambda x, y: (
            tf.einsum("...ij,...jk->k...i", x, y),
            tf.einsum("abij,cjk->ack", x, y),
            tf.einsum("i...->...", y),
        ),
        (2, 1, 3, 4),
        (5, 4, 6),
    ),
    "tensordot": (lambda x, y: tf.tensordot(x, y, [[3], [0]]), IMAGE, (4, 5)),
    "factor": (lambda x: forward(each("Cholesky MatrixInverse SelfAdjointEigV2 Lu", definite(x))), MATRICES),
    "determinant": (lambda x: each("MatrixDeterminant LogMatrixDeterminant", definite(x)), MATRICES),
    "decompose": (
        lambda x: forward([f(x, full_matrices=n) for f in (la.qr, la.svd) for n in (False, True)]),
        (2, 4, 3),
    ),
    "solve": (lambda x, y: each("MatrixSolve MatrixTriangularSolve", definite(x), y), MATRICES, (2, 3, 5)),
    "diagonals": (
        lambda x: [
            raw.DiagPart(input=raw.Diag(diagonal=x)),
            *(tf.stop_gradient(la.diag(x, k=k)) for k in (0, -2, (-1, 0), (1, 2))),
            la.diag(x, num_rows=5),
            *(la.diag_part(x, k=k) for k in (0, 2, -1, (-1, 1))),
            la.band_part(x, 0, -1),
        ],
        (2, 4),
    ),
    "fourier": (
        lambda x: [
            each("FFT IFFT2D FFT3D", complexes(x)),
            each("RFFT", x, [3]),
            each("RFFT2D", x, [5, 4]),
            each("IRFFT", complexes(x), [6]),
        ],
        IMAGE,
    ),
    "conv": (
        lambda x, w: [
            *(nn.conv2d(x, w, 2, padding) for padding in ("SAME", "VALID", [[0, 0], [1, 2], [0, 3], [0, 0]])),
            nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "VALID"),
            raw.Dilation2D(input=x, filter=w[..., 0], strides=[1, 2, 1, 1], rates=[1, 2, 2, 1], padding="VALID"),
        ],
        IMAGE,
        (3, 2, 4, 5),
    ),
    "dilated": (lambda x, w: tf.stop_gradient(nn.conv2d(x, w, 1, "VALID", dilations=[2, 3])), IMAGE, (3, 2, 4, 5)),
    "conv 1d": (lambda x, w: nn.conv1d(x, w, 2, "VALID"), (2, 9, 4), (3, 4, 5)),
    "conv 3d": (lambda x, w: nn.conv3d(x, w, [1, 2, 1, 3, 1], "SAME"), VOLUME, (2, 2, 2, 3, 4)),
    "deconv": (lambda x, w: nn.conv2d_transpose(x, w, [2, 18, 16, 5], 2), IMAGE, (3, 3, 5, 4)),
    "pool": (
        lambda x: [
            each("MaxPool AvgPool MaxPoolWithArgmax", x, ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1], padding="VALID"),
            each("MaxPoolV2", x, [1, 2, 2, 1], [1, 2, 2, 1], padding="SAME"),
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], "VALID"),
            nn.lrn(x),
        ],
        IMAGE,
    ),
    "pool 3d": (lambda x: (nn.max_pool3d(x, 2, 2, "SAME"), nn.avg_pool3d(x, 3, 2, "VALID")), VOLUME),
    "bias": (lambda x, b: (nn.bias_add(x, b), nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), b, "NCHW")), IMAGE, (4,)),
    "batch norm": (
        lambda x, v: [v1.nn.fused_batch_norm(x, v, v, v, v, is_training=mode)[0] for mode in (False, True)],
        IMAGE,
        (4,),
    ),
    "losses": (
        lambda x: [
            nn.softmax_cross_entropy_with_logits(nn.softmax(x), x),
            nn.sparse_softmax_cross_entropy_with_logits([0, 1], nn.log_softmax(x)),
        ],
        (2, 3),
    ),
    "cell": (
        lambda x, h: each("LSTMBlockCell", x, h, h, tf.ones([7, 16]), h[0], h[0], h[0], tf.ones([16])),
        (2, 3),
        (2, 4),
    ),
    "resize": (lambda x: each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", x, tf.shape(x)[1:3] * 2), IMAGE),
    "crop": (lambda x, boxes: tf.image.crop_and_resize(x, boxes, [0, 1, 0], [5, 6]), IMAGE, (3, 4)),
    "colour": (
        lambda x: forward(tf.image.rgb_to_hsv(x), tf.io.decode_png(tf.io.encode_png(tf.cast(x, tf.uint8)), 3)),
        (4, 5, 3),
    ),
    "boxes": (
        lambda x: [
            each("NonMaxSuppressionV3", x, x[:, 0], 2, 0.5, 0.0),
            each("NonMaxSuppressionV4", x, x[:, 0], 5, 0.5, 0.0, pad_to_max_output_size=True),
        ],
        (3, 4),
    ),
    "sound": (lambda x: each("Mfcc", each("AudioSpectrogram", x, window_size=48, stride=16)[0], 16000), (200, 2)),
    "random": (
        lambda x: [
            tf.random.normal(tf.shape(x)),
            tf.random.stateless_uniform(tf.shape(x), [1, 2]),
            tf.random.gamma([4], x),
            tf.random.categorical(x, 5),
            tf.random.shuffle(x),
            tf.random.log_uniform_candidate_sampler(tf.cast(ints(x), tf.int64), 3, 4, True, 9),
        ],
        (2, 3),
    ),
    "strings": (
        lambda x: [
            each("StringLength StringToNumber StringLower", strings(x)),
            tf.strings.join([strings(x), "!"]),
            tf.strings.reduce_join(strings(x), 1),
            tf.strings.substr(strings(x), 0, 2),
            tf.strings.to_hash_bucket_fast(strings(x), 7),
            raw.StringSplitV2(input=strings(x[0]), sep="."),
            tf.io.decode_csv(strings(x), [0.0]),
            tf.io.decode_raw(strings(x), tf.uint8),
        ],
        (2, 3),
    ),
    "generator": (generator, (2, 3)),
    "ctc": (ctc, (4, 2, 3)),
    "second pool gradient": (second_pool_gradient, IMAGE),
    "any conv": (lambda x, w: each("Conv", x, w, [1, 2, 1, 1], "VALID", dilations=[1] * 4), IMAGE, (3, 2, 4, 5)),
    "fused lstm": (
        lambda x, h: forward(each("BlockLSTM", 5, x, h, h, tf.ones([7, 16]), h[0], h[0], h[0], tf.ones([16]))),
        (5, 2, 3),
        (2, 4),
    ),
    "warp": (lambda x, t: forward(each("ImageProjectiveTransformV3", x, t, [5, 6], 0.0, "NEAREST")), IMAGE, (2, 8)),
    "detections": (lambda b, s: each("CombinedNonMaxSuppression", b, s, 2, 9, 0.5, 0.0), (2, 5, 1, 4), (2, 5, 3)),
    "wav": (lambda x: each("DecodeWav", each("EncodeWav", x, 8000)[0], 1, 12), (20, 2)),
    "bands": (
        lambda x, y: forward(each("TridiagonalSolve", x, y), each("MatrixDiag MatrixDiagPart", y)),
        (3, 4),
        (4, 2),
    ),
    "quantized": (lambda x: each("Dequantize", *each("QuantizeV2", x, 0.0, 2.0, tf.quint8)[0]), (2, 3)),
    "declared": (lambda x: (tf.identity_n([tf.ensure_shape(x, [2, None]), x]), tf.strings.format("{}", x)), (2, 3)),
    "examples": (examples, (2,)),
    "lists": (lists, (2, 3, 4)),
    "arrays": (arrays, (2, 3)),
    "variables": (variables, (2, 3)),
    "look up": (look_up, (2, 3)),
    "queues": (queues, (2, 3)),
    "cond": (lambda x: tf.cond(x[0, 0] > 1, lambda: tf.sin(x) * x, lambda: tf.exp(x)[:1]), (2, 3)),
    "case": (lambda x: tf.switch_case(unknown_axis(x), [lambda: x * x, lambda: tf.tanh(x)]), (2, 3)),
    "scan": (lambda x: tf.scan(lambda total, row: tf.tanh(total * row), x), (4, 2, 3)),
    "growing loop": (growing_loop, (2, 5)),
    "nested loops": (nested_loops, (2, 3)),
    "old growing loop": (with_switch_and_merge(growing_loop), (2, 5)),
    "old nested loops": (with_switch_and_merge(nested_loops), (2, 3)),
    "old scan": (with_switch_and_merge(lambda x: tf.scan(tf.multiply, x)), (4, 3)),
    "call": (lambda x: tf.function(lambda y: tf.reshape(y, [tf.shape(y)[0], -1]) ** 2, autograph=False)(x), IMAGE),
}
