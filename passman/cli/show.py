"""`passman show`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import click

from passman import ir
from passman.cli.target import Target, takes_model
from passman.ir.errors import suggest
from passman.ir.formats.containers import origin_of, tags_of
from passman.ir.steps import public_signatures
from passman.ir.text.printer import lines
from passman.ir.text.words import spell_name
from passman.wording import size, some

_MOST_LISTED = 8


@click.command()
@takes_model
@click.option("--function", "-f", metavar="NAME", help="Print only this function.")
@click.option("--full", is_flag=True, help="Print large constants too, so that the text parses back.")
@click.option("--summary", is_flag=True, help="Print only the overview.")
def show(target: Target, function: str | None, full: bool, summary: bool) -> None:
    """Print an overview of MODEL, then its graphs as text."""
    if summary and (function is not None or full):
        raise ir.UsageError("--summary prints no graph, so it goes with neither --function nor --full")
    with target.module(to_run=False) as module:
        if function is not None and function not in module.functions:
            raise ir.UsageError(f"{target.path} has no function {function!r}{suggest(function, module.functions)}")
        if function is None:  # as comments, so that the whole output parses
            _print(line if summary else f"# {line}" for line in _overview(module))
        if not summary:
            _print(lines(module, elide=not full, function=function))


def _overview(module: ir.Module) -> Iterator[str]:
    form = origin_of(module).form
    is_bare = form.container is ir.Container.GRAPH_DEF
    tags = "" if is_bare else f", tagged {', '.join(map(spell_name, tags_of(module)))}"
    nodes = [node for body in module.bodies() for node in body]
    weights = sum(map(_constant_bytes, nodes))
    yield f"{'passman IR' if form.is_ir else form.container.value}{tags}"
    yield f"nodes: {len(nodes):,}; functions: {len(module.functions):,}; constants: {size(weights)}"
    counts = Counter(node.op for node in nodes if node.op != "_Arg")
    yield "ops: " + some([f"{spell_name(op)} {count:,}" for op, count in counts.most_common()], _MOST_LISTED)
    if unknown := [spell_name(op) for op in sorted(counts) if module.op(op) is None]:
        yield f"unknown ops: {some(unknown, _MOST_LISTED)}"
    signatures = {f"signature {spell_name(name)}": s for name, s in public_signatures(module.graph).items()}
    for title, signature in (signatures or {"no signature; the likely step is": ir.step(module)}).items():
        yield title
        yield from _interface(module.body(), signature)


def _interface(body: ir.Body, signature: ir.Signature) -> Iterator[str]:
    for word, values in [("in ", signature.inputs), ("out", signature.outputs)]:
        for key, value in list(values.items())[:_MOST_LISTED]:
            found = body.type(value)
            declared = signature.shapes.get(key, ir.Shape()) if values is signature.inputs else ir.Shape()
            name = spell_name(value.node if key == f"{value.node}:0" else key)
            yield f"  {word} {name}: {ir.TensorType(found.dtype, declared.refine(found.shape))}"
        if len(values) > _MOST_LISTED:
            yield f"  {word} and {len(values) - _MOST_LISTED:,} more"
    if signature.targets:
        yield f"  run {some(list(map(spell_name, signature.targets)), _MOST_LISTED)}"


def _constant_bytes(node: ir.Node) -> int:
    value = node.attrs.get("value")
    if not isinstance(value, ir.Tensor):
        return 0
    return sum(map(len, value.data)) if isinstance(value.data, tuple) else value.type.nbytes or 0


def _print(text: Iterable[str]) -> None:
    """The text form is UTF-8 whatever the locale. A reader such as `head` that has seen enough is no failure."""
    try:
        for line in text:
            sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(0)
