"""The chain of constraints behind one node's device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from passman import ir
from passman.placement import conflicts
from passman.placement.assignment import CallSite, Solution
from passman.placement.chains import list_devices
from passman.placement.groups import Clash, Link
from passman.placement.limits import Limits, candidates
from passman.placement.steps import Fact, Step
from passman.placement.traits import Role

HEURISTICS = {
    Role.GENERATOR: ("generator", "has no inputs, so it joins its users, such as {!r}"),
    Role.METADATA: ("metadata", "reads only a shape, so it stays with {!r}"),
    Role.IDENTITY: ("identity", "only passes a value on, so it stays with {!r}"),
}


class Explainer:
    """Searches are kept for each group, so that explaining every node takes little longer than explaining one."""

    def __init__(self, solution: Solution, site: CallSite) -> None:
        self._solution, self._site = solution, site
        self._chains, self._groups, self._target = solution.chains, solution.groups, solution.groups.target
        self._searches: dict[object, tuple[dict[int, Fact], dict[int, Link | None]]] = {}
        self._search_from = functools.cache(lambda settler: solution.chains.search([settler]))
        self._ignored: dict[int, list[Clash]] = {}
        for clash in self._groups.ignored:
            for n in clash.link[:2]:
                self._ignored.setdefault(n, []).append(clash)

    def explain(self, n: int) -> tuple[Step, ...]:
        root = int(self._solution.group[n])
        limits, device = self._groups.limits_of(root), self._target.devices[self._solution.device[n]]
        steps = [fact.steps[-1] for fact in self._chains.facts(n) if fact.steps[0].kind == "pin"]
        steps += self._pins(n, limits)
        if not (limits.requested.type and device.satisfies(limits.requested)):
            steps += self._nearest(n, "types", lambda fact: self._favours(fact.limits, limits))
        for clash in self._ignored.get(n, ()):
            cause = conflicts.of_clash(self._chains, clash).cause
            steps.append(self._chains.step("ignored-tie", n, f"had a tie that soft placement gave up: {cause}"))
        if not device.satisfies(limits.requested):
            steps.append(self._relaxation(n, limits))
        return tuple(dict.fromkeys([*steps, *self._choice(n, root, limits, device)]))

    def _pins(self, n: int, limits: Limits) -> Iterator[Step]:
        """The pins that make up the group's name and, if this node's own was lost, one that it clashed with."""
        pin, explained = self._groups.graph.nodes[n].device, ir.DeviceName()
        if limits.requested.satisfies(pin):
            explained = pin
        else:
            yield from self._nearest(n, pin, lambda fact: not fact.limits.requested.is_compatible(pin))
        if explained != limits.requested:

            def adds(fact: Fact) -> bool:
                name = fact.limits.requested
                return limits.requested.satisfies(name) and not explained.satisfies(name)

            yield from self._nearest(n, ("adds", explained), adds)

    def _favours(self, ours: Limits, group: Limits) -> bool:
        """Whether these limits, by themselves, account for the group's best type of device."""
        return ours.types != self._target.types and ours.types[0][0] == group.types[0][0]

    def _nearest(self, n: int, key: object, is_wanted: Callable[[Fact], bool]) -> tuple[Step, ...]:
        key = int(self._solution.group[n]), key
        if key not in self._searches:
            members = self._chains.search([n])
            held = {m: fact for m in members for fact in self._chains.facts(m) if is_wanted(fact)}
            self._searches[key] = held, self._chains.search(sorted(held))
        held, reached = self._searches[key]
        if not held:
            return ()
        ties, holder = self._chains.back(reached, n)
        return *ties, *held[holder].steps

    def _relaxation(self, n: int, limits: Limits) -> Step:
        if self._target.matching(limits.requested, self._target.types):
            cause = f"no device that matches {limits.requested} can run it"
        else:
            cause = f"the cluster has only {list_devices(self._target)}"
        if candidates(limits, self._target):
            return self._chains.step("soft", n, f"is moved by soft placement, because {cause}")
        return self._chains.step("unmet", n, f"would be refused by TensorFlow, because {cause}")

    def _choice(self, n: int, root: int, limits: Limits, device: ir.DeviceName) -> Iterator[Step]:
        settler, followed = int(self._solution.settler[root]), int(self._solution.followed[root])
        options = candidates(limits, self._target, self._site.default)
        if len(options) <= 1:
            yield self._chains.step("choice", n, f"goes to {device}" + (", its only candidate" if options else ""))
        elif followed >= 0:
            kind, text = HEURISTICS[self._groups.traits.values[self._groups.traits.ids[settler]].role]
            yield from self._chains.back(self._search_from(settler), n)[0]
            yield self._chains.step(kind, settler, text.format(self._groups.layout.name(followed)))
            yield self._chains.step("choice", n, f"goes to {device}")
        else:
            why = "its caller's device" if device == self._site.default else f"the first of {len(options)} candidates"
            yield self._chains.step("choice", n, f"goes to {device}, {why}")
