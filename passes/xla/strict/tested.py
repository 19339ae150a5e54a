"""The ops and dtypes whose compiled answers tests/xla/test_tested_ops.py compares with TensorFlow's own kernels.

The elementwise ops are not listed here: see `compiled` in the table of traits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from passman.ir import DType, Node, traits

Typing: TypeAlias = tuple[DType, ...]

_FLOATS = (DType.FLOAT32, DType.FLOAT64)
_INTEGERS = (DType.INT32, DType.INT64)
_NUMBERS = (*_FLOATS, *_INTEGERS)
_ALL = (*_NUMBERS, DType.BOOL)
_OF_KIND = {"f": _FLOATS, "i": _INTEGERS, "b": (DType.BOOL,)}

# MaxPoolGrad is left out: in a padded window, XLA sends the gradient to another of several equal elements.
_BY_DTYPE = {
    _ALL: """BroadcastTo ConcatV2 Const ExpandDims Fill GatherNd GatherV2 Identity Pack Rank Reshape ReverseV2 Select
        Shape ShapeN Size Slice Snapshot Split SplitV Squeeze StopGradient StridedSlice Tile Transpose Unpack
        EnsureShape""",
    _NUMBERS: """AddN ArgMax ArgMin Cumsum MatrixBandPart Max Min MirrorPad OneHot Pad PadV2 Prod ScatterNd
        StridedSliceGrad Sum TensorScatterAdd TopKV2 UnsortedSegmentSum DynamicStitch AssignAddVariableOp
        AssignSubVariableOp AssignVariableOp ReadVariableOp ResourceGather ResourceScatterAdd""",
    _INTEGERS: "BroadcastArgs BroadcastGradientArgs Range",
    (DType.INT32,): "InvertPermutation",
    _FLOATS: """BatchMatMul BatchMatMulV2 BiasAdd BiasAddGrad Einsum L2Loss LogSoftmax MatMul Mean PreventGradient
        Softmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits""",
    (DType.FLOAT32,): """AvgPool AvgPoolGrad BatchToSpaceND Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
        DepthToSpace DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput
        FusedBatchNorm FusedBatchNormV3 FusedBatchNormGradV3 MaxPool SpaceToBatchND SpaceToDepth
        ResourceApplyAdagradV2 ResourceApplyAdam ResourceApplyGradientDescent ResourceApplyKerasMomentum
        ResourceApplyMomentum ResourceApplyRMSProp EmptyTensorList TensorListFromTensor TensorListGetItem
        TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem TensorListStack""",
}
_UNTYPED = """All Any ConcatOffset LogicalAnd LogicalNot LogicalOr NoOp TensorListElementShape TensorListLength
    VariableShape"""
# These only carry values, of any of the dtypes in `CARRIED`.
_CARRIERS = "Case IdentityN If PartitionedCall StatefulPartitionedCall StatelessCase StatelessIf StatelessWhile While"
CARRIED = frozenset({*_ALL, DType.RESOURCE, DType.VARIANT})


def _table() -> Mapping[str, frozenset[Typing]]:
    table = {op: {(dtype,) for dtype in dtypes} for dtypes, names in _BY_DTYPE.items() for op in names.split()}
    typings: dict[str, set[Typing]] = {op: set(dtypes) for op, dtypes in table.items()}
    typings |= {op: {()} for op in f"{_UNTYPED} {_CARRIERS}".split()}
    typings["Identity"] |= {(DType.RESOURCE,), (DType.VARIANT,)}
    typings["ZerosLike"] = {(dtype,) for dtype in (*_ALL, DType.VARIANT)}
    for op in ("EmptyTensorList", "TensorListPushBack", "TensorListPopBack"):
        typings[op] |= {(DType.INT32,)}
    # XLA saturates a float that a narrow integer cannot hold, where TensorFlow wraps around, so none is a target.
    typings["Cast"] = {(source, target) for source in (*_ALL, DType.UINT8) for target in _ALL}
    return {op: frozenset(each) for op, each in typings.items()}


_TESTED = _table()

# These may lose a NaN, spread one further, or pick another element because of one, unlike TensorFlow's kernels.
# A variant checks only those with Trait.LOSES_NAN: at the others XLA keeps a NaN, which its results then show.
NAN_SENSITIVE = frozenset(
    """ArgMax ArgMin Cast ClipByValue Max MaxPool Maximum Min Minimum Relu Relu6 Relu6Grad ReluGrad Sign
    TopKV2 DepthwiseConv2dNativeBackpropInput EluGrad ReciprocalGrad RsqrtGrad Softmax SoftmaxCrossEntropyWithLogits
    SqrtGrad""".split()  # noqa: SIM905
)


def typings(op: str) -> frozenset[Typing]:
    kinds = traits.of(op).compiled
    return _TESTED.get(op) or frozenset((dtype,) for kind in kinds for dtype in _OF_KIND.get(kind, ()))


def typing(node: Node) -> Typing:
    """The dtypes that the op computes in. The types of indices and shapes are not among them."""
    if node.op == "Cast":
        return tuple(node.attrs[name] for name in ("SrcT", "DstT") if isinstance(node.attrs[name], DType))
    values = (
        node.attrs.get(name) for name in ("T", "dtype", "Tparams", "element_dtype", "Tidx" * (node.op == "Range"))
    )
    found = tuple(value for value in values if isinstance(value, DType))[:1]
    return () if node.op in _UNTYPED.split() else found


def is_tested(node: Node) -> bool:
    main = typing(node)
    if main not in typings(node.op) or (node.op == "Cast" and node.attrs.get("Truncate")):
        return False
    allowed = CARRIED if node.op in _CARRIERS.split() else {*main, *_INTEGERS}
    lists = (value if type(value) is tuple else (value,) for name, value in node.attrs.items() if name[0] != "_")
    return all(item in allowed for items in lists for item in items if isinstance(item, DType))
