"""The combinators, on clusters where a model costs a second for each node."""

import attrs
import pytest
from support import Counting

from passman import BestOf, Cluster, ClusterError, Cost, KeepIfCheaper, Pass, PassManager, Repeat, Sequence, ir
from passman.pipelines import IfMeasured


def model(size):
    return ir.Module(ir.Graph(tuple(ir.Node(f"n{n}", "NoOp") for n in range(size))))


@attrs.frozen
class Resize(Pass):
    by: int

    def run(self, module, context):
        context.remark(f"by {self.by}")
        return model(max(len(module.graph) + self.by, 1))


class Required(Resize):
    is_required = True


def crash(module):
    raise RuntimeError("on purpose")


class Odd(Counting):
    """It gives its own verdict on models of certain sizes."""

    def __init__(self, verdicts):
        super().__init__()
        self.verdicts = verdicts

    def run(self, module):
        verdict = self.verdicts.get(len(module.graph)) or super().run(module)
        if isinstance(verdict, ClusterError):
            raise verdict
        return verdict


class Measuring(Counting):
    """Its estimator counts nodes, and its measurements disagree."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.measured, self._estimator = seconds, [], Counting()

    @property
    def estimator(self):
        return self._estimator

    def run(self, module):
        self.measured.append(len(module.graph))
        return Cost(self.seconds[len(module.graph)], noise_seconds=0.1, is_measured=True)


def run(pipeline, cluster=None):
    return PassManager(pipeline, cluster or Counting()).run(model(10))


def size(pipeline, cluster=None):
    return len(run(pipeline, cluster).module.graph)


def codes(result):
    return [remark.reason.code for remark in result.remarks() if remark.reason.code != "note"]


def test_a_sequence_runs_in_order():
    assert (size([Resize(-20), Resize(2)]), size([Resize(2), Resize(-20)])) == (3, 1)


def test_repeat_stops_at_a_fixed_point():
    result = run(Repeat([Resize(-4)]))
    assert (len(result.module.graph), len(result.records), codes(result)) == (1, 5, [])


def test_repeat_says_when_it_gives_up():
    result = run(Repeat([Resize(1)], max_rounds=3))
    assert (len(result.module.graph), codes(result)) == (13, ["no-fixed-point"])


def test_a_guard_judges_its_passes_together():
    assert size(KeepIfCheaper([Resize(5), Resize(-6)])) == 9


def test_an_undone_change_leaves_the_very_same_module_and_no_remarks():
    result = run(KeepIfCheaper([Resize(1)]))
    assert result.module is result.original
    assert [(record.name, record.kept) for record in result.records] == [("keep-if-cheaper", True), ("resize", False)]
    assert "by 1" not in [remark.message for remark in result.remarks()]


@pytest.mark.parametrize("guard", [KeepIfCheaper, BestOf])
class TestEitherGuard:
    def test_a_predicted_gain_must_clear_the_margin(self, guard):
        assert [size(guard([Resize(by)], margin=0.25)) for by in (-2, -3)] == [10, 7]

    def test_a_model_that_no_longer_fits_is_undone(self, guard):
        assert size(guard([Resize(-1)]), Odd({9: Cost(1.0, out_of_memory=("GPU:0",))})) == 10

    def test_a_slower_model_that_fits_at_last_is_kept(self, guard):
        assert size(guard([Resize(1)]), Odd({10: Cost(1.0, out_of_memory=("GPU:0",))})) == 11

    def test_a_model_that_cannot_be_priced_is_dropped_with_the_cause(self, guard):
        result = run(guard([Resize(-1)]), Odd({9: ClusterError("it hung")}))
        assert result.module is result.original
        assert any("it hung" in remark.message for remark in result.remarks())

    def test_a_required_pass_is_never_undone(self, guard):
        assert size(guard([Sequence([Required(2), Resize(3)])])) == 12

    def test_a_measurement_overrules_the_estimate_unless_switched_off(self, guard):
        assert size(guard([Resize(-1)]), Measuring({10: 1.0, 9: 2.0})) == 10
        assert size(guard([Resize(-1)], confirm=False), Measuring({})) == 9


def test_best_of_tries_each_on_the_same_input_and_keeps_one():
    result = run(BestOf([Resize(-1), Resize(-3), Resize(2)]))
    assert len(result.module.graph) == 7
    assert [record.pass_ for record in result.records[1:] if record.kept] == [Resize(-3)]


def test_best_of_may_leave_the_model_alone():
    result = run(BestOf([Resize(1), Resize(2)]))
    assert result.module is result.original


def test_best_of_drops_an_alternative_that_fails():
    result = run(BestOf([Sequence([Resize(-5), crash]), Resize(-1)]))
    assert len(result.module.graph) == 9
    assert any("on purpose" in remark.message for remark in result.remarks())
    assert [record.pass_ for record in result.records[1:] if record.kept] == [Resize(-1)]


def test_best_of_measures_only_distinct_finalists_and_reports_the_measurement():
    cluster = Measuring({10: 4.0, 6: 3.0, 7: 2.0})
    result = run(BestOf([Resize(-1), Resize(-3), Resize(-4), Sequence([Resize(-2), Resize(-2)])], finalists=2), cluster)
    assert (sorted(cluster.measured), len(result.module.graph), result.speed_up) == ([6, 7, 10], 7, 2.0)


def test_best_of_takes_a_gain_within_the_noise_for_none():
    assert size(BestOf([Resize(-1)]), Measuring({10: 1.0, 9: 0.95})) == 10


def test_a_bet_is_measured_right_after_the_best_estimate_however_poor_its_own():
    cluster = Measuring({10: 4.0, 6: 3.0, 7: 3.0, 15: 1.0})
    result = run(BestOf([Resize(-3), Resize(-4), IfMeasured([Resize(5)])], finalists=2), cluster)
    assert (cluster.measured, len(result.module.graph)) == ([10, 6, 15], 15)


def test_the_default_budget_grows_with_the_model():
    class Budgeted(Measuring):
        def compare(self, modules, *, budget_seconds=None, progress=str):
            self.budget = budget_seconds
            return [Cost(1.0, is_measured=True) for _ in modules]

    def budget(nodes, **options):
        PassManager(BestOf([Resize(-1)], **options), cluster := Budgeted({}), price=False).run(model(nodes))
        return cluster.budget

    assert budget(10_000) > 2 * budget(10) > 200 and budget(10_000, budget_seconds=30) <= 30


@pytest.mark.parametrize(("small", "large", "is_kept"), [(1.1, 0.5, True), (0.9, 2.0, False), (2.0, 0.7, False)])
@pytest.mark.parametrize("guard", ["best-of", "keep-if-cheaper"])
def test_a_guard_weighs_every_step_of_the_workload_alike(guard, small, large, is_kept):
    class ByShape(Counting):
        def run(self, module):
            [(rows,)] = (shape.dims for shape in ir.step(module).shapes.values())
            return Cost(rows * (1.0 if "spare" in module.graph else {1: small, 100: large}[rows]))

    module = ir.parse("x = Placeholder() {dtype=float32, shape=[?]}\nspare = Neg(x)\ny = Relu(x)")
    module = ir.with_workload(module, [{"x": [1]}, {"x": [100]}], ["y"])
    result = PassManager(f"{guard}(prune{{sinks}})", ByShape()).run(module)
    assert (result.module is not module) == is_kept
    assert [cost.step_seconds for cost in result.cost_after.other_steps] == [100 * large if is_kept else 100]


@pytest.mark.parametrize(("predicted", "measured", "is_kept"), [(0.8, 0.8, True), (1, 0.8, False), (0.8, 0.95, False)])
def test_a_gain_that_noise_hides_is_kept_only_if_it_was_predicted_too(predicted, measured, is_kept):
    module = ir.parse("x = Placeholder() {dtype=float32}\nsame = Identity(x)\ny = Neg(same)\nfetch y")

    class Estimating(Cluster):
        def run(self, candidate):
            return Cost(1.0 if "same" in candidate.graph else predicted)

    class Busy(Cluster):
        estimator = Estimating()

        def run(self, candidate):
            return Cost(1.0 if "same" in candidate.graph else measured, is_measured=True, noise_seconds=0.3)

    assert ("same" not in PassManager("best-of(forward-identities)", Busy()).run(module).module.graph) == is_kept
