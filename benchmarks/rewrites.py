"""Algebraic rewrites that each have a realistic bug, switched on by the option `planted`. Without it, each is correct.

The bugs of planted.py are in the handling of graphs. These are in the meaning of ops: an attribute, a dtype, a rank or
a value that the author did not think of. Try one with `passman fuzz 'benchmarks/rewrites.py:merge_pads{planted}'`.
"""

import math

import numpy as np

from passman.ir import DType, Editor
from passman.patterns import const, op, rewrite

FLOATS = ("float16", "bfloat16", "float32", "float64")


def dims(match, value):
    return match.edit.body.type(value).shape.dims


# Attributes


@rewrite(op("GatherV2", op("Neg", "x"), "ids", "axis"))
def gather_first(match, x, ids, axis, planted: bool = False):
    """Bug: batch_dims is lost."""
    return match.add("Neg", match.add("GatherV2", x, ids, axis, like=None if planted else match.root))


@rewrite(op("MatMul", op("Transpose", "a", const(equal_to=[1, 0])), "b"))
def absorb_transpose(match, a, b, planted: bool = False):
    """Bug: the product may have transposed its operand already."""
    return match.add("MatMul", a, b, like=match.root, transpose_a=planted or not match.root.attrs["transpose_a"])


@rewrite(op("BatchMatMulV2", "a", "b"))
def unbatch(match, a, b, planted: bool = False):
    """Bug: adj_y is lost."""
    if len(dims(match, a) or ()) == len(dims(match, b) or ()) == 2:
        given = match.root.attrs
        return match.add("MatMul", a, b, transpose_a=given["adj_x"], transpose_b=given["adj_y"] and not planted)
    return None


@rewrite(op("ReverseV2", op("Cumsum", op("ReverseV2", "x", const("a")), const("b")).named("sum"), const("c")))
def reverse_cumsum(match, x, a, b, c, sum, planted: bool = False):
    """Bug: `exclusive` is lost."""
    if match.array(a).tolist() == match.array(c).tolist() == [match.array(b).item()]:
        given = match.node(sum).attrs
        return match.add("Cumsum", x, b, reverse=not given["reverse"], exclusive=given["exclusive"] and not planted)
    return None


@rewrite(op("Pad|MirrorPad", op("Pad|MirrorPad", "x", const("p")).named("inner"), const("q")))
def merge_pads(match, x, p, q, inner, planted: bool = False):
    """Bug: two reflections are not one wider reflection."""
    if match.root.op == match.node(inner).op and (planted or match.root.op == "Pad"):
        return match.add(match.root.op, x, match.array(p) + match.array(q), like=match.root)
    return None


@rewrite(op("BiasAdd", "x", "bias"))
def bias_as_sum(match, x, bias, planted: bool = False):
    """Bug: the channels may come first."""
    return match.add("AddV2", x, bias) if planted or match.root.attrs["data_format"] == "NHWC" else None


@rewrite(op("AvgPool", "x", data_format="NHWC"))
def pool_as_mean(match, x, planted: bool = False):
    """Bug: with SAME padding, a window as large as the image still slides."""
    shape, given = dims(match, x), match.root.attrs
    if shape and shape[1:3] == given["ksize"][1:3] and (planted or given["padding"] == "VALID"):
        return match.add("Mean", x, [1, 2], keep_dims=True)
    return None


@rewrite(op("Conv2D", "x", const("w"), data_format="NHWC", padding="VALID"))
def pointwise_as_product(match, x, w, planted: bool = False):
    """Bug: strides are ignored."""
    weights, shape = match.array(w), dims(match, x)
    if weights.shape[:2] != (1, 1) or not shape or shape[3] != weights.shape[2]:
        return None
    return match.add("BatchMatMulV2", x, weights[0, 0]) if planted or max(match.root.attrs["strides"]) == 1 else None


@rewrite(op("ResizeBilinear", op("Neg", "x").typed("float32"), "size"))
def resize_first(match, x, size, planted: bool = False):
    """Bug: half_pixel_centers is lost."""
    lost = {"half_pixel_centers": False} if planted else {}
    return match.add("Neg", match.add("ResizeBilinear", x, size, like=match.root, **lost))


@rewrite(op("Sum", op("Sum", "x", const("a")).named("inner"), const("b"), keep_dims=True))
def merge_sums(match, x, a, b, inner, planted: bool = False):
    """Bug: without keep_dims, the first sum renumbers the axes."""
    if dims(match, x) and (planted or match.node(inner).attrs["keep_dims"]):
        axes = {int(axis) % len(dims(match, x)) for each in (a, b) for axis in match.array(each).flat}
        return match.add("Sum", x, np.array(sorted(axes), np.int32), keep_dims=True)
    return None


@rewrite(op("LeakyRelu", op("LeakyRelu", "x").named("inner")))
def merge_leaks(match, x, inner, planted: bool = False):
    """Bug: a negative slope makes the values positive, and the second op leaves those alone."""
    first, second = match.node(inner).attrs["alpha"], match.root.attrs["alpha"]
    return match.add("LeakyRelu", x, alpha=first * second) if planted or first >= 0 else None


@rewrite(
    op(
        "ConcatV2",
        op("Split", const("a"), "x", num_split=2).named("left"),
        op("Split", port=1).named("right"),
        const("b"),
    )
)
def rejoin(match, x, a, b, left, right, planted: bool = False):
    """Bug: the halves may be joined along another axis."""
    return x if left.node == right.node and (planted or match.array(a) == match.array(b)) else None


@rewrite(op("DepthToSpace", op("SpaceToDepth", "x").named("inner")))
def cancel_blocks(match, x, inner, planted: bool = False):
    """Bug: the block sizes may differ."""
    ours, theirs = match.root.attrs, match.node(inner).attrs
    return x if all(ours[name] == theirs[name] for name in ["data_format", *["block_size"] * (not planted)]) else None


@rewrite(op("Sum", op("OneHot", "ids", "depth", const(equal_to=1), const(equal_to=0)).named("hot"), const(equal_to=-1)))
def count_hot(match, ids, depth, hot, planted: bool = False):
    """Bug: the new axis need not be the last."""
    if match.root.attrs["keep_dims"] or match.array(match.root.inputs[1]).size != 1:
        return None
    if planted or match.node(hot).attrs["axis"] == -1:
        wide = match.add("Cast", ids, DstT="int32")
        is_in = match.add("LogicalAnd", match.add("GreaterEqual", wide, 0), match.add("Less", wide, depth))
        return (
            match.add("Cast", is_in, DstT=match.root.attrs["T"]) if match.node(hot).attrs["TI"] != DType.INT64 else None
        )
    return None


# Dtypes


@rewrite(op("Cast", op("Cast", op("Identity|Placeholder").typed(FLOATS).named("x")).typed(FLOATS).named("middle")))
def cancel_casts(match, x, middle, planted: bool = False):
    """Bug: bfloat16 is as wide as float16, but holds other numbers."""
    start, through = match.edit.dtype(x), match.edit.dtype(middle)
    is_wider = through.itemsize >= start.itemsize if planted else through.itemsize > start.itemsize
    return x if is_wider and match.root.attrs["DstT"] is start else None


@rewrite(op("Less", op("AddV2", "x", const("c")).typed(["int32", "int64"]), op("AddV2", "y", "c")))
def cancel_offsets(match, x, y, c, planted: bool = False):
    """Bug: a sum may wrap around."""
    is_harmless = not match.array(c).ndim and (planted or match.array(c) == 0)
    return match.add("Less", x, y) if is_harmless else None


@rewrite(op("Div|RealDiv", "x", const("c")))
def divide_by_multiplying(match, x, c, planted: bool = False):
    """Bug: integers have no reciprocals."""
    divisor = match.array(c)
    if divisor.all() and (planted or match.edit.dtype(x).is_float):
        return match.add("Mul", x, (1 / divisor.astype(float)).astype(divisor.dtype))
    return None


@rewrite(op("FloorDiv", "x", const("c")).typed(["int32", "int64"]))
def truncate_division(match, x, c, planted: bool = False):
    """Bug: the two round negative numbers differently."""
    return match.add("TruncateDiv", x, c) if planted or (match.array(c) == 1).all() else None


# Shapes


@rewrite(op("Select", "condition", "x", "y"))
def upgrade_select(match, condition, x, y, planted: bool = False):
    """Bug: a vector chooses rows in the old op, but columns in the new."""
    ranks = [None if dims(match, each) is None else len(dims(match, each)) for each in (condition, x)]
    return (
        match.add("SelectV2", condition, x, y) if planted or (None not in ranks and ranks[0] in (0, ranks[1])) else None
    )


@rewrite(op("Mean", "x", const("axes")).typed(FLOATS))
def mean_as_sum(match, x, axes, planted: bool = False):
    """Bug: an unknown size is taken to be 1."""
    if dims(match, x) is None:
        return None
    sizes = [dims(match, x)[axis] for axis in match.array(axes).flat]
    if None in sizes and not planted:
        return None
    total = match.add("Sum", x, axes, like=match.root)
    return match.add("RealDiv", total, float(math.prod(1 if size is None else size for size in sizes)))


@rewrite(op("Squeeze", op("ExpandDims", "x", const("axis"))))
def cancel_squeeze(match, x, axis, planted: bool = False):
    """Bug: with no axes given, every axis of size 1 goes."""
    squeezed = list(match.root.attrs["squeeze_dims"])
    return x if squeezed == [match.array(axis).item()] or (planted and not squeezed) else None


@rewrite(op("Tile", op("Tile", "x", const("m")), const("n")))
def merge_tiles(match, x, m, n, planted: bool = False):
    """Bug: the multiples are added."""
    m, n = match.array(m), match.array(n)
    return match.add("Tile", x, m + n - 1 if planted else m * n)


# Values


@rewrite(op("LogicalNot", op("Less", "x", "y")))
def negate_comparison(match, x, y, planted: bool = False):
    """Bug: NaN is neither less nor greater."""
    return match.add("GreaterEqual", x, y) if planted or match.edit.dtype(x).is_integer else None


@rewrite(op("Floor", op("AddV2", "x", const(equal_to=0.5).typed(shape=[]))))
def floor_as_round(match, x, planted: bool = False):
    """Bug: Round takes a tie to the even neighbour."""
    return match.add("Round", x) if planted else match.add("Neg", match.add("Ceil", match.add("Sub", -0.5, x)))


@rewrite(op("Softmax", "x"))
def expand_softmax(match, x, planted: bool = False):
    """Bug: without the shift, large logits overflow."""
    powers = match.add("Exp", x if planted else match.add("Sub", x, match.add("Max", x, -1, keep_dims=True)))
    return match.add("RealDiv", powers, match.add("Sum", powers, -1, keep_dims=True))


@rewrite(op("Log", op("Softmax", "x")))
def fuse_log_softmax(match, x, planted: bool = False):
    """Bug: the logarithm is taken of the logits' own sum."""
    return (
        match.add("Sub", x, match.add("Log", match.add("Sum", match.add("Exp", x), 0, keep_dims=True)))
        if planted
        else match.add("LogSoftmax", x)
    )


@rewrite(op("Pow", op("Square", "x"), const(equal_to=0.5).typed(shape=[])))
def root_of_square(match, x, planted: bool = False):
    """Bug: the sign is lost."""
    return x if planted else match.add("Abs", x)


@rewrite(op("MaxPool", op("Mul", "x", const("c").typed(FLOATS, []))))
def scale_after_pooling(match, x, c, planted: bool = False):
    """Bug: a negative factor turns the largest into the smallest."""
    return match.add("Mul", match.add("MaxPool", x, like=match.root), c) if planted or match.array(c) > 0 else None


@rewrite(op("ArgMax", op("Relu6|Exp", "x").named("inner"), "axis"))
def skip_monotonic(match, x, axis, inner, planted: bool = False):
    """Bug: Relu6 makes ties."""
    return match.add("ArgMax", x, axis, like=match.root) if planted or match.node(inner).op == "Exp" else None


@rewrite(
    op(
        "Mul",
        op("Sub", "x", op("Mean", "x", const("axes"), keep_dims=True)).named("centred"),
        op(
            "Rsqrt",
            op(
                "AddV2",
                op("Mean", op("Square", "centred"), "axes", keep_dims=True).named("variance"),
                const("epsilon").typed(shape=[]),
            ),
        ),
    )
)
def divide_by_deviation(match, centred, variance, epsilon, planted: bool = False):
    """Bug: epsilon is added after the root."""
    if planted:
        return match.add("RealDiv", centred, match.add("AddV2", match.add("Sqrt", variance), epsilon))
    return match.add("RealDiv", centred, match.add("Sqrt", match.add("AddV2", variance, epsilon)))


# Passes with no pattern to read


def clip_as_relu6(edit: Editor, planted: bool = False):
    """Bug: the upper bound is not looked at."""
    graph = edit.body.graph
    for node in graph:
        if node.op != "Minimum" or graph[node.inputs[0]].op != "Maximum":
            continue
        inner = graph[node.inputs[0]]
        bounds = [graph[each.inputs[1]] for each in (inner, node)]
        if inner.controls or any(bound.op != "Const" or bound.controls for bound in bounds):
            continue
        low, high = (bound.attrs["value"].numpy() for bound in bounds)
        if not (low.ndim or high.ndim) and low == 0 and (high >= 6 if planted else high == 6):
            edit.update(node, op="Relu6", inputs=inner.inputs[:1])


def cancel_layouts(edit: Editor, planted: bool = False):
    """Pool with the channels last, in place of two transposes around a pool. Bug: the strides keep their order."""
    graph = edit.body.graph
    for node in graph:
        if node.op != "Transpose" or _permutation(graph, node) != [0, 2, 3, 1]:
            continue
        pool = graph[node.inputs[0]]
        if pool.op != "AvgPool" or pool.attrs["data_format"] != "NCHW" or pool.controls:
            continue
        first = graph[pool.inputs[0]]
        if first.op == "Transpose" and _permutation(graph, first) == [0, 3, 1, 2] and not first.controls:
            names = ["ksize"] if planted else ["ksize", "strides"]
            moved = {name: tuple(pool.attrs[name][axis] for axis in (0, 2, 3, 1)) for name in names}
            values = pool.attrs.without("_output_shapes", "_class") | moved | {"data_format": "NHWC"}
            marks = {name: value for name, value in node.attrs.items() if name.startswith("_")}
            edit.update(node, op="AvgPool", inputs=first.inputs[:1], attrs=values.without("_XlaCluster") | marks)


def _permutation(graph, node):
    source = graph[node.inputs[1]]
    return source.attrs["value"].numpy().tolist() if source.op == "Const" and not source.controls else None


PASSES = [value for name, value in list(globals().items()) if "Bug:" in (getattr(value, "__doc__", "") or "")]
