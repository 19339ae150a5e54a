import attrs
import pytest
from hypothesis import given, settings
from reports import models
from reports.models import CPU, GPU, chain, run
from sketches import placeholder
from support import EXAMPLE, build

import passman
from passman import ir
from passman.explaining import Location, diagnose, explain
from passman.testing.generation import modules

MARK = "place,mark-for-compilation"
COMPILE = f"{MARK},encapsulate"
GUARDED = "place,best-of((mark-for-compilation,encapsulate))"
VAGUE = {"no-marking", "unmarked", "made-after-marking"}


def one(result, pattern):
    [node] = explain(result, pattern)
    return node


def test_a_compiled_node_has_its_type_device_cluster_and_cost():
    result = run(COMPILE, models.cut_in_two())
    node = one(result, "first/1")
    assert (node.op, node.types, node.device) == ("Tanh", ("float32[?,8]",), CPU)
    assert (node.is_compiled, node.xla_cluster) == (True, "cluster_0")
    assert [finding.reason for finding in node.xla] == ["compiled", "compiles-again"]
    assert "axis 0 of x:0" in node.xla[1].message
    assert node.advice == (node.xla[1].advice,)
    assert node.seconds > 0
    assert node.seconds != node.seconds_before
    assert 0.2 < sum(each.share for each in explain(result)) <= 1


def test_an_uncompiled_node_has_the_reason_of_the_pass_that_decided():
    result = run(f"{MARK}{{min_size=5}}", models.cut_in_two())
    assert one(result, "print").xla[0].message == "XLA has no CPU kernel for Print"
    small = one(result, "second/0")
    assert (small.is_compiled, small.xla[0].source, small.xla[0].reason) == (False, "mark-for-compilation", "too-small")
    assert small.advice == ("lower min_size",)


def test_the_chain_behind_a_device_comes_link_by_link():
    def make(edit):
        anchor = edit.add("Neg", placeholder(edit), name="anchor", device="/device:CPU:0")
        return edit.add("Tanh", anchor, name="tied", _class=("loc:@anchor",))

    node = one(run("place", build(make), "CPU:0", "GPU:0"), "tied")
    assert node.device == CPU
    assert [finding.message for finding in node.placement[:2]] == [
        "_class ties 'tied' to 'anchor'",
        "'anchor' is pinned to /device:CPU:0",
    ]


def test_a_pipeline_that_decides_nothing_says_what_to_add():
    node = one(run("none", models.cut_in_two()), "first/0")
    assert node.advice == ("add place to the pipeline", "add mark-for-compilation to the pipeline")


@pytest.mark.parametrize(
    ("cluster", "reason"),
    [
        (models.Opinionated(2.0), "predicted-slower"),
        (models.Opinionated(2.0, is_measured=True), "measured-slower"),
        (models.Opinionated(0.95), "gain-too-small"),
    ],
)
def test_a_node_that_only_an_undone_alternative_compiled_gets_the_figures(cluster, reason):
    result = passman.PassManager(GUARDED.replace("best-of", "best-of{margin=0.1}"), cluster).run(models.cut_in_two())
    node = one(result, "first/0")
    assert (node.is_compiled, node.xla_cluster, node.xla[0].reason) == (False, None, reason)
    assert f"{cluster.compiled_seconds * 1e3:.3g} ms a step, against 1e+03" in node.xla[0].message
    assert node.seconds is None  # this cluster gives no timeline
    assert one(result, "print").xla[0].reason == "no-xla-kernel"
    diagnosis = diagnose(result)
    assert diagnosis.undone.reason == "not-cheaper"
    assert len(diagnosis.xla_clusters) == 2


def test_an_undone_alternative_is_followed_through_what_it_shares_with_the_winner():
    pipeline = "place,best-of(inline,(inline,mark-for-compilation,encapsulate))"

    class Flat(models.Opinionated):
        def run(self, module):
            return passman.Cost(super().run(module).step_seconds + 0.1 * ("inner" in module.functions))

    node = one(passman.PassManager(pipeline, Flat(2.0)).run(models.nested_calls()), "work/0")
    assert len(node.became) == 2
    assert node.xla[0].reason == "predicted-slower"


def test_an_alternative_that_failed_is_given_as_the_reason():
    @attrs.frozen
    class Crash(passman.Pass):
        def run(self, module, context):
            raise ValueError("out of luck")

    pipeline = passman.BestOf([passman.Sequence(["mark-for-compilation", Crash()])])
    verdict = one(run(pipeline, models.cut_in_two()), "first/0").xla[0]
    assert verdict.reason == "alternative-failed"
    assert "out of luck" in verdict.message


def test_what_a_losing_alternative_did_is_not_told_as_history():
    result = passman.PassManager("best-of(inline)", models.Opinionated(1.0)).run(models.nested_calls())
    node = one(result, "work/0")
    assert (node.became, node.history) == ((Location("work/0", "inner"),), ())


def test_a_node_is_followed_through_nested_inlining_into_a_compiled_call():
    result = run("place,inline,mark-for-compilation,encapsulate", models.nested_calls())
    node = one(result, "work/2@inner")
    assert set(node.became) == {Location("once/down/work/2"), Location("twice/down/work/2")}
    assert (node.is_compiled, node.device) == (True, CPU)
    assert node.seconds > 0
    call = one(result, "down")
    assert (call.became, call.history[0].source, call.history[0].reason) == ((), "inline", "inlined")
    assert call.xla[0].message.endswith("inline removed it")


def test_a_node_is_followed_through_unrolling_and_its_copies_add_up():
    result = run("unroll-loops", models.loop(trips=3))
    node = one(result, "work/1")
    assert [result.module.graph[copy.node].op for copy in node.became] == ["Tanh"] * 3
    assert node.seconds == pytest.approx(node.seconds_before, rel=0.3)


def test_a_node_is_followed_into_the_function_that_its_branch_becomes():
    def make(edit):
        switch = edit.add("Switch", placeholder(edit), placeholder(edit, "p", (), ir.DType.BOOL), name="switch")
        sides = [edit.add("Neg", switch.output(0), name="no"), edit.add("Tanh", switch.output(1), name="yes")]
        return edit.add("Abs", edit.add("Merge", *sides, name="merge"), name="y")

    result = run("raise-control-flow", build(make))
    [copy] = one(result, "yes").became
    assert copy.function is not None
    assert result.module.body(copy.function).graph[copy.node].op == "Tanh"


def test_a_function_is_compiled_only_as_long_as_its_caller_is():
    kept = one(run(f"{MARK}{{min_size=1}},encapsulate", models.loop()), "work/1")
    assert (kept.is_compiled, kept.xla[0].reason) == (True, "compiled-body")

    dropping = f"{MARK}{{min_size=1}},decluster-by-cost{{margin=0.999}}"
    dropped = one(run(dropping, models.loop()), "work/1")
    assert (dropped.is_compiled, dropped.xla[0].reason) == (False, "caller-not-compiled")
    assert "'loop'" in dropped.xla[0].message
    assert "predicted" in dropped.xla[0].message


def test_a_pass_that_says_nothing_is_still_named():
    @attrs.frozen
    class Shorten(passman.BodyPass):
        def edit(self, edit, context):
            edit.replace("first/1", edit.node("first/0").output())

    node = one(run(Shorten(), models.cut_in_two()), "first/1")
    assert (node.became, node.history[0].source, node.history[0].reason) == ((), "shorten", "removed")


def test_the_implementation_chosen_is_told_and_its_parts_are_followed():
    result = run("mark-for-compilation,select-by-cost{only=[depthwise-as-slices]}", ir.read(EXAMPLE))
    node = one(result, "block0/mix/conv")
    assert "depthwise-as-slices" in node.implementation[0].message
    assert len(node.became) > 9
    assert node.is_compiled


def test_patterns():
    result = run("inline,mark-for-compilation,encapsulate", models.nested_calls())

    def found(*patterns):
        return [str(node.location) for node in explain(result, *patterns)]

    assert found("a") == ["a@inner", "a@outer"]
    assert found("a@out*") == ["a@outer"]
    assert found("*@") == ["x", "once", "twice", "y"]
    assert found("work/[01]", "work/0") == ["work/0@inner", "work/1@inner"]
    assert found("y:0") == ["y"]
    assert found("twice/down/work/3") == ["work/3@inner"]
    assert found("xla_call_0") == found("cluster_0") == ["y", *(f"work/{n}@inner" for n in range(4))]
    with pytest.raises(passman.UsageError, match="no node matches 'twise'; did you mean 'twice'"):
        found("twise")


def test_a_name_that_looks_like_a_glob_is_taken_literally():
    module = build(lambda edit: [placeholder(edit, name) for name in ("a[0]", "a0", "b@c")])
    assert [node.location.node for node in explain(run("none", module), "a[0]", "b@c")] == ["a[0]", "b@c"]


def test_the_diagnosis_has_clusters_cuts_and_recompilations():
    diagnosis = diagnose(run(COMPILE, models.cut_in_two()))
    assert [(each.nodes, each.ops) for each in diagnosis.xla_clusters] == [(4, ("Tanh",))] * 2
    assert [(cut.nodes, cut.ops, cut.example) for cut in diagnosis.cuts] == [(1, ("Print",), Location("print"))]
    assert {tally.finding.reason for tally in diagnosis.uncompiled} == {"input", "no-xla-kernel"}
    assert ["axis 0 of x:0" in finding.message for finding in diagnosis.recompilations] == [True, True]
    assert (diagnosis.undone, diagnosis.transfers, diagnosis.unmet_pins) == (None, (), ())
    assert diagnose(run(COMPILE, models.cut_in_two(shape=(2, 8)))).recompilations == ()


def test_the_diagnosis_tells_what_no_pass_looked_at_from_what_is_not_there():
    diagnosis = diagnose(passman.PassManager("mark-for-compilation", models.Opinionated(1)).run(models.cut_in_two()))
    assert (diagnosis.recompilations, diagnosis.transfers, diagnosis.unmet_pins) == (None, None, None)
    assert "Not known without encapsulate." in str(diagnosis)


def test_the_diagnosis_ranks_transfers_and_counts_unmet_pins():
    def make(edit):
        ends = []
        for name, side in [("small", 8), ("large", 512)]:
            source = edit.add("Neg", placeholder(edit, f"{name}_in", (side, side)), name=name, device="/device:CPU:0")
            ends.append(chain(edit, source, f"{name}_out", 2, device="/device:GPU:0"))
        return ends

    transfers = diagnose(run("place", build(make), "CPU:0", "GPU:0")).transfers
    uploads = [each.tensor for each in transfers if (each.source, each.target) == (CPU, GPU)]
    assert uploads == ["large:0", "small:0"]
    for pipeline in ("place", "place{write=unmet}"):
        [pins] = diagnose(run(pipeline, build(make))).unmet_pins
        assert (pins.nodes, pins.ops) == (4, ("Tanh",))
        assert "/device:GPU:0" in pins.finding.message


def test_the_nodes_of_a_model_that_is_compiled_already_count_as_compiled():
    compiled = run(COMPILE, models.cut_in_two()).module
    result = run("place{write=unmet},mark-for-compilation", compiled)
    node = one(result, "first/1")
    assert (node.is_compiled, node.placement[0].reason) == (True, "body-compiled")
    assert len(diagnose(result).xla_clusters) == 2


def check_every_node_is_explained(module, pipeline, *devices):
    result = run(pipeline, module, *devices)
    nodes = explain(result)
    assert len(nodes) == sum(len(body.graph) for body in module.bodies())
    assert [(node.location, node.xla[0]) for node in nodes if node.xla[0].reason in VAGUE][:3] == []
    unplaced = [node for node in nodes if node.became and not node.device]
    assert [(n.location, n.placement) for n in unplaced if not n.placement[0].reason.startswith("body-")][:3] == []
    for node in (node for node in nodes if node.became and not node.is_compiled):
        assert node.became[0].node in result.module.body(node.became[0].function).graph
    assert all(node.placement and str(node) for node in nodes)
    assert str(diagnose(result))


@pytest.mark.parametrize("pipeline", ["default", MARK])
@settings(max_examples=settings.default.max_examples // 4)
@given(module=modules())
def test_every_node_of_any_model_gets_a_specific_answer(module, pipeline):
    check_every_node_is_explained(module, pipeline, "CPU:0", "GPU:0")


@pytest.mark.parametrize("pipeline", ["default", MARK])
def test_every_node_of_a_public_graph_gets_a_specific_answer(public_graph, pipeline):
    check_every_node_is_explained(ir.read(public_graph), pipeline)


@pytest.mark.parametrize("pipeline", ["default", MARK])
def test_every_node_of_a_zoo_model_gets_a_specific_answer(zoo_model, pipeline):
    check_every_node_is_explained(ir.read(zoo_model), pipeline)
