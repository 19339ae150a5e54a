"""Closed groups of ops, most of them one op under several names. A plugin cannot add to them."""


def _family(names: str) -> frozenset[str]:
    return frozenset(names.split())


FORWARDERS = ("NoOp", "Identity", "IdentityN")  # the ops that hand on no value, one, and several

# Switch/Merge control flow
SWITCHES = _family("Switch RefSwitch _SwitchN")
MERGES = _family("Merge RefMerge _XlaMerge")
ENTERS = _family("Enter RefEnter")
EXITS = _family("Exit RefExit")
BACK_EDGES = _family("NextIteration RefNextIteration")
CONTROL_FLOW = SWITCHES | MERGES | ENTERS | EXITS | BACK_EDGES | {"LoopCond"}
RECEIVES = _family("_Recv _HostRecv")  # what these give may be dead too

# Inputs and state
PLACEHOLDERS = _family("Placeholder PlaceholderV2")  # these must be fed
INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault", "_Arg"}  # a caller may supply their values
VARIABLES = _family("VarHandleOp Variable VariableV2")
ASSIGNMENTS = _family("Assign AssignVariableOp")
SAVES = _family("Save SaveV2 SaveSlices")
RESTORES = _family("Restore RestoreV2 RestoreSlice")
# These overwrite their input, although nothing in their signatures says so.
IN_PLACE = _family("InplaceAdd InplaceSub InplaceUpdate _ParallelConcatUpdate")
# The ops that make a tensor list, and the inputs that give its size and element shape.
LIST_MAKERS = {"EmptyTensorList": (0, 1), "TensorListReserve": (0, 1), "TensorListFromTensor": (1,)}
LIST_UPDATES = _family("TensorListPopBack TensorListPushBack TensorListSetItem")

# Arithmetic
ADDITIONS = _family("Add AddV2")
BIAS_ADDITIONS = _family("BiasAdd BiasAddV1")
DIVISIONS = _family("Div DivNoNan RealDiv")
COMPARISONS = _family("Equal NotEqual Less LessEqual Greater GreaterEqual")
ROUNDINGS = _family("Ceil Floor Rint Round")  # to a whole number
FINITENESS_TESTS = _family("IsFinite IsInf IsNan CheckNumerics CheckNumericsV2")
RECTIFIERS = _family("Relu Relu6")  # once TensorFlow fuses one with its layer, it turns NaN into 0
BATCH_NORMS = _family("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
