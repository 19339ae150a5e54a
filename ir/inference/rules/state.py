"""Variables, optimizers, lookup tables, random generators, queues and iterators."""

from __future__ import annotations

from passman.ir.inference.fact import Fact
from passman.ir.inference.plan import shapes_in
from passman.ir.inference.rules.arrays import spelt
from passman.ir.inference.rules.dimensions import common, described
from passman.ir.inference.rules.indexing import gathered, gathered_nd
from passman.ir.inference.table import Op, Result, rule
from passman.ir.types import DType, Shape, TensorType

_HANDLE = TensorType(DType.RESOURCE, Shape(()))


def _held(handle: Fact) -> Fact:
    return Fact(handle.holds or TensorType())


@rule("VarHandleOp")
def _variable_handle(op: Op) -> Result:
    dtype = op["dtype"] if isinstance(op["dtype"], DType) else None
    return Fact(_HANDLE, holds=TensorType(dtype, op["shape"]))


@rule("_Arg")
def _handle_argument(op: Op) -> Result:
    """A graph that TensorFlow dumped while running it takes its variables as arguments."""
    (shape,) = shapes_in(op.attrs, "_handle_shapes")
    return Fact(_HANDLE, holds=TensorType(None, shape))


@rule("ReadVariableOp")
def _read(op: Op, handle: Fact) -> Result:
    return _held(handle).shape


@rule("VariableShape")
def _variable_shape(op: Op, handle: Fact) -> Result:
    return spelt(_held(handle).shape)


@rule("ResourceGather")
def _gather(op: Op, handle: Fact, indices: Fact) -> Result:
    return gathered(_held(handle).dims, indices.dims, 0, op["batch_dims"])


@rule("ResourceGatherNd")
def _gather_nd(op: Op, handle: Fact, indices: Fact) -> Result:
    return gathered_nd(_held(handle).dims, indices.dims)


@rule("Variable VariableV2 TemporaryVariable")
def _reference_variable(op: Op) -> Result:
    # The first version of the op wrote an unknown shape as a scalar's.
    return None if op.name == "Variable" and op["shape"] == Shape(()) else Shape(op["shape"].dims)


@rule("Assign")
def _assign(op: Op, variable: Fact, value: Fact) -> Result:
    return common([variable.shape, value.shape]) if op["validate_shape"] else value.shape


@rule("AssignAdd AssignSub")
def _accumulate(op: Op, variable: Fact, value: Fact) -> Result:
    return common([variable.shape, value.shape])


@rule(
    "ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradDA ApplyAdagradV2 ApplyAdam ApplyAddSign ApplyCenteredRMSProp",
    "ApplyFtrl ApplyFtrlV2 ApplyGradientDescent ApplyMomentum ApplyPowerSign ApplyProximalAdagrad ApplyRMSProp",
    "ApplyProximalGradientDescent SparseApplyAdadelta SparseApplyAdagrad SparseApplyAdagradDA SparseApplyAdagradV2",
    "SparseApplyCenteredRMSProp SparseApplyFtrl SparseApplyFtrlV2 SparseApplyMomentum SparseApplyProximalAdagrad",
    "SparseApplyProximalGradientDescent SparseApplyRMSProp ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin",
    "ScatterMax ScatterUpdate ScatterNdAdd ScatterNdSub ScatterNdMin ScatterNdMax ScatterNdUpdate StridedSliceAssign",
    "DestroyTemporaryVariable",
)
def _update(op: Op, variable: Fact, *others: Fact) -> Result:
    return variable.shape


@rule(
    "VarIsInitializedOp IsVariableInitialized CountUpTo ResourceCountUpTo",
    "MutableHashTableOfTensorsV2 MutableDenseHashTableV2 LookupTableSize LookupTableSizeV2",
    "QueueSize QueueSizeV2 QueueIsClosedV2 Iterator IteratorV2 OneShotIterator AnonymousIteratorV3 MutexV2 MutexLock",
    "IteratorToStringHandle IteratorFromStringHandleV2 SummaryWriter StatelessRandomGetAlg",
)
def _scalar(op: Op, *inputs: Fact) -> Result:
    return ()


@rule("HashTableV2 AnonymousHashTable MutableHashTableV2")
def _table_of_scalars(op: Op) -> Result:
    return Fact(_HANDLE, parts=(Fact.of(None, ()),))


@rule("LookupTableFindV2")
def _look_up(op: Op, table: Fact, keys: Fact, default: Fact) -> Result:
    return keys.shape if table.parts else None


@rule("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg")
def _key_and_counter(op: Op, seed: Fact) -> Result:
    return [(1,), (2,), ()]


@rule("RngReadAndSkip")
def _generator_state(op: Op, *inputs: Fact) -> Result:
    return (3,)


@rule("StatefulUniform StatefulUniformInt StatefulUniformFullInt StatefulStandardNormalV2 StatefulTruncatedNormal")
def _generated(op: Op, state: Fact, algorithm: Fact, shape: Fact, *limits: Fact) -> Result:
    return described(shape)


@rule("FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2")
def _queue(op: Op) -> Result:
    return Fact(_HANDLE, parts=tuple(Fact(TensorType(None, shape)) for shape in op["shapes"]) or None)


@rule("QueueDequeueV2")
def _dequeue(op: Op, queue: Fact) -> Result:
    return [part.shape for part in queue.parts or ()]


@rule("QueueDequeueManyV2 QueueDequeueUpToV2")
def _dequeue_many(op: Op, queue: Fact, count: Fact) -> Result:
    return [(count.scalar if op.name == "QueueDequeueManyV2" else None, *part.dims) for part in queue.parts or ()]


@rule("IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard DatasetToSingleElement ReduceDataset")
def _next_element(op: Op, *inputs: Fact) -> Result:
    return list(op["output_shapes"])


@rule("CollectiveReduce CollectiveReduceV2 CollectiveReduceV3 NcclAllReduce CrossReplicaSum")
def _all_reduce(op: Op, x: Fact, *group: Fact) -> Result:
    return x.shape
