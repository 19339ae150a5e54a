"""The NumPy evaluator against TensorFlow's kernels."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman import ir
from passman.evaluation import evaluate, supported_ops
from passman.ir import facts

tf = pytest.importorskip("tensorflow")

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 3 - 2
IMAGE = np.arange(120, dtype=np.float32).reshape(2, 6, 5, 2) % 7
KERNEL = np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) % 5
WINDOWS = [
    {"strides": [1, 2, 2, 1], "padding": "SAME"},
    {"strides": [1, 1, 1, 1], "padding": "VALID"},
    {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]},
]
REDUCTIONS = ("Max", "Mean", "Min", "Prod", "Sum")
CASES = [
    *((op, [X, axes], {"keep_dims": keep}) for op in REDUCTIONS for axes, keep in [([0, -1], False), (1, True)]),
    *((op, [X > 0, [1]], {}) for op in ("All", "Any")),
    *((op, [X], {}) for op in ("Identity", "Snapshot", "StopGradient", "Shape", "Size", "Rank", "Softmax")),
    *((op, [X, -X], {}) for op in ("IdentityN", "ShapeN", "AddN")),
    *(("Cast", [X], {"DstT": dtype}) for dtype in ("int32", "bool", "float16", "float64")),
    ("Cast", [[300, -1]], {"DstT": "uint8"}),
    ("Sum", [np.array([2**31 - 1, 5], np.int32), 0], {}),
    ("Const", [], {"value": X, "dtype": "float32"}),
    ("MatMul", [X[0], X[1]], {"transpose_a": True}),
    ("MatMul", [X[0], X[1]], {"transpose_b": True}),
    ("BiasAdd", [X, X[0, 0]], {}),
    ("BiasAdd", [X[None], X[:, 0, 0]], {"data_format": "NCHW"}),
    ("Select", [[True, False], X, -X], {}),
    ("SelectV2", [X[0, 0] > -1.5, X, 1.0], {}),
    ("Fill", [[2, 3], 1.5], {}),
    ("Range", [7, -2, -3], {}),
    ("BroadcastTo", [X[0, 0], [3, 4]], {}),
    ("Reshape", [X, [-1, 6]], {}),
    ("ExpandDims", [X, -1], {}),
    ("Squeeze", [X[:1, :1]], {"squeeze_dims": [1]}),
    ("Squeeze", [X[:1, :1]], {}),
    ("Transpose", [X, [2, 0, 1]], {}),
    ("ReverseV2", [X, [0, -1]], {}),
    ("Tile", [X, [1, 2, 3]], {}),
    ("Pad", [X[0], [[1, 0], [2, 3]]], {}),
    ("PadV2", [X[0], [[1, 0], [2, 3]], 7.0], {}),
    ("Pack", [X, -X], {"axis": -2}),
    ("Unpack", [X], {"axis": 1, "num": 3}),
    ("ConcatV2", [X, -X, -1], {}),
    ("Split", [2, X], {"num_split": 2}),
    ("Slice", [X, [0, 1, 1], [-1, 2, 2]], {}),
    ("StridedSlice", [X, [1, -1], [0, 0], [1, -1]], {"shrink_axis_mask": 1, "end_mask": 2}),
    ("GatherV2", [X, [[2, 0]], 1], {}),
    ("LogSoftmax", [X], {}),
    ("BatchMatMulV2", [X, X[0]], {"adj_y": True}),
    *((op, [X.clip(0, 1), -2], {}) for op in ("ArgMax", "ArgMin")),
    *(("Cumsum", [X, 1], {"exclusive": flag, "reverse": flag}) for flag in (False, True)),
    ("TopKV2", [X.clip(0, 1), 3], {}),
    *((op, [IMAGE, KERNEL], window) for op in ("Conv2D", "DepthwiseConv2dNative") for window in WINDOWS),
    ("Conv2D", [IMAGE, KERNEL], {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [1, 2, 1, 1]}),
    *((op, [-IMAGE], {"ksize": [1, 3, 2, 1], **window}) for op in ("MaxPool", "AvgPool") for window in WINDOWS[:2]),
    ("Conv2D", [IMAGE, KERNEL[:, :, :1]], WINDOWS[0]),
    ("Cast", [X], {"DstT": "bfloat16"}),
    ("ClipByValue", [X, -1.0, 2.5], {}),
    ("PreventGradient", [X], {}),
    ("SplitV", [X, [1, -1, 0], -1], {"num_split": 3}),
    *(("MirrorPad", [X[0], [[1, 0], [2, 3]]], {"mode": mode}) for mode in ("REFLECT", "SYMMETRIC")),
    ("InvertPermutation", [[2, 0, 1]], {}),
    ("MatrixBandPart", [X, -1, 1], {}),
    ("SpaceToBatchND", [IMAGE, [3, 2], [[0, 0], [2, 1]]], {}),
    ("BatchToSpaceND", [IMAGE, [1, 2], [[0, 1], [2, 1]]], {}),
    ("SpaceToDepth", [IMAGE[:, :, :4]], {"block_size": 2}),
    ("DepthToSpace", [IMAGE.reshape(1, 5, 3, 8)], {"block_size": 2}),
    *(("GatherV2", [X, [[2, 0], [1, 1]], axis], {"batch_dims": dims}) for axis, dims in [(1, 1), (-1, 1), (2, -1)]),
    ("Gather", [X, [[1, 0]]], {}),
    ("GatherNd", [X, [[1, 2], [0, 0]]], {}),
    ("ScatterNd", [[[1], [0], [1]], X[0], [2, 4]], {}),
    ("TensorScatterAdd", [X[1], [[1], [0], [1]], X[0]], {}),
    ("UnsortedSegmentSum", [X[0], [2, -1, 2], 4], {}),
    ("OneHot", [[[0, 5], [-1, 2]], 3, 2.0, -1.0], {"axis": 1}),
    ("Where", [X > 0], {}),
    ("BatchMatMul", [X, X], {"adj_x": True}),
    ("BatchMatMulV3", [X, X[0]], {"adj_y": True, "Tout": "float32"}),
    ("Einsum", [X, X[0]], {"equation": "...ij,kj->k...i"}),
    ("Cumprod", [X, -1], {"exclusive": True}),
    ("TopKV2", [[[3, -(2**31), 3, 7]], 3], {}),
    ("L2Loss", [X], {}),
    *(("BiasAddGrad", [IMAGE], {"data_format": layout}) for layout in ("NHWC", "NCHW")),
    ("SoftmaxCrossEntropyWithLogits", [X[0], X[1]], {}),
    ("SparseSoftmaxCrossEntropyWithLogits", [X[0], [3, 0, 1]], {}),
]
ELEMENTWISE = sorted(supported_ops() - {op for op, _, _ in CASES})
SAMPLES = [
    np.array([-np.inf, -7.5, -2, -0.5, 0, 0.1, 1, 2.5, 9, np.inf], np.float32),
    np.array([np.nan, -1, 1], np.float32),
    np.array([-7, -2, 1, 3, 2**31 - 1], np.int32),
    np.array([-(2**31), 0, 2], np.int32),
    np.array([1, 2, 200], np.uint8),
    np.array([False, True]),
]


def ours(op, inputs, attributes):
    edit = ir.Module().body().edit()
    constants = [edit.constant(values) for values in inputs]
    node = edit.add(op, *constants, **attributes)
    return evaluate(node, [constant.attrs["value"].numpy() for constant in constants])


def theirs(op, inputs, attributes):
    if op == "Const":
        return [attributes["value"]]
    args, tensors = facts.op(op).inputs, [tf.constant(values) for values in inputs]
    if args[0].number_attr or args[0].type_list_attr:
        count = len(tensors) - len(args) + 1
        tensors = [tensors[:count], *tensors[count:]]
    python_names = {"squeeze_dims": "axis"}
    attributes = {python_names.get(name, name): value for name, value in attributes.items()}
    outputs = getattr(tf.raw_ops, op).__wrapped__(*tensors, **attributes)
    return [output.numpy() for output in tf.nest.flatten(outputs)]


def assert_agrees(outputs, op, inputs, attributes):
    for actual, expected in zip(outputs, map(np.asarray, theirs(op, inputs, attributes)), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        rtol = 1e-5 if actual.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=rtol, atol=1e-6)


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[op for op, _, _ in CASES])
def test_an_op_agrees(op, inputs, attributes):
    assert_agrees(ours(op, inputs, attributes), op, inputs, attributes)


@pytest.mark.parametrize("op", ELEMENTWISE)
def test_an_elementwise_op_agrees_wherever_it_answers(op):
    answered = 0
    for sample in SAMPLES:
        definition = facts.op(op)
        first = sample[::-1] if op.endswith("Grad") else sample[:, None]
        inputs, dtype = [first, sample][: len(definition.inputs)], ir.DType.of(sample.dtype)
        is_typed = definition.inputs[0].dtype in (None, dtype)
        if is_typed and facts.find_kernel(op, ir.Attrs({"T": dtype}), "CPU") and (outputs := ours(op, inputs, {})):
            assert_agrees(outputs, op, inputs, {})
            answered += 1
    assert answered


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5), st.sampled_from([1, 1, 2, -1])), min_size=1, max_size=3),
    st.lists(st.integers(0, 7), min_size=4, max_size=4),
    st.sampled_from([0, 1, 2, 4]),
)
def test_strided_slice_agrees_wherever_it_answers(bounds, masks, ellipsis):
    names = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
    inputs, attributes = (
        [X, *map(list, zip(*bounds, strict=True))],
        dict(zip(names, masks, strict=True), ellipsis_mask=ellipsis),
    )
    if outputs := ours("StridedSlice", inputs, attributes):
        assert_agrees(outputs, "StridedSlice", inputs, attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        *((op, [1, 0], {}) for op in ("Div", "FloorDiv", "FloorMod", "TruncateDiv")),
        *(
            ("Cast", [x], {"DstT": dtype})
            for x, dtype in itertools.product([-3e9, np.nan, 2.0**31], ["uint8", "int32"])
        ),
        ("GatherV2", [X, [-1], 0], {}),
        ("Reshape", [X, [5]], {}),
        ("Slice", [X[0, 0], [2], [3]], {}),
        ("AddV2", [X, X.T], {}),
        ("Max", [[1, np.nan], 0], {}),
        ("Cholesky", [X[0]], {}),
    ],
)
def test_no_answer_where_tensorflow_fails_or_may_differ(op, inputs, attributes):
    assert ours(op, inputs, attributes) is None
