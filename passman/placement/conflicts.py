"""Turn what the placer could not honour into conflicts that name their cause."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from passman.ir import facts
from passman.placement.chains import Chains, list_devices
from passman.placement.groups import Clash
from passman.placement.limits import Limits, attainable, merge
from passman.placement.steps import Conflict, Fact, Step

_PINS = ("pin", "argument")


def of_constraints(chains: Chains) -> Iterator[Conflict]:
    """Nodes with no kernel, and constraints that could not be added."""
    groups = chains.groups
    for n in np.flatnonzero(~groups.traits.map(lambda op: op.has_kernel)).tolist():
        yield _no_kernel(chains, n)
    for clash in groups.clashes:
        yield of_clash(chains, clash)
    for n, demand, links_made in groups.refused:
        yield _between(chains, n, chains.nearest_facts(n, links_made), (), list(demand.facts))


def of_clash(chains: Chains, clash: Clash) -> Conflict:
    ours, theirs = (chains.nearest_facts(n, clash.links_made) for n in clash.link[:2])
    return _between(chains, clash.link.user, ours, (chains.tie(clash.link),), theirs)


def of_group(chains: Chains, root: int) -> Conflict:
    """Why no device meets the merged limits of a group."""
    target, wanted = chains.groups.target, chains.groups.limits_of(root).requested
    holders: dict[Limits, dict[int, Fact]] = {}
    for n in sorted(chains.search([root])):
        for fact in chains.facts(n):
            if wanted.satisfies(fact.limits.requested):  # any other pin has been overridden
                holders.setdefault(fact.limits, {}).setdefault(n, fact)
    for limits, held in holders.items():
        name = limits.requested.address_space if target.soft else limits.requested
        if not target.matching(name, limits.types):
            return _no_device(chains, next(iter(held.values())))
    pairs = [(a, b) for a, b in itertools.combinations(holders, 2) if _exclude_each_other(chains, a, b)]
    if pairs:
        return min((_shortest(chains, holders[a], holders[b]) for a, b in pairs), key=lambda found: len(found.chain))
    return _no_device(chains, _summary(chains, root))


def _shortest(chains: Chains, ours: dict[int, Fact], theirs: dict[int, Fact]) -> Conflict:
    reached = chains.search(ours)
    end = next(n for n in reached if n in theirs)
    ties, start = chains.back(reached, end)
    return _conflict(chains, ours[start], ties[::-1], theirs[end])


def _between(chains: Chains, n: int, ours: list[Fact], ties: tuple[Step, ...], theirs: list[Fact]) -> Conflict:
    pairs = list(itertools.product(ours, theirs))
    # A pin on a mere reader gives way, so blame one only if nothing firmer clashes.
    clashing = [(a, b) for a, b in pairs if not merge(_firm(a.limits), _firm(b.limits), False)[1]]
    clashing = clashing or [(a, b) for a, b in pairs if not merge(a.limits, b.limits, False)[1]] or pairs
    if not clashing:
        return _no_device(chains, _summary(chains, n))
    first, second = min(clashing, key=lambda pair: len(pair[0].steps) + len(pair[1].steps))
    return _conflict(chains, first, ties, second)


def _conflict(chains: Chains, first: Fact, ties: tuple[Step, ...], second: Fact) -> Conflict:
    steps = (*reversed(first.steps), *ties, *second.steps)
    if steps[-1].kind in _PINS and steps[0].kind not in _PINS:  # the node to blame is the one that cannot follow a pin
        steps = steps[::-1]
    blamed = steps[-1]
    return Conflict(blamed.node, blamed.function, steps[0], steps[1:-1], blamed, _fix(chains, steps))


def _fix(chains: Chains, steps: tuple[Step, ...]) -> str:
    first, second = steps[0], steps[-1]
    if first.kind == "argument":
        fixes = [f"have the caller keep {first.node!r} on a device that suits {second.node!r}"]
    elif second.kind in _PINS:
        inside = f" in {second.function!r}" if second.function not in (None, first.function) else ""
        fixes = [f"pin {first.node!r} and {second.node!r}{inside} to the same device"]
    elif first.kind == "pin":
        fixes = [f"remove the pin from {first.node!r}, or pin it to a device that can run {second.node!r}"]
        fixes += [] if chains.groups.target.soft else ["allow soft placement"]
    else:
        fixes = [f"replace {first.node!r} or {second.node!r} with an op or dtype that runs where the other does"]
    fixes += [f"remove {step.node!r} from its _class" for step in steps if step.kind == "class"][:1]
    return ", or ".join(fixes)


def _no_device(chains: Chains, fact: Fact) -> Conflict:
    target, pin, name = chains.groups.target, fact.steps[-1], fact.limits.requested
    cluster = Step("cluster", pin.node, pin.function, f"the cluster has only {list_devices(target)}")
    nearest = attainable(name, fact.limits.types, target)
    fixes = [f"change {name} to {nearest}" if nearest else f"remove the pin to {name}", "add such a device"]
    if not target.soft and target.matching(name.address_space, fact.limits.types):
        fixes.append("allow soft placement")
    return Conflict(pin.node, pin.function, pin, (), cluster, ", or ".join(fixes))


def _no_kernel(chains: Chains, n: int) -> Conflict:
    node, target = chains.groups.graph.nodes[n], chains.groups.target
    definition = facts.op(node.op)
    values = definition.with_defaults(node.attrs) if definition else node.attrs
    elsewhere = " or ".join(kind for kind in ("CPU", "GPU") if facts.find_kernel(node.op, values, kind))
    has = f"a kernel only for {elsewhere}" if elsewhere else "no kernel for CPU or GPU"
    kernel = chains.step("kernel", n, f"is {chains.op(n)}, which has {has}")
    cluster = Step("cluster", kernel.node, kernel.function, f"the cluster has only {list_devices(target)}")
    fix = f"replace {chains.op(n)} with another op or dtype" + (f", or add a {elsewhere}" if elsewhere else "")
    return Conflict(kernel.node, kernel.function, kernel, (), cluster, fix)


def _summary(chains: Chains, n: int) -> Fact:
    """A group's merged limits as one fact, for when no two constraints are to blame by themselves."""
    limits = chains.groups.limits_of(chains.groups.find(n))
    text = f"and the nodes tied to it need a {' or '.join(dict(limits.types))} that matches {limits.requested}"
    return Fact(limits, (chains.step("group", n, text),))


def _exclude_each_other(chains: Chains, ours: Limits, theirs: Limits) -> bool:
    merged, is_possible = merge(ours, theirs, False)
    return is_possible and not chains.groups.target.matching(merged.requested, merged.types)


def _firm(limits: Limits) -> Limits:
    return Limits(limits.types, limits.assigned.filled_from(limits.resource), limits.resource, limits.assigned)
