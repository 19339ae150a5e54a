"""TensorFlow Serving's warm-up file: requests that it runs while loading a model, so that no user waits for a compiler.

Those requests really run, and Serving refuses the model if one fails. So a step gets one only if it changes no state,
and if the request is known to be valid.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

import attrs
from google.protobuf.message import DecodeError

from passman.ir import calls, traits
from passman.ir.errors import UsageError
from passman.ir.formats.containers import meta_graph_in, origin_of, shell_of
from passman.ir.formats.prediction_logs import decode_log, encode_log
from passman.ir.formats.records import encode_records, read_records
from passman.ir.graph import Node
from passman.ir.inference import infer_step
from passman.ir.module import Module
from passman.ir.steps import nodes_of_step
from passman.ir.tensor import Tensor
from passman.ir.traits import Trait
from passman.ir.traits.families import VARIABLES
from passman.ir.types import DType, Shape
from passman.ir.workload import Arrays, Step, focused, workload

PATH = "assets.extra/tf_serving_warmup_requests"
MAX_RECORDS = 1000  # Serving's limit
_METHODS = tuple(f"tensorflow/serving/{method}" for method in ("predict", "classify", "regress"))
# Stateful ops that only read a table, or whose state ends with the step.
_LEAVES_NO_TRACE = re.compile(r".*HashTable.*|LookupTable(Find|Size).*|TensorArray.*|Stack.*|_Arg")
_ASK = "give a real one with --requests, or let `--cluster local` try one"


@attrs.frozen
class WarmUp:
    data: bytes | None  # the new file, or None if there is nothing to add
    steps: tuple[Step, ...] = ()  # those that it warms up, by the user's records too
    notes: tuple[str, ...] = ()  # why the others are left out

    @property
    def files(self) -> dict[str, bytes]:
        """For `write`'s `extra_files`."""
        return {} if self.data is None else {PATH: self.data}


class _Unsafe(Exception):
    pass


def warm_up(module: Module, accepted: Mapping[str, Arrays] | None = None) -> WarmUp:
    """A request for each step of the workload, after the records that the model has already.

    `accepted` has made-up inputs that the model was seen to run on, by `str(step)`.
    """
    try:
        kept, covered = _own_records(module)
    except (UsageError, DecodeError, ValueError):
        return WarmUp(None, notes=(f"{PATH} is left as it is: passman cannot read it",))
    added, steps, notes = list[bytes](), [], []
    for step in workload(module).steps:
        try:
            if not any(name == step.name and step.signature.shapes.items() <= each.items() for name, each in covered):
                if len(kept) + len(added) >= MAX_RECORDS:
                    raise _Unsafe(f"the file has the {MAX_RECORDS:,} records that Serving allows")
                added.append(_record(focused(module, step), step, (accepted or {}).get(str(step))))
            steps.append(step)
        except _Unsafe as reason:
            notes.append(f"{step} has no warm-up request: {reason}")
    return WarmUp(encode_records([*kept, *added]) if added else None, tuple(steps), tuple(notes))


def _own_records(module: Module) -> tuple[list[bytes], list[tuple[str | None, dict[str, Shape]]]]:
    """The records of the model's own file, and the signatures and shapes that they call."""
    origin = origin_of(module)
    if not (origin.is_folder and origin.path and (origin.path / PATH).exists()):
        return [], []
    records = list(itertools.islice(read_records(origin.path / PATH), MAX_RECORDS))
    requests = (request for record in records for request in decode_log(record))
    return records, [(r.signature, {key: Shape(array.shape) for key, array in r.arrays.items()}) for r in requests]


def _record(module: Module, step: Step, accepted: Arrays | None) -> bytes:
    if step.name is None or not _can_be_predicted(module, step):
        raise _Unsafe("it is no signature that Serving's Predict can call")
    if not step.is_static:
        raise _Unsafe(f"the shape of {step.open_inputs[0]!r} is not known")
    if writer := next((node for _, node in nodes_of_step(module) if _changes_state(module, node)), None):
        raise _Unsafe(f"it would really run, and {writer.name!r} ({writer.op}) may change state")
    real = next((arrays for arrays in step.requests if arrays.keys() == step.signature.inputs.keys()), None)
    doubt = None if real is not None else next(_doubts(module, step), None)
    if doubt and accepted is None:
        raise _Unsafe(f"a made-up one may fail, because {doubt}; {_ASK}")
    return encode_log(step.name, _inputs(module, step, (accepted if doubt else real) or {}))


def _can_be_predicted(module: Module, step: Step) -> bool:
    """Predict takes and gives only dense tensors."""
    origin = origin_of(module)
    meta = meta_graph_in(shell_of(origin), origin)
    if meta is not None and step.name in meta.signature_def:
        message = meta.signature_def[step.name]
        if message.method_name not in _METHODS or not all(
            i.name for i in [*message.inputs.values(), *message.outputs.values()]
        ):
            return False
    return bool(step.signature.outputs) and not step.signature.targets


def _changes_state(module: Module, node: Node) -> bool:
    """The functions that a node calls are judged by their own nodes."""
    if traits.has(node.op, Trait.RANDOM):  # with a seed, every later request would get other numbers
        return bool(node.attrs.get("seed") or node.attrs.get("seed2"))
    is_call = node.op in module.functions or node.op in calls.PARTITIONED_CALLS | calls.IFS | calls.CASES | calls.WHILES
    only_reads = node.op in VARIABLES or traits.has(node.op, Trait.READS_VARIABLE | Trait.CHECKS)
    return not (is_call or only_reads or _LEAVES_NO_TRACE.fullmatch(node.op)) and calls.has_effects(module, node)


def _doubts(module: Module, step: Step) -> Iterator[str]:
    """Arithmetic on floats does not fail for their values. It may for their shapes, unless inference gets through."""
    for key, value in step.signature.inputs.items():
        if not ((dtype := module.body().dtype(value)) and dtype.is_float):
            yield f"{key!r} is {dtype}, and passman does not know which values are valid"
    for _, node in nodes_of_step(module):
        if _may_refuse_floats(node):
            yield f"{node.name!r} ({node.op}) may refuse some values"
    for key, value in step.signature.outputs.items():
        if infer_step(module).type(value).shape.static is None:
            yield f"the shape of the output {key!r} cannot be worked out for it"


def _may_refuse_floats(node: Node) -> bool:
    """Floats that become integers may be indices, and an op that has no traits may be a matrix inverse."""
    if node.op == "Cast":
        return bool(node.attrs["SrcT"].is_float and node.attrs["DstT"].is_integer)
    takes_floats = isinstance(dtype := node.attrs.get("T"), DType) and dtype.is_float and bool(node.inputs)
    return traits.has(node.op, Trait.CHECKS | Trait.DATA_SHAPED) or (takes_floats and not traits.of(node.op).flags)


def _inputs(module: Module, step: Step, arrays: Arrays) -> dict[str, Tensor]:
    """Predict wants every input of the signature, even one that no output needs. A made-up one is stored once."""
    signature, tensors = module.graph.signatures[step.name or ""], {}
    for key, value in signature.inputs.items():
        dtype = module.body().dtype(value)
        if dtype is None or dtype.numpy is None:
            raise _Unsafe(f"passman cannot make a value of {key!r}")
        if key in arrays:
            tensors[key] = Tensor.of(arrays[key], dtype)
        else:
            dims = step.signature.shapes.get(key, signature.shapes.get(key, Shape())).dims or ()
            element = Tensor.of(b"" if dtype is DType.STRING else 0.5 * dtype.is_float, dtype)
            tensors[key] = attrs.evolve(element, shape=tuple(1 if size is None else size for size in dims))
    return tensors
