"""What `passman opt` says to whoever deploys the result: what moved, and what warms it up."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from passman.cli.terminal import say
from passman.cli.variants import compiles
from passman.clusters import Cluster
from passman.ir.formats import warm_up
from passman.ir.formats.warm_up import WarmUp
from passman.ir.workload import workload
from passman.remarks import Remark
from passman.results import Result
from passman.wording import one_line, short_device, some

_PLACERS = ("place", "place-by-cost")
_FOR_EACH_NODE = ("placed", "placed-by-cost")  # these come last, and take long to list


def plan_warm_up(result: Result, cluster: Cluster) -> WarmUp:
    """The file is for a result that compiles something, or for requests that the user gave."""
    if not (compiles(result.module) or any(step.requests for step in workload(result.module).steps)):
        return WarmUp(None)
    return warm_up.warm_up(result.module, getattr(cluster, "accepted_inputs", None))


def print_deployment(result: Result, plan: WarmUp, output: Path) -> None:
    for line in _placement(result):
        say(one_line(line), hang=2)
    if plan.data:
        say(one_line(f"Serving warms up {some(list(map(str, plan.steps)), 3)} from {output / warm_up.PATH}."), hang=0)
    for line in [*_warnings(result), *(f"{note}." for note in plan.notes)]:
        say(one_line(line), "yellow", hang=2)


def _placement(result: Result) -> Iterator[str]:
    pins = defaultdict[tuple[object, object], list[str]](list)
    for remark in _placement_remarks(result):
        if remark.reason.code == "pin-relaxed":
            pins[remark.details["pin"], remark.details["kept"]].append(repr(remark.node))
        elif remark.reason.code in ("made-to-fit", "spread"):
            yield f"Placement: {remark.message}."
    for (pin, kept), nodes in pins.items():
        yield f"The hardware cannot meet the pin {pin}, so it became {kept} on {some(nodes, 3)}."


def _placement_remarks(result: Result) -> Iterator[Remark]:
    for record in result.records:
        for source in record.sources if record.kept and record.changed and record.name in _PLACERS else ():
            yield from itertools.takewhile(lambda remark: remark.reason.code not in _FOR_EACH_NODE, source())


def _warnings(result: Result) -> Iterator[str]:
    if result.cost_after and (devices := result.cost_after.out_of_memory):
        yield f"The result does not fit in the memory of {', '.join(map(short_device, devices))}, in simulation."
    for step in workload(result.module).steps if result.records else ():
        if not step.is_static:
            names = some(list(map(repr, step.open_inputs)), 3)
            feeds = " ".join(f"--feed {key}=SHAPE" for key in step.open_inputs[:3])
            yield f"The shape of {names} is not known, so nothing is compiled. Run again with {feeds}, or --requests."
