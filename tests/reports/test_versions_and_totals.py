"""Explanations follow a node into the versions, and their figures add up."""

import pytest
from hypothesis import given, settings
from reports import models
from reports.models import run

import passman
from passman import ir
from passman.explaining import Location, diagnose, explain
from passman.ir import versions
from passman.testing.generation import modules
from passman.wording import durations, sizes


@pytest.fixture(scope="module")
def result():
    return models.versioned([64, 64], [8, 64])


def test_a_node_is_found_in_its_variant_and_in_the_portable_version(result):
    [node] = explain(result, "work/1@inner")
    assert node.is_compiled and node.seconds > 0
    [portable] = node.versions
    assert (portable.reason, portable.message.split()[-1]) == ("portable", "work/1@inner")
    [each] = versions.versions(result.module).values()
    assert [found.location for found in explain(result, f"sum@{each.portable}")] == [Location("sum")]


def test_a_node_outside_the_versions_says_why(result):
    assert [node.xla[0].reason for node in explain(result, "y", "x")] == ["has-effect", "outside-versions"]
    [cluster] = diagnose(result).xla_clusters
    assert [(end.example, end.finding.reason) for end in cluster.ends] == [(Location("y"), "has-effect")]


def test_a_retired_name_finds_its_node_and_the_reverse():
    result = run("merge-duplicates", models.versioned().original)
    [node] = explain(result, "left/1__opt")
    assert (node.location, node.became) == (Location("left/1"), (Location("left/1__opt"),))


def test_a_variant_without_xla_is_followed_to_its_function():
    result = models.versioned(passes="mark-for-compilation{min_size=99}, fold-constants, prune, place")
    [[variant]] = (each.variants for each in versions.versions(result.module).values())
    [node] = explain(result, "work/1@inner")
    assert [copy.function for copy in node.became] == [variant.function]
    assert node.seconds > 0


@pytest.mark.parametrize(
    ("pipeline", "devices", "reason"),
    [(f"version{{margin=0.999}}({models.XLA})", [], "no-variant"), ("default", ["CPU:0", "GPU:0"], "not-on-cpu")],
)
def test_without_a_variant_a_node_gets_the_reason_for_that(result, pipeline, devices, reason):
    [node] = explain(run(pipeline, result.original, *devices), "top")
    assert node.xla[0].reason == reason


def test_the_diagnosis_lists_the_workload(result):
    steps = diagnose(result).steps
    assert [(each.step, each.runs) for each in steps] == [
        (f"step(x:0=[{n},64])", "a compiled variant") for n in (64, 8)
    ]
    assert (steps[0].seconds_before, steps[0].seconds) == (
        result.cost_before.step_seconds,
        result.cost_after.step_seconds,
    )


def test_a_cluster_that_another_ends_says_why():
    [first, second] = diagnose(run("mark-for-compilation{max_size=4,min_size=1}", models.one_chain(8))).xla_clusters
    assert all("cannot join" in each.ends[0].finding.message for each in (first, second))


def check_sums(result):
    nodes, diagnosis = explain(result), diagnose(result)
    assert sum(node.share or 0 for node in nodes) <= 1 + 1e-9
    for field in ("seconds_before", "seconds"):
        by_op, by_device = (
            sum(getattr(t, field) for t in each or ()) for each in (diagnosis.by_op, diagnosis.by_device)
        )
        assert by_op == pytest.approx(by_device)
    return nodes, diagnosis


def test_the_members_of_a_compiled_call_add_up_to_its_span(result):
    nodes, diagnosis = check_sums(result)
    [call] = (span for span in result.cost_after.timeline if span.node.startswith("xla_call") and span.is_call)
    [cluster] = diagnosis.xla_clusters
    assert cluster.seconds == pytest.approx(call.seconds)
    assert cluster.input_nodes == sum(node.xla_cluster == cluster.name for node in nodes)


@pytest.mark.parametrize("pipeline", ["unroll-loops", f"raise-control-flow, version(clean-up, {models.XLA})"])
@settings(max_examples=settings.default.max_examples // 4)
@given(module=modules())
def test_no_time_is_counted_twice(module, pipeline):
    check_sums(run(pipeline, module))


def test_the_sums_hold_for_the_zoo(zoo_model):
    check_sums(passman.PassManager().run(ir.read(zoo_model)))


def test_a_column_has_one_unit():
    assert durations([0.0123, 4e-5, 1e-9, None]) == ["12.30 ms", "0.04 ms", "<0.01 ms", "-"]
    assert sizes([512, 3]) == ["512 B", "3 B"]
