"""Put constraints into words, and find the shortest chains of ties between them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from passman import ir
from passman.ir import facts
from passman.placement.groups import Groups, Link
from passman.placement.limits import Limits, Target
from passman.placement.steps import Fact, Step
from passman.placement.traits import Tie

_TIES = {
    Tie.RESOURCE: "{user!r} uses the resource of {source!r}, so they share a device",
    Tie.REFERENCE: "{user!r} takes a reference to {source!r}, so they share a device",
    Tie.DATASET: "{user!r} reads the dataset {source!r}, so they share a device",
    Tie.CLASS: "_class ties {user!r} to {source!r}",
    Tie.CALL: "the function that {user!r} calls keeps these values on one device",
}


class Chains:
    """A searchable view of the links of finished `Groups`."""

    def __init__(self, groups: Groups) -> None:
        self.groups = groups
        self._around: dict[int, list[tuple[int, int]]] = {}
        for number, (source, user, _) in enumerate(groups.links):
            self._around.setdefault(source, []).append((user, number))
            self._around.setdefault(user, []).append((source, number))
        self._facts: dict[int, tuple[Fact, ...]] = {}

    def search(self, starts: Iterable[int], links_made: int | None = None) -> dict[int, Link | None]:
        """The nodes tied to `starts`, nearest first, each with the link by which it was reached."""
        reached: dict[int, Link | None] = dict.fromkeys(starts)
        queue = list(reached)
        for n in queue:
            for neighbour, number in self._around.get(n, ()):
                if neighbour not in reached and (links_made is None or number < links_made):
                    reached[neighbour] = self.groups.links[number]
                    queue.append(neighbour)
        return reached

    def back(self, reached: dict[int, Link | None], n: int) -> tuple[tuple[Step, ...], int]:
        """The ties from `n` back to the start of a search, and that start."""
        steps = []
        while link := reached[n]:
            step = self.tie(link)
            if step.node != step.other or link.tie is Tie.CALL:  # else it only ties a node to its stand-in
                steps.append(step)
            n = link.source if n == link.user else link.user
        return tuple(steps), n

    def nearest_facts(self, start: int, links_made: int | None = None) -> list[Fact]:
        """Each distinct constraint on the group of `start`, with the shortest chain from there to it."""
        reached, found = self.search([start], links_made), dict[Limits, Fact]()
        for n in reached:
            for limits, steps in self.facts(n):
                if limits not in found:
                    found[limits] = Fact(limits, (*reversed(self.back(reached, n)[0]), *steps))
        return list(found.values())

    def facts(self, n: int) -> tuple[Fact, ...]:
        """The constraints that node `n` brings to its group. Each limits the name or the type, never both."""
        if n not in self._facts:
            demanded = (fact for demand in self.groups.demands.get(n, ()) for fact in demand.facts)
            self._facts[n] = (*self._own_facts(n), *demanded)
        return self._facts[n]

    def tie(self, link: Link) -> Step:
        source, user = map(self.groups.layout.name, link[:2])
        text = _TIES[link.tie].format(source=source, user=user)
        if link.tie is Tie.CLASS:
            text = self._class_text(source, user)
        return Step(link.tie.name.lower(), user, self.groups.body.name, text, source)

    def step(self, kind: str, n: int, predicate: str) -> Step:
        name = self.groups.layout.name(n)
        return Step(kind, name, self.groups.body.name, f"{name!r} {predicate}")

    def op(self, n: int) -> str:
        """An op with the attributes that choose its kernel."""
        node = self.groups.graph.nodes[n]
        literals = {"_kernel", *(name for kernel in facts.kernels(node.op) for name in kernel.literals)}
        shown = [
            f"{key}={value!r}" if key in literals else f"{key}={value}"
            for key, value in sorted(node.attrs.items())
            if key in literals or isinstance(value, ir.DType)
        ]
        return f"{node.op}{{{', '.join(shown)}}}" if shown else node.op

    def _class_text(self, source: str, user: str) -> str:
        of_source, of_user = (self.groups.graph[name].colocated_with for name in (source, user))
        if user in of_source:
            source, user = user, source
        elif source not in of_user and (shared := [name for name in of_user if name in of_source]):
            return f"_class ties both {user!r} and {source!r} to {shared[0]!r}"
        return _TIES[Tie.CLASS].format(source=source, user=user)

    def _own_facts(self, n: int) -> Iterator[Fact]:
        groups = self.groups
        own, anywhere = groups.own.values[groups.own.ids[n]], groups.target.types
        kind = groups.traits.values[groups.traits.ids[n]]
        names = Limits(anywhere, own.requested, own.resource, own.assigned)
        if own.assigned:
            yield Fact(names, (self.step("argument", n, f"is a resource that the caller keeps on {own.assigned}"),))
        elif own.requested:
            yield Fact(names, (self.step("pin", n, f"is pinned to {groups.graph.nodes[n].device.spelling}"),))
        if own.types == anywhere:
            return
        if not (kind.is_known and kind.has_kernel):
            text = f"is {self.op(n)}, for which no kernel is known, so it stays on the CPU unless pinned"
        elif len(own.types) < len(anywhere):
            text = f"is {self.op(n)}, which has a kernel only for {' and '.join(dict(own.types))}"
        else:
            text = f"is {self.op(n)}, whose {own.types[0][0]} kernel has priority"
        yield Fact(Limits(own.types), (self.step("kernel", n, text),))


@functools.lru_cache(maxsize=16)
def list_devices(target: Target) -> str:
    """The cluster's devices, briefly."""
    is_one_task = len({device.address_space for device in target.devices}) == 1
    names = [f"{device.type}:{device.id}" if is_one_task else str(device) for device in target.devices]
    listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
    return f"{listed} in {target.devices[0].address_space}" if is_one_task else listed
