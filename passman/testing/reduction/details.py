"""Steps that keep the nodes, but leave less to read."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from passman.evaluation import Array
from passman.ir import Attrs, Node, Shape, Tensor
from passman.ir.graph import NO_DEVICE
from passman.ir.text.tensors import MOST_INLINE
from passman.testing.reduction.specimen import SERVING, Specimen, signature_of

_SMALL_SIZES = (1, 2, 4)


def decorations(specimen: Specimen) -> Iterator[Specimen]:
    """Devices, control edges, and attributes that the op does not need."""
    for body in specimen.module.bodies():
        yield specimen.with_body(body, (attrs.evolve(n, attrs=_plain(n), device=NO_DEVICE) for n in body))
        for node in body:
            for plainer in _plainer(node):
                yield specimen.with_node(body, plainer)


def roots(specimen: Specimen) -> Iterator[Specimen]:
    """Outputs, targets and exported names."""
    for body in specimen.module.bodies():
        old = signature_of(body.graph)
        bare = attrs.evolve(body.graph, exports={})
        body = specimen.module.with_graphs({body.name: bare}).body(body.name)
        yield specimen.with_body(body, body)
        for name in old.targets if body.name or len(old.roots) > 1 else ():
            yield specimen.with_body(body, body, attrs.evolve(old, targets=tuple(t for t in old.targets if t != name)))
        for key in old.outputs if not body.name and len(old.roots) > 1 else ():
            outputs = {other: value for other, value in old.outputs.items() if other != key}
            yield specimen.with_body(body, body, attrs.evolve(old, outputs=outputs))


def sizes(specimen: Specimen) -> Iterator[Specimen]:
    """Cut down every dimension of one size at once, so that shapes that agreed still do."""
    arrays = [_array_of(node) for body in specimen.module.bodies() for node in body]
    shapes = [array.shape if isinstance(array, Tensor) else array.dims or () for array in arrays if array]
    for old in sorted({size for shape in shapes for size in shape if size}, reverse=True):
        yield from (_resized(specimen, old, new) for new in _SMALL_SIZES if new < old)


def weights(specimen: Specimen) -> Iterator[Specimen]:
    """Fill a constant that is too large to read with ones."""
    for body in specimen.module.bodies():
        for node in body:
            tensor = _array_of(node)
            if (
                isinstance(tensor, Tensor)
                and tensor.dtype.is_float
                and tensor.dtype.numpy
                and tensor.size > MOST_INLINE
            ):
                ones = attrs.evolve(Tensor.of(1, tensor.dtype), shape=tensor.shape)
                filled = attrs.evolve(node, attrs=node.attrs | {"value": ones})
                yield specimen.with_node(body, filled)


def _plain(node: Node) -> Attrs:
    return node.attrs.without(*(name for name in node.attrs if name.startswith("_")))


def _plainer(node: Node) -> Iterator[Node]:
    if node.device:
        yield attrs.evolve(node, device=NO_DEVICE)
    for name in node.controls:
        yield attrs.evolve(node, controls=tuple(other for other in node.controls if other != name))
    for name in node.attrs:
        if name.startswith("_"):
            yield attrs.evolve(node, attrs=node.attrs.without(name))


def _array_of(node: Node) -> Tensor | Shape | None:
    found = node.attrs.get("value" if node.op == "Const" else "shape")
    return found if isinstance(found, Shape) or (isinstance(found, Tensor) and found.dtype.numpy is not None) else None


def _resized(specimen: Specimen, old: int, new: int) -> Specimen:
    def cut(array: Array) -> Array:
        array = np.asarray(array)
        return array[tuple(slice(new if size == old else size) for size in array.shape)] if array.ndim else array

    def shape(before: Shape) -> Shape:
        return Shape(before.dims and (new if size == old else size for size in before.dims))

    graphs = {
        body.name: attrs.evolve(body.graph, nodes=tuple(_resized_node(node, cut, shape) for node in body))
        for body in specimen.module.bodies()
    }
    step = signature_of(specimen.module.graph)
    step = attrs.evolve(step, shapes={key: shape(before) for key, before in step.shapes.items()})
    graphs[None] = attrs.evolve(graphs[None], signatures={SERVING: step})
    given = specimen.inputs.feeds, specimen.inputs.variables
    feeds, variables = ({name: cut(array) for name, array in arrays.items()} for arrays in given)
    return specimen.with_module(specimen.module.with_graphs(graphs), feeds, variables=variables)


def _resized_node(node: Node, cut: Callable[[Array], Array], shape: Callable[[Shape], Shape]) -> Node:
    values, array = node.attrs, _array_of(node)
    if isinstance(array, Shape):
        values |= {"shape": shape(array)}
    elif array and shape(Shape(array.shape)) != Shape(array.shape):
        values |= {"value": Tensor.of(cut(array.numpy()), array.dtype)}
    for name in values.keys() & {"_output_shapes", "output_shapes"}:
        values |= {name: tuple(map(shape, values[name]))}
    return attrs.evolve(node, attrs=values)
