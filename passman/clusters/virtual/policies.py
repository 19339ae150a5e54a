"""Which ready op a free device takes next."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from passman.ir import Node, UsageError
from passman.ir.errors import suggest


@attrs.frozen(kw_only=True)
class ReadyPolicy:
    """The op with the lowest priority number goes first. Among equals, the lowest weighted sum of the time at which it
    became ready and its place in the queue. Ties go to the node that comes first in the graph.
    """

    time_weight: float = 1.0
    queue_weight: float = 0.0
    priority: Callable[[Node], float] | None = None


def _priority_attribute(node: Node) -> float:
    return float(node.attrs.get("_priority", 0))


POLICIES = {
    "first-ready": ReadyPolicy(),
    "fifo": ReadyPolicy(time_weight=0.0, queue_weight=1.0),
    "lifo": ReadyPolicy(time_weight=0.0, queue_weight=-1.0),
    "priority": ReadyPolicy(priority=_priority_attribute),
}


def named_policy(name: str) -> ReadyPolicy:
    if name not in POLICIES:
        raise UsageError(f"there is no policy {name!r}{suggest(name, POLICIES)}")
    return POLICIES[name]
