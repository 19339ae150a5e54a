"""The data behind the HTML report. Long lists are stored by column, and each distinct text once."""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from passman.clusters import Span
from passman.explaining import Explanation, Location, display
from passman.explaining.diagnosing import diagnosis_of
from passman.explaining.nodes import Explainer
from passman.explaining.stages import VERSIONING, Place
from passman.explaining.timing import Timing
from passman.ir import Body, Node, Value, calls, index
from passman.ir.caching import bulk_allocation
from passman.ir.formats.containers import origin_of
from passman.ir.steps import nodes_of_step
from passman.ir.workload import workload
from passman.reports import overview
from passman.reports.as_json import FORMAT_VERSION, MOST_EXPLAINED, is_explainable
from passman.reports.as_trace import in_rows
from passman.results import Result
from passman.summarising import headline
from passman.wording import duration, one_line, short_device

_MOST_SPANS, _MOST_ROWS, _MEMORY_POINTS = 50_000, 500, 2000
_NOWHERE = -1


@bulk_allocation()
def page_data(result: Result) -> dict[str, Any]:
    page, path = _Page(result), origin_of(result.original).path
    before, after = (page.explainer.timings.of(module) for module in (result.original, result.module))
    timings = {"Input": before, "Output": after} if result.module is not result.original else {"Step": before}
    cost = headline(result)[1]
    assumed = [*workload(result.module).assumptions, *(cost.assumptions if cost else ())]
    return {
        "format_version": FORMAT_VERSION,
        "title": one_line(path.name) if path else "model",
        "figures": [*overview.figures(result), *page.figures()],
        "assumptions": list(map(one_line, dict.fromkeys(assumed))),
        "passes": overview.pass_rows(result),
        "timelines": [page.timeline(title, timing) for title, timing in timings.items() if timing],
        **(page.explanations() if is_explainable(result) else {"nodes": None, "most_nodes": MOST_EXPLAINED}),
        "texts": list(page.texts),
    }


class _Page:
    def __init__(self, result: Result) -> None:
        self.explainer, self.texts = Explainer(result), dict[str, int]()
        self.numbers = {place: n for n, place in enumerate(self.explainer.places if is_explainable(result) else ())}

    @functools.cached_property
    def nodes(self) -> list[Explanation]:
        return list(map(self.explainer.explain, self.numbers))

    def figures(self) -> Iterator[tuple[str, str, str]]:
        timings, result = self.explainer.timings, self.explainer.result
        before, after = timings.with_peaks(result.original), timings.with_peaks(result.module)
        if before and after:
            yield overview.memory_figure(max(before.peak_bytes.values()), max(after.peak_bytes.values()))
        if self.numbers:
            compiled = sum(node.is_compiled for node in self.nodes)
            yield f"{compiled:,} of {len(self.nodes):,}", "nodes of the input compiled", ""

    def explanations(self) -> dict[str, Any]:
        result = self.explainer.result
        nodes, bodies = self.nodes, result.original.bodies()
        diagnosis, positions = diagnosis_of(self.explainer), {body.name: n for n, body in enumerate(bodies)}
        in_step = {(function, node.name) for function, node in nodes_of_step(result.original)}
        told = {VERSIONING, *(record.name for record in result.records if record.alternatives)}
        clusters = () if diagnosis.undone else diagnosis.xla_clusters
        linked = {Location(each.name, each.function) for each in clusters}
        cluster_numbers: dict[object, int] = {(each.function, each.name): n for n, each in enumerate(clusters)}
        return {
            "decisions": [one_line(each.message) for each in diagnosis.decisions if each.source not in told],
            "clusters": [
                {"name": one_line(c.name), "nodes": c.input_nodes, "time": duration(c.seconds) if c.seconds else ""}
                for c in clusters
            ],
            "tables": [self._table(table, linked) for table in display.diagnosis_tables(diagnosis, _MOST_ROWS)],
            "bodies": [{"name": body.name and one_line(body.name), "size": len(body.graph)} for body in bodies],
            "nodes": {
                "name": [one_line(node.location.node) for node in nodes],
                "op": [self._text(node.op) for node in nodes],
                "device": [self._text(short_device(node.device or "")) for node in nodes],
                "cluster": [self._text(node.xla_cluster or ("XLA" if node.is_compiled else "")) for node in nodes],
                "removed": [int(not node.became or node.xla[0].reason == "removed") for node in nodes],
                "cluster_number": [cluster_numbers.get(self.explainer.cluster_of(p), _NOWHERE) for p in self.numbers],
                "now": [self._text(_later_name(node)) for node in nodes],
                "in_step": [int(place in in_step) for place in self.numbers],
                "seconds": [_rounded(node.seconds or 0.0) for node in nodes],
                "sections": [self._sections(node) for node in nodes],
                "rank": [rank for body in bodies for rank in index.order(body.graph).argsort().tolist()],
                "inputs": [sources for body in bodies for sources in self._inputs(body)],
                "callees": [
                    [positions[name] for name in self._callees(body, node) if name in positions]
                    for body in bodies
                    for node in body
                ],
            },
        }

    def timeline(self, title: str, timing: Timing) -> dict[str, Any]:
        spans = [span for span in timing.cost.timeline if not span.is_call]
        placed = list(in_rows(heapq.nlargest(_MOST_SPANS, spans, key=lambda span: span.seconds)))
        return {
            "title": title,
            "measured": timing.cost.is_measured,
            "step_seconds": timing.cost.step_seconds,
            "left_out": len(spans) - len(placed),
            "start": [_rounded(span.start) for span, _ in placed],
            "seconds": [_rounded(span.seconds) for span, _ in placed],
            "lane": [self._text(short_device(span.device)) for span, _ in placed],
            "row": [row for _, row in placed],
            "op": [self._text(span.op) for span, _ in placed],
            "name": [self._text(span.node) for span, _ in placed],
            "compiled": [int(span.is_compiled) for span, _ in placed],
            "node": [self._number(span.function, span.node) for span, _ in placed],
            "memory": dict(_memory(spans)),
        }

    def _sections(self, node: Explanation) -> list[list[int]]:
        return [[self._text(label), *map(self._text, lines)] for label, lines in display.sections(node)]

    def _callees(self, body: Body, node: Node) -> Sequence[str]:
        """The functions that it runs, once an implementation has been chosen."""
        named = calls.callees(body.module, node)
        events = self.explainer.fates(self.explainer.kept, (body.name, node.name))[0].events if named else ()
        return [str(event.remark.details["chosen"]) for event in events if event.code == "selected"][-1:] or named

    def _inputs(self, body: Body) -> Iterator[list[int]]:
        for node in body:
            names = dict.fromkeys([*(value.node for value in node.inputs), *node.controls])
            yield [self.numbers[body.name, name] for name in names]

    def _table(self, table: display.Table, clusters: set[Location]) -> dict[str, Any]:
        def cell(content: str | Location) -> dict[str, Any]:
            number = self._number(content.function, content.node) if isinstance(content, Location) else _NOWHERE
            cluster = one_line(content.node) if isinstance(content, Location) and content in clusters else None
            return {"text": one_line(content), "node": number, "cluster": cluster}

        rows = [list(map(cell, row)) for row in table.rows]
        return {"title": table.title, "headers": table.headers, "rows": rows, "note": one_line(table.note)}

    def _number(self, function: str | None, name: str) -> int:
        """The node of the input model that is behind a name from any stage."""
        place: Place = function, Value.parse(name).node
        if place not in self.numbers and self.numbers:
            place = next(iter(self.explainer.later_names.get(place, ())), place)
        return self.numbers.get(place, _NOWHERE)

    def _text(self, text: str) -> int:
        return self.texts.setdefault(one_line(text), len(self.texts))


def _later_name(node: Explanation) -> str:
    return next((copy.node for copy in node.became[:1] if copy.node != node.location.node), "")


def _memory(spans: Sequence[Span]) -> Iterable[tuple[str, list[tuple[float, int]]]]:
    """For each device, the most bytes in use during each slice of the step."""
    end = max((span.start + span.seconds for span in spans), default=0.0) or 1.0
    peaks = defaultdict[str, dict[int, int]](dict)
    for span in spans:
        if span.live_bytes is not None:
            slices, at = peaks[span.device], int(span.start / end * _MEMORY_POINTS)
            slices[at] = max(slices.get(at, 0), span.live_bytes)
    for device, slices in peaks.items():
        points = [(_rounded(at * end / _MEMORY_POINTS), nbytes) for at, nbytes in sorted(slices.items())]
        yield short_device(device), [*points, (_rounded(end), points[-1][1])]


def _rounded(seconds: float) -> float:
    return round(seconds, 9)
