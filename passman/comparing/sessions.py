"""A program in a TensorFlow session. Importing this imports TensorFlow."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from passman.comparing.inputs import Array, made_up_variable
from passman.comparing.outcomes import Outcome
from passman.comparing.programs import Program, SessionOptions
from passman.ir import Container
from passman.ir.traits.families import VARIABLES

v1 = tf.compat.v1
_MOST_FIRST_STEPS = 1000
_LARGEST_MADE_UP_VARIABLE = 1 << 28  # elements


class _Variable(NamedTuple):
    is_set: Any
    value: Any
    new_value: Any
    assign: Any


class Session:
    """It is loaded once. Each `outcome` starts from the same variables, whatever ran before."""

    def __init__(
        self, program: Program, options: SessionOptions | None = None, announce: Callable[[str], object] = str
    ) -> None:
        """`announce` is told the program's key whenever it is about to run."""
        self.program, self._options, self._announce = program, options or SessionOptions(), announce
        self.runs = 0  # since it was loaded or reset
        self.first_steps: list[float] = []  # their times
        self._graph, self._fetches = tf.Graph(), (dict(program.outputs), list(program.targets))
        self._start: dict[str, Array] | None = None
        self._is_dirty = False  # whether the variables may have left `start`
        announce(program.key)
        with self._graph.as_default():
            self._restore = self._import()
        self._open()
        if program.writes_variables:
            self._start = self.read_variables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def unoptimised(self) -> Session:
        """The same program, loaded again with Grappler off."""
        return Session(self.program, attrs.evolve(self._options, optimizers=()), self._announce)

    def reset(self) -> None:
        """Start tables, queues and seeded generators afresh, which takes a new session."""
        self._announce(self.program.key)
        self.close()
        self._open()
        self.runs, self._is_dirty = 0, self._start is not None

    def step(self, arrays: Mapping[str, Array] | None = None, seconds: float = 0.0) -> tuple[float, dict[str, Any]]:
        """How long a step took, and its outputs. It is cancelled after `seconds`, if that is given."""
        run = self._prepare(arrays, seconds)
        self._announce(self.program.key)
        self.runs += 1
        self._is_dirty |= self.program.writes_variables
        began = time.perf_counter()
        outputs = run()
        took = time.perf_counter() - began
        if len(self.first_steps) < _MOST_FIRST_STEPS:
            self.first_steps.append(took)
        return took, outputs

    def traced_step(self) -> Any:
        """TensorFlow's `StepStats` for one step."""
        # A full trace also starts the GPU profiler, but servers send no timeline for anything less.
        level = v1.RunOptions.FULL_TRACE if self._options.target else v1.RunOptions.SOFTWARE_TRACE
        metadata = v1.RunMetadata()
        self._announce(self.program.key)
        self._session.run(self._fetches, self._feeds(None), v1.RunOptions(trace_level=level), metadata)
        return metadata.step_stats

    def outcome(
        self, arrays: Mapping[str, Array], variables: Mapping[str, Array] | None = None, seconds: float = 0.0
    ) -> Outcome:
        """What a step does, from `start` or else from these `variables`. An error is an outcome like any other."""
        start = self.start if self._is_dirty or variables else self._start or {}
        if self._is_dirty or variables:
            self._write(start := {**start, **(variables or {})})
            self._is_dirty = bool(variables)
        try:
            took, fetched = self.step(arrays, seconds or self._options.timeout_seconds + 1)
        except (tf.errors.OpError, ValueError, TypeError) as error:  # Python refuses a feed of the wrong shape or type
            return Outcome(error=type(error).__name__, cause=cause_of(error))
        after = self.read_variables() if self.program.writes_variables else {}
        changed = {name: array for name, array in after.items() if not _is_same(array, start.get(name))}
        return Outcome({key: as_array(value) for key, value in fetched.items()}, changed, start, seconds=took)

    @property
    def start(self) -> Mapping[str, Array]:
        """The variables that have a value before a step, by the name under which the session holds them."""
        if self._start is None:
            self._start = self.read_variables()
        return self._start

    def start_from(self, values: Mapping[str, Array]) -> None:
        """Replace some of `start`. A value is ignored unless there is a variable that can take it."""
        fitting = {name: value for name, value in values.items() if self._fits(name, value)}
        if fitting:
            self._start, self._is_dirty = {**self.start, **fitting}, False
            self._write(self._start)

    def made_up_start(self) -> dict[str, Array]:
        """Values for the variables that loading left without any."""
        unset = {name: v.new_value for name, v in self._variables.items() if name not in self.start}
        return {
            name: made_up_variable(name, np.dtype(like.dtype.as_numpy_dtype), tuple(like.shape))
            for name, like in unset.items()
            if like.shape.is_fully_defined() and like.shape.num_elements() <= _LARGEST_MADE_UP_VARIABLE
        }

    def random_start(self) -> dict[str, Array]:
        """The part of `start` that comes out differently when the initializers run again."""
        if self.program.is_restored or not self.start or not self.program.initializers:
            return {}
        start = self.start
        self.reset()
        return {
            name: start[name] for name, again in self.read_variables().items() if not _is_same(again, start.get(name))
        }

    def read_variables(self) -> dict[str, Array]:
        is_set = self._run({name: variable.is_set for name, variable in self._variables.items()})
        values = self._run({name: variable.value for name, variable in self._variables.items() if is_set[name]})
        return {name: as_array(value) for name, value in values.items()}

    def _prepare(self, arrays: Mapping[str, Array] | None, seconds: float) -> Callable[[], dict[str, Any]]:
        """All of a step that is not timed."""
        options = v1.RunOptions(timeout_in_ms=int(1e3 * min(seconds, 1e6))) if seconds else None
        feeds = self._feeds(arrays)
        return lambda: self._session.run(self._fetches, feeds, options)[0]

    def _fits(self, name: str, value: Array) -> bool:
        like = self._variables[name].new_value if name in self._variables else None
        return (
            like is not None and like.shape.is_compatible_with(value.shape) and like.dtype.as_numpy_dtype == value.dtype
        )

    def _write(self, values: Mapping[str, Array]) -> None:
        # TensorFlow may adopt a fed array as the variable's memory.
        feeds = {self._variables[name].new_value: value.copy() for name, value in values.items()}
        self._run([self._variables[name].assign for name in values], feeds)

    def _feeds(self, arrays: Mapping[str, Array] | None) -> dict[str, Array]:
        given = {**self.program.arrays, **(arrays or {})}
        return {tensor: given[key] for key, tensor in self.program.inputs.items()}

    def _run(self, fetches: Any, feeds: Any = None) -> Any:
        return self._session.run(fetches, feeds) if fetches else fetches

    def _import(self) -> Callable[[Any], object]:
        """Build the graph, and give the function that restores a session's variables from the model's files."""
        program = self.program
        if program.container is Container.SAVED_MODEL:
            loader = SavedModelLoader(str(program.folder))  # the source's variables and assets, under another graph
            loader.saved_model.ParseFromString(program.data)
            saver, _ = loader.load_graph(self._graph, program.tags)
            return lambda s: (loader.restore_variables(s, saver), loader.run_init_ops(s, program.tags))
        if program.container is Container.META_GRAPH:
            saver = v1.train.import_meta_graph(v1.MetaGraphDef.FromString(program.data))
            return lambda s: saver and program.checkpoint and saver.restore(s, str(program.checkpoint))
        tf.import_graph_def(v1.GraphDef.FromString(program.data), name="")
        return lambda _: None

    def _open(self) -> None:
        self._session = open_session(self._options, self._graph)
        try:
            with self._graph.as_default():
                for group in self.program.initializers:
                    self._session.run([self._graph.get_operation_by_name(name) for name in group])
                self._restore(self._session)
        except BaseException:
            self.close()
            raise

    @functools.cached_property
    def _variables(self) -> dict[str, _Variable]:
        ops = [op for op in self._graph.get_operations() if op.type in VARIABLES and op.get_attr("dtype") != tf.variant]
        with self._graph.as_default(), self._graph.name_scope("passman"):
            return {op.get_attr("shared_name").decode(errors="replace") or op.name: _access(op) for op in ops}


class LoadedSignature(Session):
    """A signature of a SavedModel on disk, as `tf.saved_model.load` gives it. It must not change state."""

    def _import(self) -> Callable[[Any], object]:
        return lambda _: None

    def _open(self) -> None:
        super()._open()  # on an empty graph, so there are no variables to read or write
        self._model = tf.saved_model.load(str(self.program.folder), self.program.tags)

    def _prepare(self, arrays: Mapping[str, Array] | None, seconds: float) -> Callable[[], dict[str, Any]]:
        call, given = self._model.signatures[self.program.signature], {**self.program.arrays, **(arrays or {})}
        # It wants every input, even one that no output needs.
        tensors = {
            key: tf.constant(given[key]) if key in given else tf.zeros([n or 1 for n in spec.shape or ()], spec.dtype)
            for key, spec in call.structured_input_signature[1].items()
        }
        return lambda: {key: tensor.numpy() for key, tensor in call(**tensors).items()}


def _is_same(array: Array, other: Array | None) -> bool:
    if other is None or array.shape != other.shape:
        return False
    return np.array_equal(array, other) if array.dtype.kind == "O" else array.tobytes() == other.tobytes()


def as_array(value: Any) -> Array:
    """A copy of a fetched value. A string scalar is fetched as `bytes`."""
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def cause_of(error: BaseException) -> str:
    """What went wrong, without the stack traces and device tables that TensorFlow adds."""
    while isinstance(error, tf.errors.OpError) and isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    text = error.message if isinstance(error, tf.errors.OpError) else str(error) or type(error).__name__
    text = re.sub(r"\{\{function_node [^}]*\}\}|^From /job:\S+\n|^[0-9]+ root error\(s\) found\.", "", text).strip()
    cause = re.sub(r"\{\{node ([^}]*)\}\}", r"'\1'", re.split(r"\n\s*\[\[|\n\n| in binary running on ", text)[0])
    node = re.search(r"\[\[\{\{node ([^}]*)\}\}", text)
    return f"node {node[1]!r}: {cause}" if node and node[1] not in cause.split("'") else cause


def open_session(options: SessionOptions, graph: Any = None) -> Any:
    config = v1.ConfigProto(
        allow_soft_placement=options.soft_placement, inter_op_parallelism_threads=options.threads or 0
    )
    if options.optimizers is not None:
        config.graph_options.rewrite_options.disable_meta_optimizer = not options.optimizers
        config.graph_options.rewrite_options.optimizers.extend(options.optimizers)
        config.graph_options.rewrite_options.min_graph_nodes = -1
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    if options.target:
        config.isolate_session_state = True  # else variables are shared by name with every session on those servers
        config.operation_timeout_in_ms = int(1e3 * min(options.timeout_seconds + 1, 1e6))  # servers outlive the worker
    return v1.Session(options.target, graph or tf.Graph(), config)


def _access(op: Any) -> _Variable:
    raw, handle, dtype = tf.raw_ops, op.outputs[0], op.get_attr("dtype")
    new = v1.placeholder(dtype, tf.TensorShape(op.get_attr("shape")) if op.type != "Variable" else None)
    if op.type == "VarHandleOp":
        value = raw.ReadVariableOp(resource=handle, dtype=dtype)
        return _Variable(
            raw.VarIsInitializedOp(resource=handle), value, new, raw.AssignVariableOp(resource=handle, value=new)
        )
    assign = raw.Assign(ref=handle, value=new, validate_shape=False).op
    return _Variable(raw.IsVariableInitialized(ref=handle), handle, new, assign)
