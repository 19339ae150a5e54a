"""Hold every entry of the table of tested ops against TensorFlow's own kernel. Each dtype takes one compilation."""

import functools

import numpy as np
import pytest

from passman import ir
from passman.ir import facts
from passman.passes.xla.strict import tested

tf = pytest.importorskip("tensorflow")
raw = tf.raw_ops

TESTED = {name: typings for name in facts.op_names() if (typings := tested.typings(name))}
UNARY = """Abs Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Identity IsFinite IsInf IsNan L2Loss LeakyRelu LogSoftmax
    Neg OnesLike PreventGradient Rank Relu Relu6 Round Selu Shape Sigmoid Sign Sin Sinh Size Snapshot Softmax Softplus
    Softsign Square StopGradient Tan Tanh ZerosLike"""
POSITIVE = "Log Log1p Reciprocal Rsqrt Sqrt"
BINARY = """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor DivNoNan EluGrad Equal Greater GreaterEqual LeakyReluGrad
    Less LessEqual Maximum Minimum Mul MulNoNan NotEqual ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SigmoidGrad
    SoftplusGrad SqrtGrad SquaredDifference Sub TanhGrad"""
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}
POOL = {"ksize": [1, 3, 3, 1], **WINDOW}
PADS = [[1, 2], [0, 1]]


def op(name, *inputs, **attributes):
    return getattr(raw, name).__wrapped__(*inputs, **attributes)


def recipes(x, y, ids):
    """For each op, a call that is valid for the 4x8 matrices `x` and `y` and the four indices `ids`, all below 4."""
    dtype = x.dtype

    def positive():
        return tf.abs(y) + 1

    def image(t):
        return tf.reshape(t, [1, 4, 4, 2])

    def kernel():
        return tf.reshape(y, [2, 2, 2, 4])

    def pooled():
        return tf.reshape(y[0], [1, 2, 2, 2])

    def norm(name, **more):
        return op(name, image(x), y[0, :2], y[1, :2], y[2, :2], positive()[3, :2], **more)

    def norm_gradient(is_training):
        saved = norm("FusedBatchNormV3", is_training=is_training)[3:]
        saved = saved if is_training else (y[2, :2], positive()[3, :2], saved[2])
        return op("FusedBatchNormGradV3", image(y), image(x), y[0, :2], *saved, is_training=is_training)[:3]

    calls = {name: lambda name: op(name, x) for name in UNARY.split()}
    calls |= {name: lambda name: op(name, tf.abs(x) + 1) for name in POSITIVE.split()}
    calls |= {name: lambda name: op(name, x, y) for name in BINARY.split()}
    for names, call in {
        "Acos Asin": lambda name: op(name, x / 8),
        "FloorDiv FloorMod RealDiv": lambda name: [op(name, x, positive()), op(name, x, -positive())],
        "Pow": lambda name: [op(name, positive(), x), op(name, x, tf.round(positive()))],
        "ArgMax ArgMin Cumsum Max Mean Min Prod Sum ExpandDims": lambda name: op(name, x, 1),
        "AddN Pack ShapeN": lambda name: op(name, [x, y]),
        "BatchMatMul BatchMatMulV2": lambda name: op(name, x[None], y[None], adj_y=True),
        "MatMul": lambda name: op(name, x, y, transpose_a=True),
        "Einsum": lambda name: op(name, [x, y], equation="ab,cb->ca"),
        "BiasAdd": lambda name: op(name, x, y[0]),
        "BiasAddGrad": lambda name: op(name, x),
        "BroadcastTo": lambda name: op(name, x, [2, 4, 8]),
        "BroadcastArgs BroadcastGradientArgs": lambda name: op(name, tf.shape(x, dtype), tf.shape(y[:1], dtype)),
        "Cast": lambda name: [op(name, x, DstT=target.value) for (target,) in TESTED["Const"] if target != dtype],
        "ClipByValue": lambda name: op(name, x, tf.cast(-1, dtype), tf.cast(2, dtype)),
        "ConcatV2": lambda name: op(name, [x, y], 1),
        "Const": lambda name: tf.constant(np.arange(3).astype(dtype.name)),
        "DynamicStitch": lambda name: op(name, [[0, 2, 4, 6], [1, 3, 5, 7]], [x, y]),
        "EnsureShape": lambda name: op(name, x, shape=[4, None]),
        "Fill": lambda name: op(name, [2, 3], x[0, 0]),
        "GatherNd": lambda name: op(name, x, ids[:, None]),
        "GatherV2": lambda name: [op(name, x, ids, 1), op(name, x, ids[:, None], 1, batch_dims=1)],
        "InvertPermutation": lambda name: op(name, [2, 0, 1]),
        "MatrixBandPart": lambda name: op(name, x, -1, 0),
        "MirrorPad": lambda name: op(name, x, PADS, mode="REFLECT"),
        "OneHot": lambda name: op(name, ids - 1, 2, x[0, 0], y[0, 0]),
        "Pad": lambda name: op(name, x, PADS),
        "PadV2": lambda name: op(name, x, PADS, y[0, 0]),
        "Range": lambda name: op(name, *(tf.constant(n, dtype) for n in (7, -3, -2))),
        "Reshape Tile": lambda name: op(name, x, [2, 16]),
        "ReverseV2": lambda name: op(name, x, [1]),
        "ScatterNd": lambda name: op(name, ids[:, None], x, [5, 8]),
        "TensorScatterAdd": lambda name: op(name, y, ids[:, None], x),
        "Select": lambda name: op(name, ids > 1, x, y),
        "SelectV2": lambda name: op(name, ids[:, None] > 1, x, y[0]),
        "Slice": lambda name: op(name, x, [1, 2], [2, -1]),
        "Split": lambda name: op(name, 1, x, num_split=2),
        "SplitV": lambda name: op(name, x, [3, -1], 1, num_split=2),
        "Squeeze": lambda name: op(name, x[None]),
        "StridedSlice": lambda name: op(name, x, [3, 1], [0, 8], [-1, 2]),
        "StridedSliceGrad": lambda name: op(name, [9, 8], [1, 0], [9, 8], [2, 1], x),
        "TopKV2": lambda name: op(name, x, 3),
        "Transpose": lambda name: op(name, x, [1, 0]),
        "Unpack": lambda name: op(name, x, num=4),
        "UnsortedSegmentSum": lambda name: op(name, x, ids - 1, 4),
        "SoftmaxCrossEntropyWithLogits": lambda name: op(name, x, tf.nn.softmax(y)),
        "SparseSoftmaxCrossEntropyWithLogits": lambda name: op(name, x, ids),
        "AvgPool MaxPool": lambda name: op(name, image(x), **POOL),
        "AvgPoolGrad": lambda name: op(name, [1, 4, 4, 2], pooled(), **POOL),
        "Conv2D DepthwiseConv2dNative": lambda name: op(name, image(x), kernel(), **WINDOW),
        "Conv3D": lambda name: op(name, image(x)[None], kernel()[None], strides=[1] * 5, padding="VALID"),
        "Conv2DBackpropInput": lambda name: op(name, [2, 4, 4, 2], kernel(), tf.reshape(x, [2, 2, 2, 4]), **WINDOW),
        "Conv2DBackpropFilter": lambda name: op(name, image(x), [3, 3, 2, 2], pooled(), **WINDOW),
        "DepthwiseConv2dNativeBackpropInput": lambda name: op(
            name, [1, 4, 4, 2], kernel(), tf.reshape(x, [1, 2, 2, 8]), **WINDOW
        ),
        "DepthwiseConv2dNativeBackpropFilter": lambda name: op(name, image(x), [3, 3, 2, 1], pooled(), **WINDOW),
        "FusedBatchNorm FusedBatchNormV3": lambda name: [norm(name, is_training=False)[0], *norm(name)[:5]],
        "FusedBatchNormGradV3": lambda name: [norm_gradient(True), norm_gradient(False)],
        "SpaceToBatchND": lambda name: op(name, image(x), [2, 2], [[1, 1], [0, 0]]),
        "BatchToSpaceND": lambda name: op(name, tf.reshape(x, [4, 2, 2, 2]), [2, 2], [[1, 0], [0, 0]]),
        "SpaceToDepth": lambda name: op(name, image(x), block_size=2),
        "DepthToSpace": lambda name: op(name, kernel(), block_size=2),
    }.items():
        calls |= dict.fromkeys(names.split(), call)
    return calls


def with_variables(x, y, ids, variables):
    """Each update starts from the same values. Its results are the variables afterwards."""
    handles, results = [variable.handle for variable in variables], {}
    updates = {
        "AssignAddVariableOp": (1, y),
        "AssignSubVariableOp": (1, y),
        "ResourceScatterAdd": (1, ids, y),
        "ResourceApplyGradientDescent": (1, 0.1, y),
        "ResourceApplyMomentum": (2, 0.1, y, 0.9),
        "ResourceApplyKerasMomentum": (2, 0.1, y, 0.9),
        "ResourceApplyAdagradV2": (2, 0.1, 1e-3, y),
        "ResourceApplyRMSProp": (3, 0.1, 0.9, 0.5, 1e-3, y),
        "ResourceApplyAdam": (3, 0.8, 0.9, 0.1, 0.9, 0.99, 1e-3, y),
    }
    for name, (count, *inputs) in updates.items():
        if is_listed(name, x.dtype):
            for handle in handles[:count]:
                op("AssignVariableOp", handle, tf.abs(x))
            op(name, *handles[:count], *inputs)
            results[name] = [op("ReadVariableOp", handle, dtype=x.dtype) for handle in handles[:count]]
    gathered = op("ResourceGather", tf.identity(handles[0]), ids, dtype=x.dtype)
    return results | {"ResourceGather": gathered, "VariableShape": op("VariableShape", handles[0])}


def with_lists(x, ids):
    kind = {"element_dtype": x.dtype}
    pushed = op("TensorListPushBack", op("EmptyTensorList", [8], 3, **kind), x[1])
    results = {"TensorListPopBack": op("TensorListPopBack", tf.identity(pushed), [8], **kind)[1]}
    if x.dtype == tf.float32:
        item = op("TensorListGetItem", op("TensorListFromTensor", x, [8]), ids[0], [8], **kind)
        filled = op("TensorListSetItem", op("TensorListReserve", [8], 4, **kind), ids[1], item)
        stacks = [op("TensorListStack", each, [8], **kind) for each in (filled, op("ZerosLike", filled))]
        shape = op("TensorListElementShape", filled, shape_type=tf.int32)
        results["TensorListStack"] = [*stacks, shape, op("TensorListLength", filled)]
    return results


def with_control_flow(x, y, ids, variable):
    """Reading a variable makes each construct stateful."""
    results = {}
    for name, other in [("stateless", lambda: y), ("stateful", lambda: y + tf.cast(variable, y.dtype))]:
        results[name] = [
            tf.cond(ids[0] > 1, lambda: x, other),
            tf.switch_case(ids[1], [other, lambda: x]),
            tf.while_loop(lambda i, _: i < 3, lambda i, total, other=other: (i + 1, total + other()), [ids[2], x]),
            tf.function(other, autograph=False)(),
        ]
    return results


def untyped(x, y):
    with tf.control_dependencies([tf.no_op()]):
        logic = [op("LogicalAnd", x, y), op("LogicalOr", x, y), op("LogicalNot", x), op("All", x, 0), op("Any", x, 1)]
    return {"logic": logic, "ConcatOffset": op("ConcatOffset", 1, [[2, 3], [2, 5]])}


def is_listed(name, dtype):
    return any(typing[:1] == (ir.DType(dtype.name),) for typing in TESTED[name])


def everything(variables, x, y, ids):
    results = {name: call(name) for name, call in recipes(x, y, ids).items() if is_listed(name, x.dtype)}
    if x.dtype == tf.uint8:
        return results
    results["IdentityN"] = op("IdentityN", [x, y])
    if x.dtype == tf.bool:
        return results | untyped(x, y)
    results |= with_variables(x, y, ids, variables) | with_control_flow(x, y, ids, variables[0])
    return results | (with_lists(x, ids) if is_listed("EmptyTensorList", x.dtype) else {})


def inputs(dtype, seed):
    """Quarters, so that there are ties, zeros and halves to round."""
    generator = np.random.default_rng(seed)
    x, y = generator.integers(-8, 9, (2, 4, 8)) / (4 if "float" in dtype else 1)
    x, y = (x > 0, y > 0) if dtype == "bool" else (x, y) if dtype != "uint8" else (np.abs(x) * 30, y * 0)
    return x.astype(dtype), y.astype(dtype), generator.integers(0, 4, 4, np.int32)


@functools.cache
def programs(dtype):
    variables = [tf.Variable(np.zeros((4, 8), dtype)) for _ in range(3)]
    run = functools.partial(everything, variables)
    compiled = tf.function(run, jit_compile=True, autograph=False).get_concrete_function(
        *map(tf.constant, inputs(dtype, 0))
    )
    return run, compiled


def differing(dtype, *arguments):
    """Eager execution runs each op's own kernel, with no rewriting."""
    expected, found = (run(*map(tf.constant, arguments)) for run in programs(dtype))
    tolerance = 1e-9 if dtype == "float64" else 2e-5

    def is_close(a, b):
        a, b = np.asarray(a), np.asarray(b)
        return a.shape == b.shape and np.allclose(a, b, *[tolerance * (a.dtype.kind == "f")] * 2, equal_nan=True)

    return {name for name in expected if not all(map(is_close, *(tf.nest.flatten(r[name]) for r in (expected, found))))}


DTYPES = ["float32", "float64", "int32", "int64", "bool", "uint8"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_compiled_ops_answer_as_their_kernels_do(dtype):
    for seed in range(2):
        assert differing(dtype, *inputs(dtype, seed)) == set()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_the_listed_ops_treat_nan_differently(dtype):
    for seed in (0, 1, 6):
        x, y, ids = inputs(dtype, seed)
        (x, y)[seed % 2][seed % 4, seed : seed + 2] = np.nan
        assert differing(dtype, x, y, ids) - tested.NAN_SENSITIVE == set()


def test_the_table_lists_nothing_that_was_not_compared():
    compared = set()
    for dtype in DTYPES:
        module = ir.from_bytes(programs(dtype)[1].graph.as_graph_def().SerializeToString())
        compared |= {(node.op, tested.typing(node)) for node in module.graph}
    assert {(name, typing) for name, typings in TESTED.items() for typing in typings} - compared == set()
