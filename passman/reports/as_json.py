"""Results and costs as JSON data."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from cattrs.preconf.json import make_converter

from passman.clusters import Cost
from passman.explaining import Diagnosis, Explanation
from passman.explaining.diagnosing import diagnosis_of
from passman.explaining.nodes import Explainer
from passman.ir.caching import bulk_allocation
from passman.results import Record, Result

FORMAT_VERSION = 1
MOST_EXPLAINED = 100_000  # nodes; the report on a larger model leaves their explanations to `passman explain`
_CONVERTER = make_converter()


@bulk_allocation()
def result_to_json(result: Result) -> dict[str, Any]:
    """A pass's `cost_before` and `cost_after` are step times in seconds. Its `depth` says how passes nest."""
    return {
        "format_version": FORMAT_VERSION,
        "before": result.cost_before and cost_to_json(result.cost_before),
        "after": result.cost_after and cost_to_json(result.cost_after),
        "passes": [record_to_json(record) for record in result.records],
        "remarks": [
            {
                "pass": record.name,
                "function": remark.function,
                "node": remark.node,
                "reason": remark.reason.code,
                "message": remark.message,
                "advice": remark.advice,
            }
            for record in result.records
            if record.kept
            for remark in record.remarks()
        ],
        **_explained(result),
    }


def cost_to_json(cost: Cost) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "step_seconds": cost.step_seconds,
        "noise_seconds": cost.noise_seconds,
        "warm_up_seconds": cost.warm_up_seconds,
        "measured": cost.is_measured,
        "peak_bytes": dict(cost.peak_bytes),
        "limit_bytes": dict(cost.limit_bytes),
        "out_of_memory": list(cost.out_of_memory),
        "assumptions": list(cost.assumptions),
    }


def facts_to_json(facts: Diagnosis | Explanation) -> dict[str, Any]:
    data: dict[str, Any] = _CONVERTER.unstructure(facts)
    if isinstance(facts, Explanation):
        return {**data.pop("location"), **data, "advice": list(facts.advice)}
    return data


def json_lines(data: Mapping[str, Any]) -> Iterator[str]:
    """JSON with each item of a list on a line of its own: easy to search, and far quicker to write than indented."""
    for position, (key, value) in enumerate(data.items()):
        yield f"{',' if position else '{'}\n {json.dumps(key)}: "
        if isinstance(value, list) and value:
            yield from (f"{',' if n else '['}\n  {json.dumps(item)}" for n, item in enumerate(value))
            yield "\n ]"
        else:
            yield json.dumps(value)
    yield "\n}\n"


def is_explainable(result: Result) -> bool:
    return sum(len(body.graph) for body in result.original.bodies()) <= MOST_EXPLAINED


def _explained(result: Result) -> dict[str, Any]:
    if not is_explainable(result):
        return {"diagnosis": None, "nodes": None}
    explainer = Explainer(result)
    nodes = [facts_to_json(explainer.explain(place)) for place in explainer.places]
    return {"diagnosis": facts_to_json(diagnosis_of(explainer)), "nodes": nodes}


def record_to_json(record: Record) -> dict[str, Any]:
    before, after = record.cost_before, record.cost_after
    return {
        "name": record.name,
        "text": str(record.pass_),
        "depth": record.depth,
        "seconds": record.seconds,
        "changed": record.changed,
        "kept": record.kept,
        "alternative": record.verdict and str(record.verdict.details.get("candidate")),
        "verdict": record.verdict and record.verdict.message,
        "cost_before": before and before.step_seconds,
        "cost_after": after and after.step_seconds,
        "measured": bool(after and after.is_measured),
        "peak_bytes": after and dict(after.peak_bytes),
    }
