"""The traits of the ops that are not elementwise."""

from passman.ir.traits.table import Trait, declare

_SMOOTH = Trait.CONTINUOUS | Trait.ROUNDS

# Moving data
declare(
    "Identity IdentityN RefIdentity Snapshot StopGradient PreventGradient EnsureShape XlaOptimizationBarrier",
    Trait.IDENTITY | Trait.REARRANGES | Trait.CONTINUOUS,
)
declare(
    """BatchToSpace BatchToSpaceND BroadcastTo Concat ConcatV2 DepthToSpace Diag DiagPart DynamicPartition DynamicStitch
    ExpandDims ExtractImagePatches Fill Gather GatherNd GatherV2 MatrixBandPart MatrixDiag MatrixDiagPart
    MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MirrorPad
    OneHot Pack Pad PadV2 ParallelDynamicStitch Reshape ResizeNearestNeighbor Reverse ReverseSequence ReverseV2 Roll
    Select Slice SpaceToBatch SpaceToBatchND SpaceToDepth SparseToDense Split SplitV Squeeze StridedSlice
    StridedSliceGrad TensorScatterUpdate TensorStridedSliceUpdate Tile Transpose Unpack
    EmptyTensorList TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem TensorListPopBack
    TensorListPushBack TensorListReserve TensorListScatterV2 TensorListSetItem TensorListSplit TensorListStack
    OptionalFromValue OptionalGetValue StackPopV2 StackPushV2 TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayGradV3
    TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3 TensorArraySplitV3 TensorArrayWriteV3
    Enter Exit Merge NextIteration Switch RefEnter RefExit RefMerge RefNextIteration RefSwitch _SwitchN""",
    Trait.REARRANGES | Trait.CONTINUOUS,
)
declare(
    """Identity IdentityN StopGradient PreventGradient NoOp Const Placeholder PlaceholderV2 PlaceholderWithDefault _Arg
    VarHandleOp""",
    Trait.NO_WORK,
)
declare("Shape ShapeN Rank Size VariableShape TensorListLength TensorListElementShape", Trait.READS_SHAPE | Trait.VIEWS)
declare(
    """Identity IdentityN StopGradient NoOp Reshape Squeeze ExpandDims StridedSlice Pack Const ZerosLike OnesLike Fill
    BroadcastGradientArgs""",
    Trait.VIEWS,
)
declare(
    """Bincount DenseBincount DynamicPartition ListDiff Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 Where
    SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum
    NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    StringSplit StringSplitV2 UnicodeDecode DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng DecodeRaw DecodeWav
    SparseFillEmptyRows RaggedRange RaggedGather RaggedTensorToSparse RaggedTensorToTensor CTCGreedyDecoder
    CTCBeamSearchDecoder XlaSetDynamicDimensionSize""",
    Trait.DATA_SHAPED,
)

# Sums, products and layers
declare(
    """AccumulateNV2 AddN AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BiasAddGrad Cumsum Mean ScatterNd SegmentMean
    SegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum Sum TensorScatterAdd UnsortedSegmentSum""",
    _SMOOTH | Trait.SUMS,
)
declare(
    """BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
    Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput Einsum MatMul SparseTensorDenseMatMul _FusedConv2D _FusedMatMul""",
    _SMOOTH | Trait.CONTRACTS,
)
declare(
    """BiasAdd BiasAddV1 Complex Conj CropAndResize FFT FFT2D FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2
    FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 IFFT IFFT2D IRFFT IRFFT2D Imag LRN LRNGrad LinSpace
    LogSoftmax MirrorPadGrad RFFT RFFT2D Range Real ResizeArea ResizeBicubic ResizeBilinear ResizeBilinearGrad
    ResizeNearestNeighborGrad SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits""",
    _SMOOTH,
)
declare("BiasAdd", Trait.IEEE)
declare("Prod Cumprod", _SMOOTH | Trait.SCALES)
declare("ComplexAbs EuclideanNorm L2Loss", _SMOOTH | Trait.NON_NEGATIVE)
declare("Softmax", _SMOOTH | Trait.POSITIVE | Trait.BOUNDED)

# Extremes
declare(
    "Max MaxPool MaxPool3D MaxPoolV2 Min SegmentMax SegmentMin UnsortedSegmentMax UnsortedSegmentMin",
    Trait.CONTINUOUS | Trait.LOSES_NAN,
)
declare("ArgMax ArgMin TopK TopKV2", Trait.ARG_EXTREMUM | Trait.DISCONTINUOUS | Trait.LOSES_NAN)
declare("MaxPoolGrad MaxPoolGradV2 MaxPoolWithArgmax InTopK InTopKV2", Trait.DISCONTINUOUS | Trait.LOSES_NAN)

# State and effects
declare("PlaceholderWithDefault", Trait.REARRANGES | Trait.CONTINUOUS)
declare("ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp", Trait.READS_VARIABLE)
declare(
    """Assign AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp AssignVariableOp StridedSliceAssign
    ResourceStridedSliceAssign""",
    Trait.WRITES_VARIABLE | Trait.CONTINUOUS,
)
for _prefixes, _suffixes in [
    ("Scatter ResourceScatter", "Add Div Max Min Mul NdAdd NdMax NdMin NdSub NdUpdate Sub Update"),
    ("Apply ResourceApply", "AdaMax Adam AddSign GradientDescent PowerSign"),
    ("Resource", "ApplyAdamWithAmsgrad ApplyKerasMomentum SparseApplyKerasMomentum"),
    (
        "Apply ResourceApply SparseApply ResourceSparseApply",
        """Adadelta Adagrad AdagradDA AdagradV2 CenteredRMSProp Ftrl FtrlV2 Momentum ProximalAdagrad
        ProximalGradientDescent RMSProp""",
    ),
]:
    _ops = (prefix + suffix for prefix in _prefixes.split() for suffix in _suffixes.split())
    declare(" ".join(_ops), Trait.WRITES_VARIABLE | _SMOOTH)
declare(
    """Multinomial ParameterizedTruncatedNormal RandomGamma RandomPoisson RandomPoissonV2 RandomShuffle
    RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal""",
    Trait.RANDOM,
)
declare("Assert", Trait.CHECKS)
declare("CheckNumerics CheckNumericsV2", Trait.CHECKS | Trait.REARRANGES | Trait.CONTINUOUS)
declare(
    """AudioSummaryV2 HistogramSummary ImageSummary Print PrintV2 ScalarSummary StringFormat TensorSummaryV2
    WriteHistogramSummary WriteScalarSummary WriteSummary""",
    Trait.REPORTS,
)
