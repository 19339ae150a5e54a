"""The workload: the signatures that a user calls, and the shapes that they are called with.

Its steps are kept among the top graph's signatures, so every edit repairs them and every pass sees them as roots.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from passman.ir import steps
from passman.ir.caching import analysis
from passman.ir.errors import UsageError, suggest
from passman.ir.graph import Signature
from passman.ir.module import Module
from passman.ir.steps import DEFAULT_STEP, STEP, Feeds
from passman.ir.types import DType, Shape

Array: TypeAlias = npt.NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]  # by key of a step's inputs

MAX_STEPS = 16  # each may be compiled, and TensorFlow frees nothing that it has compiled
_REQUESTS_PER_STEP = 8


@attrs.frozen(eq=False)
class Request:
    """One real call of the model."""

    arrays: Arrays  # by key of a signature, or by tensor name
    signature: str | None = None  # that it calls, if it says
    source: str = "a request"  # for errors


@attrs.frozen
class Step:
    """One signature at one set of shapes."""

    name: str | None  # of the model's signature that it calls, if it is one
    signature: Signature  # its shapes include the batch size, even an assumed one
    requests: tuple[Arrays, ...] = attrs.field(default=(), eq=False, repr=lambda requests: f"<{len(requests)}>")
    assumptions: tuple[str, ...] = ()

    def __str__(self) -> str:
        shapes = ", ".join(f"{key}={shape}" for key, shape in self.signature.shapes.items())
        return f"{self.name or 'step'}({shapes})"

    @property
    def open_inputs(self) -> tuple[str, ...]:
        """The keys of the inputs whose shapes are not fully known."""
        return tuple(key for key in self.signature.inputs if self.signature.shapes.get(key, Shape()).static is None)

    @property
    def is_static(self) -> bool:
        return not self.open_inputs


@attrs.frozen
class Workload:
    """At least one step. The most important comes first."""

    steps: tuple[Step, ...]

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for step in self.steps for text in step.assumptions))


@attrs.frozen(eq=False)
class _Origin:
    requests: tuple[Arrays, ...] = ()
    assumptions: tuple[str, ...] = ()


@analysis
def workload(module: Module) -> Workload:
    """What was declared. Else one step: the serving signature, or the sinks that depend on an input."""
    signatures, keys = module.graph.signatures, _keys(module)
    return Workload(tuple(_step(module, s) for s in [signatures[key] for key in keys] or [steps.step(module)]))


def current_step(module: Module) -> Step:
    """The step in focus. It is the first, unless `focused` chose another."""
    keys = _keys(module)
    return workload(module).steps[keys.index(STEP) if keys else 0]


def focused(module: Module, step: Step) -> Module:
    """The module with the same workload, for which `ir.step` gives this step's signature.

    `step` may come from the module as it was before some passes.
    """
    own = workload(module).steps
    same = [n for n, each in enumerate(own) if each == step] or [
        n for n, each in enumerate(own) if (each.name, each.signature.shapes) == (step.name, step.signature.shapes)
    ]
    if not same:
        raise UsageError(f"{step} is not in the model's workload")
    if steps.step(module) == own[same[0]].signature:
        return module
    return _stored(module, own, same[0]) if _keys(module) else steps.with_steps(module, {DEFAULT_STEP: _pack(own[0])})


def with_workload(
    module: Module,
    feeds: Sequence[Feeds] = (),
    fetches: Iterable[str] = (),
    signatures: Iterable[str] = (),
    requests: Iterable[Request] = (),
) -> Module:
    """Declare a step for each of the `signatures` at each set of shapes in `feeds`, and for the shapes of `requests`.

    What the steps feed and fetch becomes part of the model's interface.
    """
    names, fetches = _checked(module, signatures), [fetches] if isinstance(fetches, str) else list(fetches)
    seen, declared = _requested(module, requests, names, feeds[0] if feeds else {}, fetches), list[Step]()
    for shapes in feeds or [{}] * bool(names or not seen):
        for name in names or (None,):
            signature = steps.describe(module, _meant_for(module, name, names, shapes), fetches, name)
            step = next((each for each in seen if _is_case_of(each.signature, signature)), _step(module, signature))
            declared += [step] * all(step.signature != other.signature for other in declared)
    return _stored(module, _bounded(declared + [step for step in seen if step not in declared]), 0)


def fitted(module: Module, signature: Signature, request: Request) -> Arrays:
    """A request's arrays by key of these inputs, and in their dtypes."""
    keys = {name: key for key, value in signature.inputs.items() for name in (value.node, str(value))}
    keys, arrays = keys | {key: key for key in signature.inputs}, {}
    for name, array in request.arrays.items():
        if name not in keys:
            hint = suggest(name, keys) or f"; it takes {', '.join(map(repr, signature.inputs)) or 'none'}"
            raise UsageError(f"{request.source}: the step has no input {name!r}{hint}")
        value = signature.inputs[keys[name]]
        dtype, shape = module.body().dtype(value), steps.declared_shape(module, value)
        converted = _converted(array, dtype) if dtype else None
        if converted is None or not shape.is_compatible(Shape(array.shape)):
            given = f"{array.dtype}{Shape(array.shape)}"
            raise UsageError(f"{request.source}: {name!r} is {given}, but the step takes {dtype}{shape}")
        arrays[keys[name]] = converted
    return arrays


def _converted(array: Array, dtype: DType) -> Array | None:
    """The array in this dtype, or None if that would do more than round it."""
    if dtype is DType.STRING:
        encoded = np.char.encode(array) if array.dtype.kind == "U" else array
        return encoded.astype(object) if array.dtype.kind in "SUO" else None
    if dtype.numpy is None or array.dtype.kind in "SUO":
        return None
    if array.dtype.kind in "iu" and (dtype.is_integer or dtype is DType.BOOL):
        return array.astype(dtype.numpy) if np.array_equal(array.astype(dtype.numpy), array) else None
    is_alike = np.can_cast(array.dtype, np.float64 if dtype.is_float else dtype.numpy, "same_kind")
    return array.astype(dtype.numpy, copy=False) if is_alike else None


def _requested(
    module: Module, requests: Iterable[Request], names: Sequence[str], feeds: Feeds, fetches: Sequence[str]
) -> list[Step]:
    """A step for each signature and set of shapes, the most frequent first. `feeds` has the inputs that they lack."""
    alike = defaultdict[tuple[object, ...], list[Request]](list)
    for request in requests:
        alike[(request.signature, *sorted((name, a.shape) for name, a in request.arrays.items()))].append(request)
    found: list[Step] = []
    for group in sorted(alike.values(), key=len, reverse=True):
        if len(found) >= MAX_STEPS:
            share = sum(sorted(map(len, alike.values()))[-MAX_STEPS:]) / sum(map(len, alike.values()))
            note = f"the {MAX_STEPS} most frequent of {len(alike):,} shapes are kept, with {share:.0%} of the requests"
            return [_noting(found[0], note), *found[1:]]
        for signature in _called_by(module, group[0], names, feeds, fetches):
            arrays = tuple(fitted(module, signature, request) for request in group[:_REQUESTS_PER_STEP])
            step = attrs.evolve(_step(module, signature), requests=arrays)
            found += [step] * (step not in found)
    if alike and not found:
        raise UsageError(f"{request.source}: none of its requests calls {' or '.join(map(repr, names))}")
    return found


def _called_by(
    module: Module, request: Request, names: Sequence[str], feeds: Feeds, fetches: Sequence[str]
) -> Iterator[Signature]:
    """One that names no signature calls each of those chosen that takes all its arrays."""
    shapes = {name: Shape(array.shape) for name, array in request.arrays.items()}
    try:
        called: list[str | None] = [n for n in names if len(_meant_for(module, n, names, shapes)) == len(shapes)]
        if request.signature is not None:
            is_wanted = not names or request.signature in names
            called = [*_checked(module, [request.signature])] if is_wanted else []
        for name in called if names or request.signature else (None,):
            fed = {steps.find(module, text, "feed", name) for text in shapes}
            others = _meant_for(module, name, names, feeds).items()
            lacking = {text: shape for text, shape in others if steps.find(module, text, "feed", name) not in fed}
            yield steps.describe(module, lacking | shapes, fetches, name)
    except UsageError as error:
        raise UsageError(f"{request.source}: {error}") from None


def _is_case_of(exact: Signature, loose: Signature) -> bool:
    is_alike = (exact.inputs, exact.outputs, exact.targets) == (loose.inputs, loose.outputs, loose.targets)
    return is_alike and all(shape.is_compatible(exact.shapes[key]) for key, shape in loose.shapes.items())


def _checked(module: Module, names: Iterable[str]) -> list[str]:
    known, chosen = steps.public_signatures(module.graph), [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in known:
            hint = suggest(name, known) or f"; it has {', '.join(map(repr, known)) or 'none'}"
            raise UsageError(f"the model has no signature {name!r}{hint}")
    return chosen


def _meant_for(module: Module, name: str | None, names: Sequence[str], feeds: Feeds) -> Feeds:
    """The feeds, without those that only the other chosen signatures take."""

    def takes(signature: str, text: str) -> bool:
        return steps.find(module, text, "feed", signature) in module.graph.signatures[signature].inputs.values()

    return {
        text: shape
        for text, shape in feeds.items()
        if name is None or takes(name, text) or not any(takes(other, text) for other in names)
    }


def _bounded(declared: list[Step]) -> list[Step]:
    if len(declared) <= MAX_STEPS:
        return declared
    note = f"of {len(declared):,} shapes, the workload keeps the {MAX_STEPS} that come first"
    return [_noting(declared[0], note), *declared[1:MAX_STEPS]]


def _noting(step: Step, assumption: str) -> Step:
    return attrs.evolve(step, assumptions=(*step.assumptions, assumption))


def _keys(module: Module) -> list[str]:
    """The names of the declared steps, in order. The one in focus has no number: its place is the one left free."""
    signatures = module.graph.signatures
    if STEP not in signatures:
        return []
    count = sum(map(steps.is_step, signatures))
    return list(dict.fromkeys(key if (key := f"{STEP}/{n}") in signatures else STEP for n in range(count)))


def _stored(module: Module, declared: Sequence[Step], focus: int) -> Module:
    return steps.with_steps(module, {STEP if n == focus else f"{STEP}/{n}": _pack(s) for n, s in enumerate(declared)})


def _pack(step: Step) -> Signature:
    return attrs.evolve(step.signature, origin=_Origin(step.requests, step.assumptions))


def _step(module: Module, signature: Signature) -> Step:
    """A step with an unknown batch size gets that of its other inputs, or 1. No other dimension is guessed."""
    origin = signature.origin if isinstance(signature.origin, _Origin) else _Origin()
    shapes, assumptions = dict(signature.shapes), origin.assumptions
    if unbatched := {key: shape.dims for key, shape in shapes.items() if shape.dims and shape.dims[0] is None}:
        batch = next(_batch_sizes(module, signature), 1)
        shapes |= {key: Shape((batch, *dims[1:])) for key, dims in unbatched.items()}
        assumptions += (f"the unknown batch size of {', '.join(map(repr, unbatched))} is {batch}",)
    return Step(_name(module, signature), attrs.evolve(signature, shapes=shapes), origin.requests, assumptions)


def _batch_sizes(module: Module, signature: Signature) -> Iterator[int]:
    """The leading dimensions that the step fixes and the model leaves open."""
    for key, value in signature.inputs.items():
        given, declared = signature.shapes.get(key, Shape()).dims, steps.declared_shape(module, value).dims
        if given and given[0] is not None and not (declared and declared[0] is not None):
            yield given[0]


def _name(module: Module, step: Signature) -> str | None:
    for name, signature in steps.public_signatures(module.graph).items():
        is_alike = (signature.outputs, signature.targets) == (step.outputs, step.targets)
        if is_alike and step.inputs.items() <= signature.inputs.items():
            return name
    return None
