"""Write the devices of a flat graph back into the bodies that its nodes came from."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from passman import ir
from passman.clusters.virtual.flattening import Copy, Flat
from passman.ir import index
from passman.ir.index import Ids

UNWRITTEN = -1


class Written(NamedTuple):
    module: ir.Module
    names: Mapping[Copy, str | None]  # of the body that each copy in the step has become


def write(module: ir.Module, flat: Flat, device: Ids, devices: Sequence[ir.DeviceName]) -> Written:
    """Calls of one function that need different devices get a function each. The first keeps the original's name."""
    variants: dict[Hashable, int] = {}
    variant: dict[Copy, int] = {}
    copies = [copy for copy in flat.copies if copy.is_in_step]
    own: dict[Copy, Ids] = {}
    padded = np.append(device, np.int32(UNWRITTEN))  # a parameter's id is -1
    for copy in reversed(copies):
        own[copy] = padded[copy.ids]
        key = copy.body.name, own[copy].tobytes(), *(variant.get(callee) for callee in copy.callees.values())
        variant[copy] = variants.setdefault(key, len(variants))

    first: dict[int, Copy] = {}
    for copy in copies:
        first.setdefault(variant[copy], copy)
    name_of = dict(zip(first, _names(module, list(first.values())), strict=True))
    names = {copy: name_of[variant[copy]] for copy in copies}

    graphs = {copy: _pinned(module.body(copy.body.name).graph, own[copy], devices) for copy in first.values()}
    graphs = {copy: _retargeted(graph, copy, names) for copy, graph in graphs.items()}
    kept = {copy.body.name: graph for copy, graph in graphs.items() if names[copy] == copy.body.name}
    clones = (_clone(copy, names[copy], graph) for copy, graph in graphs.items() if names[copy] != copy.body.name)
    return Written(module.with_graphs(kept).with_functions(clones), names)


def _names(module: ir.Module, copies: list[Copy]) -> list[str | None]:
    numbers: dict[str | None, itertools.count[int]] = {}
    names: list[str | None] = []
    for original in (copy.body.name for copy in copies):
        if original in numbers:
            names.append(next(name for n in numbers[original] if not module.op(name := f"{original}_placed_{n}")))
        else:
            numbers[original] = itertools.count(1)
            names.append(original)
    return names


def _pinned(graph: ir.Graph, device: Ids, devices: Sequence[ir.DeviceName]) -> ir.Graph:
    """A pin that is full stays as it is spelt. So does one that gives way to its variable's."""
    pins = index.devices(graph)
    narrows = np.array([[name.satisfies(pin) and name != pin for name in devices] for pin in pins.values], np.bool_)
    is_written = (device != UNWRITTEN) & narrows.reshape(-1, len(devices))[pins.ids, device]
    if not is_written.any():
        return graph
    ids = np.where(is_written, len(pins.values) + device, pins.ids).astype(np.int32)
    return index.relabel(graph, device=index.Column([*pins.values, *devices], ids))


def _retargeted(graph: ir.Graph, copy: Copy, names: Mapping[Copy, str | None]) -> ir.Graph:
    renamed = {
        n: name for n, callee in copy.callees.items() if (name := names.get(callee)) and name != callee.body.name
    }
    nodes = list(graph.nodes)
    for n, name in renamed.items():
        nodes[n] = attrs.evolve(nodes[n], attrs=nodes[n].attrs | {"f": ir.FuncRef(name, nodes[n].attrs["f"].attrs)})
    return graph.with_same_edges(nodes=tuple(nodes)) if renamed else graph


def _clone(copy: Copy, name: str | None, graph: ir.Graph) -> ir.Function:
    function = copy.body.function
    assert function and name
    return attrs.evolve(function, definition=attrs.evolve(function.definition, name=name), graph=graph)
