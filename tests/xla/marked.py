"""Run the XLA passes on a few lines of text, and sum up what they did."""

from support import run

from passman import ir
from passman.passes.mark_for_compilation import MarkForCompilation
from passman.passes.xla import xla_clusters

INPUTS = {
    "x": "Placeholder() {dtype=float32, shape=[2]}",
    "p": "Placeholder() {dtype=bool, shape=[]}",
    "n": "Placeholder() {dtype=int32, shape=[1]}",
    "v": 'VarHandleOp() {dtype=float32, shape=[2], shared_name="v"}',
    "w": 'VarHandleOp() {dtype=float32, shape=[2], shared_name="w"}',
}


def parse(text):
    """A semicolon ends a line, and the usual inputs need no definition."""
    lines = [f"{name} = {node}" for name, node in INPUTS.items()]
    return ir.parse("\n".join([*lines, text.replace(";", "\n")]))


def mark(text, *devices, **options):
    return run(MarkForCompilation(**{"min_size": 2, **options}), parse(text), *(devices or ["CPU:0"]))


def clusters(result, function=None):
    """As in `a b | c d`."""
    found = xla_clusters(result.module.body(function).graph).values()
    return " | ".join(" ".join(node.name for node in members) for members in found)


def remarks(result, function=None):
    return {remark.node: remark for remark in result.remarks() if remark.function == function}


def code(result, node, function=None):
    remark = remarks(result, function)[node]
    assert "{" not in remark.message + remark.advice
    return remark.reason.code
