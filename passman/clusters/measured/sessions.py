"""A program in a TensorFlow session. Only the worker imports this."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from passman.clusters.base import Device, Settings
from passman.clusters.measured.inputs import Array
from passman.clusters.measured.programs import Program
from passman.ir import Container, DeviceName
from passman.ir.ops import VARIABLES

v1 = tf.compat.v1


class _Variable(NamedTuple):
    is_set: Any
    value: Any
    new_value: Any
    assign: Any


class Session:
    def __init__(self, program: Program, target: str, settings: Settings) -> None:
        self._feeds, self._fetches = dict(program.feeds), (dict(program.outputs), list(program.targets))
        self._session = _open(target, settings)
        # A full trace also starts the GPU profiler, but servers send no timeline for anything less.
        self._trace_level = v1.RunOptions.FULL_TRACE if target else v1.RunOptions.SOFTWARE_TRACE
        try:
            with self._session.graph.as_default():
                self._load(program)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._session.close()

    def step(self) -> tuple[float, dict[str, Any]]:
        """How long a step took, and its outputs."""
        start = time.perf_counter()
        outputs, _ = self._session.run(self._fetches, self._feeds)
        return time.perf_counter() - start, outputs

    def traced_step(self) -> Any:
        """TensorFlow's `StepStats` for one step."""
        metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level=self._trace_level)
        self._session.run(self._fetches, self._feeds, options, metadata)
        return metadata.step_stats

    def read_variables(self) -> dict[str, Array]:
        values = self._run({name: variable.value for name, variable in self._variables.items()})
        return {name: as_array(value) for name, value in values.items()}

    def write_variables(self, values: Mapping[str, Array]) -> None:
        # TensorFlow may adopt a fed array as the variable's memory.
        chosen = [(self._variables[name], value.copy()) for name, value in values.items() if name in self._variables]
        chosen = [(v, value) for v, value in chosen if v.new_value.shape.is_compatible_with(value.shape)]
        self._run([v.assign for v, _ in chosen], {v.new_value: value for v, value in chosen})

    def _run(self, fetches: Any, feeds: Any = None) -> Any:
        return self._session.run(fetches, feeds) if fetches else fetches

    def _load(self, program: Program) -> None:
        if program.container is Container.SAVED_MODEL:
            loader = SavedModelLoader(str(program.folder))  # the source's variables and assets, under another graph
            loader.saved_model.ParseFromString(program.data)
            loader.load(self._session, program.tags)
        elif program.container is Container.META_GRAPH:
            v1.train.import_meta_graph(v1.MetaGraphDef.FromString(program.data))
        else:
            tf.import_graph_def(v1.GraphDef.FromString(program.data), name="")
        for group in program.initializers:
            self._session.run([self._session.graph.get_operation_by_name(name) for name in group])

    @functools.cached_property
    def _variables(self) -> dict[str, _Variable]:
        """The variables that loading gave a value, by the name under which the session holds them."""
        with self._session.graph.as_default() as graph:
            ops = [op for op in graph.get_operations() if op.type in VARIABLES and op.get_attr("dtype") != tf.variant]
            with graph.name_scope("passman"):
                found = {op.get_attr("shared_name").decode(errors="replace") or op.name: _access(op) for op in ops}
        is_set = self._run({name: variable.is_set for name, variable in found.items()})
        return {name: variable for name, variable in found.items() if is_set[name]}


def as_array(value: Any) -> Array:
    """A copy of a fetched value. A string scalar is fetched as `bytes`."""
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def list_devices(target: str, settings: Settings) -> list[Device]:
    with _open(target, settings) as session:
        found = session.list_devices()
    # TensorFlow reports a nominal 256 MB for every CPU.
    devices = [
        Device(DeviceName.parse(d.name), memory_bytes=None if d.device_type == "CPU" else d.memory_limit_bytes or None)
        for d in found
        if not d.device_type.startswith("XLA_")
    ]
    return sorted(devices, key=lambda device: str(device.name))


def cause_of(error: BaseException) -> str:
    """What went wrong, without the stack traces and device tables that TensorFlow adds."""
    while isinstance(error, tf.errors.OpError) and isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    text = error.message if isinstance(error, tf.errors.OpError) else str(error) or type(error).__name__
    text = re.sub(r"\{\{function_node [^}]*\}\}|^From /job:\S+\n|^[0-9]+ root error\(s\) found\.", "", text).strip()
    cause = re.sub(r"\{\{node ([^}]*)\}\}", r"'\1'", re.split(r"\n\s*\[\[|\n\n| in binary running on ", text)[0])
    node = re.search(r"\[\[\{\{node ([^}]*)\}\}", text)
    return f"node {node[1]!r}: {cause}" if node and node[1] not in cause.split("'") else cause


def _open(target: str, settings: Settings) -> Any:
    config = v1.ConfigProto(
        allow_soft_placement=settings.soft_placement, inter_op_parallelism_threads=settings.threads or 0
    )
    if settings.disable_optimizer:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    if target:
        config.isolate_session_state = True  # else variables are shared by name with every session on those servers
        config.operation_timeout_in_ms = int(1e3 * min(settings.timeout_seconds + 1, 1e6))  # servers outlive the worker
    return v1.Session(target, tf.Graph(), config)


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
