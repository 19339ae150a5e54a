"""`passman cost`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import attrs
import click

from passman.cli.arguments import output_file
from passman.cli.target import Target, takes_target
from passman.cli.terminal import print_assumptions, print_table, progress, say
from passman.clusters import Cost, Span
from passman.reports import cost_to_json, write_trace
from passman.reports.files import check_side_file
from passman.wording import duration, memory_use, short_device

_SHOWN = 8


@click.command()
@takes_target
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--trace", type=output_file, metavar="FILE.json", help="Write a trace for Perfetto.")
def cost(target: Target, as_json: bool, trace: Path | None) -> None:
    """Say what one step of MODEL costs, and where the time goes."""
    cluster = target.cluster()
    cluster.settings = attrs.evolve(cluster.settings, detailed_statistics=True, peak_memory=True)
    with progress() as show, target.module() as module, cluster:
        show(f"pricing {target.path}", 0)
        if trace:
            check_side_file(trace, module, (".json",))
        cluster.initialize(module)
        price = cluster.run(module)
    if trace:
        write_trace(price, trace)
    if as_json:
        click.echo(json.dumps(cost_to_json(price), indent=1))
    else:
        _print(price)
        print_assumptions([*target.guesses(module), *price.assumptions])


def _print(price: Cost) -> None:
    noise = f" ± {duration(price.noise_seconds)}" if price.noise_seconds else ""
    say(
        f"Step time: {duration(price.step_seconds)}{noise} ({'measured' if price.is_measured else 'predicted'})", "bold"
    )
    if price.timeline and not price.is_measured:  # a measured timeline comes from another run than the step time
        overhead = price.step_seconds - max(span.start + span.seconds for span in price.timeline)
        if overhead > 0.05 * price.step_seconds:
            say(f"Of that, starting and finishing the step: {duration(overhead)}")
    if price.warm_up_seconds:
        say(f"Warm-up, once: {duration(price.warm_up_seconds)}")
    for device, nbytes in price.peak_bytes.items():
        is_overfull, limit = device in price.out_of_memory, price.limit_bytes.get(device)
        use = memory_use(nbytes, limit) + ", which is more than it has" * (is_overfull and not limit)
        say(f"Peak memory on {short_device(device)}: {use}", "red" if is_overfull else "")
    if spans := [span for span in price.timeline if not span.is_call]:
        _print_ops(spans)
    if path := [span for span in spans if span.is_critical]:
        length = duration(sum(span.seconds for span in path))
        say(f"\nCritical path: {len(path)} nodes, {length}. Its longest, in order:")
        longest = sorted(sorted(path, key=lambda span: -span.seconds)[:_SHOWN], key=lambda span: span.start)
        rows = ([duration(s.start), duration(s.seconds), s.op, short_device(s.device), s.node] for s in longest)
        print_table([">start", ">time", "op", "device", "node"], rows)


def _print_ops(spans: Sequence[Span]) -> None:
    by_op = defaultdict(list)
    for span in spans:
        by_op[span.op + " (XLA)" * span.is_compiled].append(span.seconds)
    total = sum(span.seconds for span in spans) or 1.0
    costliest = sorted(by_op.items(), key=lambda item: -sum(item[1]))[:_SHOWN]
    say()
    rows = ([op, len(times), duration(sum(times)), f"{sum(times) / total:.0%}"] for op, times in costliest)
    print_table(["costliest ops", ">nodes", ">time", ">share"], rows)
