"""The typed graph, its analyses and its file formats."""

from passman.ir import calls, directives, index, traits, versions
from passman.ir.attributes import AttrRef, Attrs, FuncRef, Opaque
from passman.ir.caching import analysis
from passman.ir.convert import to_networkx
from passman.ir.device import DeviceName
from passman.ir.editor import Editor
from passman.ir.errors import ModelError, PassmanError, UsageError
from passman.ir.formats.containers import Container, from_bytes, to_bytes
from passman.ir.formats.reading import read, read_ops
from passman.ir.formats.writing import write
from passman.ir.graph import Graph, Node, Signature, Value
from passman.ir.module import Body, Function, Module
from passman.ir.ops import ArgDef, AttrDef, OpDef, Port, Ports
from passman.ir.steps import step, with_step
from passman.ir.tensor import Tensor
from passman.ir.text import parse, to_text
from passman.ir.types import DType, Shape, TensorType
from passman.ir.verifier import verify
from passman.ir.workload import Step, Workload, focused, with_workload

__all__ = [
    "ArgDef",
    "AttrDef",
    "AttrRef",
    "Attrs",
    "Body",
    "Container",
    "DType",
    "DeviceName",
    "Editor",
    "FuncRef",
    "Function",
    "Graph",
    "ModelError",
    "Module",
    "Node",
    "OpDef",
    "Opaque",
    "PassmanError",
    "Port",
    "Ports",
    "Shape",
    "Signature",
    "Step",
    "Tensor",
    "TensorType",
    "UsageError",
    "Value",
    "Workload",
    "analysis",
    "calls",
    "directives",
    "focused",
    "from_bytes",
    "index",
    "parse",
    "read",
    "read_ops",
    "step",
    "to_bytes",
    "to_networkx",
    "to_text",
    "traits",
    "verify",
    "versions",
    "with_step",
    "with_workload",
    "write",
]
