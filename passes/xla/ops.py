"""What TensorFlow's XLA bridge knows about ops but does not publish in its kernel tables.

These lists stay out of the table of traits on purpose. They mirror TensorFlow's own, gaps included, so that
`mark-for-compilation` marks what TensorFlow would. Ask `ir.traits` for what an op really does.
"""

from collections.abc import Mapping

from passman.ir import calls


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PORT_TO_PORT = calls.WHILES | {"IdentityN"}  # each output follows the input in the same position

SHAPE_CONSUMERS = _names("Shape Rank Size")
# These read only the shape of their input, which XLA always knows.
SHAPE_READERS = SHAPE_CONSUMERS | _names("ShapeN VariableShape TensorListLength TensorListElementShape")

# Ops that have an XLA kernel, and that auto-clustering refuses all the same.
STATEFUL_RANDOM = _names(
    "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal RandomShuffle Multinomial"
)
CHECKS = _names("Assert CheckNumerics")
INACCURATE = _names("SelfAdjointEigV2 Svd")
SLOW = _names("Qr MatrixInverse MatrixSolve ResizeBilinearGrad NonMaxSuppressionV3 NonMaxSuppressionV4")
NEVER_CLUSTERED = _names("ControlTrigger Unique CollectiveReduceV2 SymbolicGradient")
STACKS_AND_ARRAYS = _names(
    """StackV2 StackPushV2 StackPopV2 StackCloseV2 TensorArrayV3 TensorArrayReadV3 TensorArrayGatherV3
    TensorArrayConcatV3 TensorArraySizeV3 TensorArrayGradV3 TensorArrayCloseV3 TensorArrayWriteV3 TensorArrayScatterV3
    TensorArraySplitV3"""
)

# What an op does to a resource. One that modifies it both reads and writes.
READS = _names(
    """ReadVariableOp ResourceGather VarIsInitializedOp VariableShape ReadVariableXlaSplitND CollectiveReduceV2
    StackCloseV2 TensorArrayReadV3 TensorArrayGatherV3 TensorArrayConcatV3 TensorArraySizeV3 TensorArrayGradV3
    TensorArrayCloseV3"""
)
WRITES = _names(
    """AssignVariableOp AssignVariableXlaConcatND StackV2 TensorArrayV3 TensorArrayWriteV3 TensorArrayScatterV3
    TensorArraySplitV3"""
)
MODIFIES = _names(
    """AssignAddVariableOp AssignSubVariableOp ResourceStridedSliceAssign RngSkip RngReadAndSkip StackPushV2 StackPopV2
    StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform StatefulUniformFullInt StatefulUniformInt"""
)
MODIFYING_PREFIXES = ("ResourceApply", "ResourceScatter")

# Input names, and the ops that need those inputs as constants.
_CONSTANTS = {
    "alg": "RngReadAndSkip StochasticCastToInt",
    "algorithm": "RngSkip",
    "algorithm shape": """StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform StatefulUniformFullInt
        StatefulUniformInt""",
    "axis": "ConcatV2 GatherV2 ReverseV2 Roll Cumsum Cumprod CumulativeLogsumexp UniqueV2",
    "begin end strides": "StridedSlice ResourceStridedSliceAssign TensorStridedSliceUpdate",
    "begin end strides shape": "StridedSliceGrad",
    "begin size": "Slice",
    "block_shape crops": "BatchToSpaceND",
    "block_shape paddings": "SpaceToBatchND",
    "concat_dim": "Concat",
    "concat_dim shape": "ConcatOffset",
    "crops": "BatchToSpace",
    "depth": "OneHot",
    "dim": "ExpandDims",
    "dimension": "ArgMax ArgMin",
    "dims": "Fill Reverse",
    "element_shape": "TensorListFromTensor",
    "element_shape lengths": "TensorListSplit",
    "element_shape max_num_elements": "EmptyTensorList",
    "element_shape num_elements": "TensorListReserve",
    "fft_length": "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D",
    "filter_sizes": "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
    "group_assignment": "CollectiveAssignGroupV2",
    "group_key group_size": "CollectiveReduceV2",
    "host_args": "_FusedConv2D",
    "indices": "DynamicStitch ParallelDynamicStitch",
    "input_sizes": "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
    "k": "TopKV2 InTopKV2 MatrixSetDiagV2 MatrixSetDiagV3",
    "k padding_value": "MatrixDiagPartV2 MatrixDiagPartV3",
    "k padding_value num_rows num_cols": "MatrixDiagV2 MatrixDiagV3",
    "ksize strides": "MaxPoolV2 MaxPoolGradV2 MaxPoolGradGradV2",
    "lengths": "TensorArraySplitV3",
    "max_output_size": "NonMaxSuppressionV3 NonMaxSuppressionV4",
    "max_size": "StackV2",
    "multiples": "Tile",
    "num": "LinSpace",
    "num_samples": "Multinomial StatelessMultinomial",
    "num_segments": """UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax SegmentSumV2
        SegmentProdV2 SegmentMinV2 SegmentMaxV2""",
    "orig_input_shape": "AvgPoolGrad AvgPool3DGrad",
    "output_shape": "SparseToDense",
    "paddings": "Pad PadV2 MirrorPad MirrorPadGrad SpaceToBatch",
    "perm": "Transpose ConjugateTranspose",
    "reduction_indices": "Sum Mean Prod Min Max All Any",
    "s0 s1": "BroadcastArgs BroadcastGradientArgs",
    "shape": """Reshape BroadcastTo Empty ScatterNd RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal
        ParameterizedTruncatedNormal StatelessRandomUniform StatelessRandomUniformInt StatelessRandomUniformFullInt
        StatelessRandomNormal StatelessTruncatedNormal StatelessParameterizedTruncatedNormal""",
    "shape alg": """StatelessRandomUniformV2 StatelessRandomUniformIntV2 StatelessRandomUniformFullIntV2
        StatelessRandomNormalV2 StatelessTruncatedNormalV2""",
    "size": "ResizeBilinear ResizeNearestNeighbor Bincount DenseBincount TensorArrayV3",
    "size_splits split_dim": "SplitV",
    "split_dim": "Split",
    "start limit delta": "Range",
    "x y": "ListDiff",
}
CONSTANT_ARGUMENTS: Mapping[str, frozenset[str]] = {
    op: _names(arguments) for arguments, ops in _CONSTANTS.items() for op in ops.split()
}
