"""How much work each of TensorFlow's ops is."""

from __future__ import annotations

import math
from collections.abc import Callable

from passman.clusters.virtual.work import FAMILIES, Op, Work, size_of, total_bytes
from passman.ir import DType, traits
from passman.ir.traits import Trait

_FEW = 64
Rule = Callable[[Op], Work]
_RULES: dict[str, Rule] = {}


def work_of(op: Op) -> Work:
    name = op.node.op
    if name in _RULES:
        return _RULES[name](op)
    if traits.has(name, Trait.ELEMENTWISE):
        return _elementwise(op)
    if traits.has(name, Trait.WRITES_VARIABLE):
        return _update(op) if name.startswith(("Apply", "ResourceApply")) else _scatter(op)
    return Work("unknown", op.out_size, op.traffic)


def _rule(ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


def _pointwise(family: str, weight: float, ops: str) -> None:
    _rule(ops)(lambda op: Work(family, weight * op.out_size, op.traffic))


def _moves(family: str, ops: str) -> None:
    _rule(ops)(lambda op: Work(family, sum(map(size_of, op.outputs)), 2 * total_bytes(op.outputs)))


VIEWS = """Identity IdentityN RefIdentity Reshape Squeeze ExpandDims StopGradient PreventGradient Bitcast EnsureShape
    Snapshot GuaranteeConst PlaceholderWithDefault ReadVariableOp"""
CONTROL = """Switch RefSwitch Merge RefMerge Enter RefEnter Exit RefExit NextIteration RefNextIteration LoopCond
    OptionalFromValue OptionalGetValue TensorListGetItem TensorListSetItem TensorListPushBack TensorListPopBack
    TensorArrayReadV3 TensorArrayWriteV3 StackPushV2 StackPopV2 AssignVariableOp"""
_rule(VIEWS)(lambda op: Work("view"))
_rule(f"{CONTROL} XlaOptimizationBarrier")(lambda op: Work("control"))
_rule("""Shape ShapeN Size Rank NoOp Const Placeholder PlaceholderV2 _Arg _Retval VarHandleOp Variable VariableV2 Assert
    VarIsInitializedOp VariableShape BroadcastArgs BroadcastGradientArgs ConcatOffset ControlTrigger OptionalNone
    OptionalHasValue FakeParam EmptyTensorList TensorListReserve TensorListLength TensorListElementShape TensorArrayV3
    TensorArraySizeV3 TensorArrayGradV3 StackV2 DeviceIndex DisableCopyOnRead""")(lambda op: Work("view"))  # fmt: skip

_pointwise("elementwise", 1, "CheckNumerics Assign AssignAdd AssignSub Real Imag Conj Complex Select")
_pointwise("elementwise", 3, "TanhGrad SigmoidGrad RsqrtGrad ReciprocalGrad")
_pointwise("bias", 1, "BiasAdd BiasAddV1")
_pointwise("divide", 4, "ComplexAbs")
_pointwise("random", 20, """RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal StatelessRandomUniform
    StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormalV2""")  # fmt: skip
_pointwise("string", 4, "AsString StringJoin StringToNumber StringLower StringUpper StaticRegexReplace")
_pointwise("string", 1, "StringToHashBucket StringToHashBucketFast StringToHashBucketStrong LookupTableFindV2")
_pointwise("gather", 8, "ResizeBilinear ResizeBicubic ResizeArea CropAndResize")
_moves("copy", """Fill Tile BroadcastTo Range OneHot ReverseV2 Reverse ReverseSequence Roll DynamicStitch
    TensorListStack TensorArrayGatherV3 StridedSliceGrad MatrixBandPart Cumsum Cumprod
    InvertPermutation""")  # fmt: skip
_moves("slice", "Slice StridedSlice Split SplitV Unpack")
_moves("pad", "Pad PadV2 MirrorPad")
_moves("concat", "Concat ConcatV2")
_moves("transpose", """Transpose ConjugateTranspose SpaceToDepth DepthToSpace SpaceToBatch SpaceToBatchND BatchToSpace
    BatchToSpaceND""")  # fmt: skip
_moves("gather", "Gather GatherV2 GatherNd ResourceGather ResourceGatherNd ResizeNearestNeighbor ExtractImagePatches")


def _elementwise(op: Op) -> Work:
    family = traits.of(op.node.op).cost
    if family == "elementwise" and any(size_of(value) not in (1, op.out_size) for value in op.inputs):
        family = "broadcast"
    return Work(family, FAMILIES[family].operations * op.out_size, op.traffic)


@_rule("Pow")
def _power(op: Op) -> Work:
    """Both Grappler and XLA multiply out a square or a cube."""
    exponent = op.values[1] if op.values and op.dims(1) == () else None
    if exponent is not None and exponent.dtype.numpy is not None and exponent.numpy() in (2, 3):
        return Work("elementwise", 2 * op.out_size, op.traffic)
    return _elementwise(op)


@_rule("Pack")
def _pack(op: Op) -> Work:
    return Work("view") if len(op.inputs) == 1 else Work("concat", op.out_size, 2 * total_bytes(op.outputs))


@_rule("AddN AccumulateNV2")
def _add_n(op: Op) -> Work:
    return Work("elementwise", op.out_size * (len(op.inputs) - 1), op.traffic)


@_rule("TensorListFromTensor TensorArrayScatterV3")
def _unstack(op: Op) -> Work:
    return Work("copy", max(map(size_of, op.inputs)), 2 * total_bytes(op.inputs))


@_rule("AssignAddVariableOp AssignSubVariableOp")
def _update(op: Op) -> Work:
    """The gradient is the largest input. Each variable that goes with it is read and written."""
    gradient = max(op.inputs, key=size_of)
    variables = max(sum(value.dtype is DType.RESOURCE or value == gradient for value in op.inputs) - 1, 1)
    return Work("update", 3 * variables * size_of(gradient), (2 * variables + 1) * total_bytes([gradient]))


@_rule("""UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin SegmentSum SegmentMean SegmentMax SparseSegmentSum
    SparseSegmentMean TensorScatterUpdate TensorScatterAdd SparseToDense Bincount""")  # fmt: skip
def _scatter(op: Op) -> Work:
    return Work("scatter", max(map(size_of, op.inputs)), op.traffic)


@_rule("Sum Mean Prod Max Min All Any ArgMax ArgMin L2Loss EuclideanNorm BiasAddGrad")
def _reduce(op: Op) -> Work:
    """A reduction that keeps the last axis walks memory differently from one that removes it."""
    keeps_last = op.out_size > 1 and op.dims(0, 1)[-1] == op.dims(0, 1, output=True)[-1]
    return Work("reduce_outer" if keeps_last else "reduce", size_of(op.inputs[0]), op.traffic)


@_rule("Softmax LogSoftmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits LRN")
def _softmax(op: Op) -> Work:
    return Work("softmax", 20 * size_of(op.inputs[0]), 2 * op.traffic)


@_rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm(op: Op) -> Work:
    size, traffic = size_of(op.inputs[0]), 2 * total_bytes(op.inputs[:1])
    if not op.node.attrs.get("is_training") and "Grad" not in op.node.op:
        return Work("batch_norm", 2 * size, traffic)
    passes = 3 if "Grad" in op.node.op else 2
    return Work("moments_first" if _is_channels_first(op) else "moments", 3 * passes * size, passes * traffic)


@_rule("MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D MaxPoolWithArgmax")
def _pool(op: Op) -> Work:
    return Work("pool", op.out_size * math.prod(op.node.attrs.get("ksize", (4,))), op.traffic)


@_rule("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad AvgPoolGrad AvgPool3DGrad")
def _pool_gradient(op: Op) -> Work:
    windows = size_of(op.inputs[1])
    return Work("pool_gradient", op.out_size + windows * math.prod(op.node.attrs.get("ksize", (4,))), op.traffic)


@_rule("MatMul _FusedMatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(op: Op) -> Work:
    is_transposed = op.node.attrs.get("transpose_a") or op.node.attrs.get("adj_x")
    *batch, rows, columns = op.dims(0, 2, output=True)
    depth, count = op.dims(0, 2)[-2 if is_transposed else -1], math.prod(batch)
    if math.prod(op.dims(1, 2)[:-2]) == 1:
        count, rows = 1, count * rows
    return Work(_matmul_family(count, rows, columns), 2 * count * rows * depth * columns, op.traffic)


def _matmul_family(count: int, rows: int, columns: int) -> str:
    """Which operand is the large one matters to XLA."""
    if count > 1:
        return "batch_matmul"
    if rows <= _FEW < columns:
        return "matmul_thin"
    return "matmul_tall" if columns <= _FEW < rows else "matmul"


@_rule("Einsum")
def _einsum(op: Op) -> Work:
    operands, _, result = op.node.attrs["equation"].replace(" ", "").partition("->")
    sizes: list[dict[str, int]] = []
    for position, letters in enumerate(operands.split(",")[: len(op.inputs)]):
        before, _, after = letters.partition("...")
        dims = op.dims(position, len(before + after))
        named = zip(before + after, dims[: len(before)] + dims[len(dims) - len(after) :], strict=False)
        sizes.append({"...": math.prod(dims[len(before) : len(dims) - len(after)])} | dict(named))
    if len(sizes) == 1:
        return Work("transpose", size_of(op.inputs[0]), op.traffic)
    left, right = ({letter: size for letter, size in side.items() if size != 1} for side in sizes)
    shared = left.keys() & right.keys()
    count, depth = (math.prod(left[x] for x in shared if (x in result) == kept) for kept in (True, False))
    rows, columns = (math.prod(size for x, size in side.items() if x not in shared) for side in (left, right))
    return Work("einsum", 2 * count * rows * depth * columns, op.traffic)


@_rule("Conv2D _FusedConv2D Conv3D Conv")
def _conv(op: Op) -> Work:
    *window, depth, _ = op.dims(1, 3)
    family = "conv_pointwise" if math.prod(window) == math.prod(op.node.attrs["strides"]) == 1 else "conv"
    if depth == 1 < op.dims(0, 3)[1 if _is_channels_first(op) else -1]:  # a group for each channel
        family = "depthwise"
    return Work(family, 2 * op.out_size * math.prod(window) * depth, op.traffic)


@_rule("Conv2DBackpropInput Conv2DBackpropFilter Conv3DBackpropInputV2 Conv3DBackpropFilterV2")
def _conv_gradient(op: Op) -> Work:
    weights = op.dims(0, 3, output=True) if "Filter" in op.node.op else op.dims(1, 3)
    return Work("conv_gradient", 2 * size_of(op.inputs[2]) * math.prod(weights[:-1]), op.traffic)


@_rule("DepthwiseConv2dNative")
def _depthwise(op: Op) -> Work:
    return Work("depthwise", 2 * op.out_size * math.prod(op.dims(1, 4)[:2]), op.traffic)


@_rule("DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter")
def _depthwise_gradient(op: Op) -> Work:
    weights = op.dims(0, 4, output=True) if "Filter" in op.node.op else op.dims(1, 4)
    return Work("depthwise_gradient", 2 * size_of(op.inputs[2]) * math.prod(weights[:2]), op.traffic)


@_rule("CudnnRNN CudnnRNNV2 CudnnRNNV3 CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3")
def _recurrent(op: Op) -> Work:
    """Each weight is used once for each row of each time step, and twice on the way back."""
    passes = 2 if "Backprop" in op.node.op else 1
    return Work("matmul", 2 * passes * math.prod(op.dims(0, 3)[:2]) * size_of(op.inputs[3]), op.traffic)


@_rule("TopK TopKV2 Unique UniqueV2 UniqueWithCounts Where FFT IFFT RFFT IRFFT FFT2D IFFT2D RFFT2D IRFFT2D")
def _sort(op: Op) -> Work:
    return Work("sort", size_of(op.inputs[0]) * math.log2(op.dims(0, 1)[-1] + 1), op.traffic)


def _is_channels_first(op: Op) -> bool:
    return str(op.node.attrs.get("data_format", "")).startswith("NC")
