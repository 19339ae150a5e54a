"""Which entry points need each node. A compiled call runs all its members, so only nodes that agree may share one.

The *main* entry points are kept strictly apart. Anything else that can be fetched only *taps* a value on a main path.
Fetching a tap may compute more than it needs, but never needs another feed and never has another effect.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from passman.ir import Body, Graph, Node, analysis, calls, index, steps, traits, versions, walks
from passman.ir.dataflow.frames import in_loop
from passman.ir.index import Ids, Mask
from passman.ir.traits import Trait, families
from passman.ir.traits.families import VARIABLES
from passman.passes.xla import masks, ops
from passman.passes.xla.classes import Arcs, combined, reached_by


@analysis
def inner_feeds(graph: Graph) -> Mask:
    """The feeds that hide some work when they are fed.

    Grappler drops a control edge that a longer path repeats, even a path through such a feed. So a call must neither
    start a new path at one, nor turn a data edge into a control edge.
    """
    edges = index.edges(graph)
    is_plain = index.is_op(graph, {"Const"}) & (np.diff(edges.in_start) == 0)
    return masks.feeds(graph) & masks.readers(graph, ~is_plain[edges.source])


def after_inner_feeds(graph: Graph) -> Ids:
    """Numbers that are equal for nodes which follow the same `inner_feeds`."""
    seeds = np.flatnonzero(inner_feeds(graph)).astype(np.int32)
    return reached_by(_forwards(graph), index.order(graph), seeds, seeds, np.zeros(len(graph), np.bool_))


def exported_accesses(body: Body) -> Mask:
    """Exported reads and writes of variables. Loaders look at the ops themselves, not just at their names."""
    accesses: Mask = index.by_signature(body.graph).map(lambda node: _reads(node) or changes_state(node))
    return accesses & index.mask(body.graph, body.graph.exported)


def needs(body: Body) -> Ids:
    """Numbers that are equal for nodes which may always run together, and 0 for those that nothing runs."""
    graph, edges = body.graph, index.edges(body.graph)
    fed, order = masks.feeds(graph), index.order(graph)[::-1]
    backwards = Arcs(edges.in_start, edges.source)
    fetchable = (index.mask(graph, graph.roots) | (np.diff(edges.out_start) == 0)) & ~in_loop(graph)

    # A fed node hides its inputs from its readers, and is an entry point of its own for when it is not fed.
    teams = [_ids(graph, signature.roots) for signature in graph.signatures.values()]
    teams.extend(np.flatnonzero(fed & (np.diff(edges.in_start) > 0)).astype(np.int32)[:, None])
    if body.name is None and not (steps.STEP in graph.signatures or steps.public_signatures(graph)):
        teams.extend(np.flatnonzero(fetchable & ~steps.side_views(graph)).astype(np.int32)[:, None])
    seeds = np.concatenate([np.zeros(0, np.int32), *teams])
    numbers = np.arange(len(teams), dtype=np.int32).repeat([len(team) for team in teams])
    main = reached_by(backwards, order, seeds, numbers, fed)
    if body.name is not None or versions.is_speculative(body.module):  # nobody can tap a function or a variant
        return main

    others = np.flatnonzero(fetchable & (main == 0)).astype(np.int32)
    aside = reached_by(backwards, order, others, others, fed | (main > 0))
    tapped = reached_by(backwards, order, *_tap_teams(body, fetchable, main > 0, aside > 0), fed)
    return np.where((main > 0) | (aside > 0), combined(main, aside, tapped) + 1, 0).astype(np.int32)


def _tap_teams(body: Body, fetchable: Mask, is_main: Mask, is_aside: Mask) -> tuple[Ids, Ids]:
    """Seeds, and their teams, for the main nodes that other fetches end at or branch off from.

    A tapped value stands for all main nodes that depend on the same feeds and effects as it does. A tapped effect
    stands for itself, in one team with the others that its reader waits for.
    """
    graph, edges, fed = body.graph, index.edges(body.graph), masks.feeds(body.graph)
    accesses, everyone = exported_accesses(body), np.arange(len(graph), dtype=np.int32)
    effects = index.by_signature(graph).map(lambda node: _has_lasting_effects(body, node))
    branches = (is_main & ~accesses)[edges.source] & (is_aside | accesses)[edges.target]
    waits = branches & effects[edges.source]
    taps = fetchable & is_main & ~accesses
    taps[edges.source[branches & ~waits]] = True

    demand = _demands(graph, fed | (effects & is_main))
    varies = walks.downstream(edges, fed | effects)
    exact = taps & (~varies | _before_initializers(graph, walks.downstream(edges, fed), fed))
    widened = is_main & np.isin(demand, demand[taps & ~exact])
    widened &= taps | ~index.is_op(graph, families.LIST_MAKERS)  # a list must stay in one partition with its readers
    seeds = np.concatenate([everyone[exact], edges.source[waits], everyone[widened]])
    teams = [everyone[exact], len(graph) + edges.target[waits], 2 * len(graph) + demand[widened]]
    return seeds, np.concatenate(teams)


def _demands(graph: Graph, sources: Mask) -> Ids:
    """Numbers that are equal for nodes which follow the same `sources`.

    All variables together count as one more source, and all random ops as another: else no two layers would agree.
    """
    variables, chance = index.is_op(graph, VARIABLES), index.is_op(graph, ops.STATEFUL_RANDOM)
    seeds = np.flatnonzero(sources | variables | chance).astype(np.int32)
    teams = np.select([variables[seeds], chance[seeds]], [len(graph), len(graph) + 1], seeds)
    return reached_by(_forwards(graph), index.order(graph), seeds, teams, masks.feeds(graph))


def _forwards(graph: Graph) -> Arcs:
    edges = index.edges(graph)
    return Arcs(edges.out_start, edges.target[edges.out_edge])


def _before_initializers(graph: Graph, follows_a_feed: Mask, fed: Mask) -> Mask:
    """What computes a variable's first value from a feed. It may run while other variables have no value yet."""
    edges = index.edges(graph)
    assigns = np.flatnonzero(index.is_op(graph, families.ASSIGNMENTS))
    variable = edges.source[edges.in_start[assigns]]
    first = np.zeros(len(graph), np.bool_)
    first[assigns[~np.isin(variable, variable[~follows_a_feed[assigns]])]] = True
    return walks.upstream(edges, first, fed)


def _has_lasting_effects(body: Body, node: Node) -> bool:
    return not (_reads(node) or node.op in VARIABLES | ops.STATEFUL_RANDOM) and calls.has_effects(body.module, node)


def _reads(node: Node) -> bool:
    return traits.has(node.op, Trait.READS_VARIABLE)


def changes_state(node: Node) -> bool:
    """Whether it writes a variable, or another resource that XLA knows: a stack, an array or a generator's state."""
    return traits.has(node.op, Trait.WRITES_VARIABLE) or node.op in ops.WRITES or node.op in ops.MODIFIES


def _ids(graph: Graph, names: Iterable[str]) -> Ids:
    return np.array([graph.ids[name] for name in names], np.int32)
