import functools

import attrs
import pytest
from support import Counting, run

import passman
from passman import BodyPass, Instrument, Pass, PassError, PassManager, Property, Reason, UsageError, ir

MODEL = """
x = Placeholder() {dtype=float32}
a = Relu(x)
y = f(a)
fetch y
func f(p: float32) -> (r: float32) {
  b = Relu(p)
  return b
}
"""


@pytest.fixture
def module():
    return ir.parse(MODEL)


def ops(module):
    return [node.op for body in module.bodies() for node in body if node.name in ("a", "b")]


def swap(edit, to="Tanh"):
    for node in edit.body:
        if node.op == "Relu":
            edit.update(node, op=to)


def swap_annotated(e: ir.Editor):
    swap(e)


def swap_in_module(module):
    return module.rewrite(swap)


def grow(module):
    edit = module.body().edit()
    edit.add("NoOp")
    return edit.finish()


def idle(module):
    return module


@attrs.frozen
class Plain:
    to: str = "Tanh"

    def edit(self, edit, context):
        swap(edit, self.to)


@attrs.frozen
class Derived(BodyPass):
    to: str = "Tanh"

    def edit(self, edit, context):
        swap(edit, self.to)


@pytest.mark.parametrize("source", [swap, swap_annotated, swap_in_module, Plain, Derived, lambda edit: swap(edit)])
def test_every_way_of_writing_a_pass_reaches_function_bodies(source, module):
    assert ops(run(source, module).module) == ["Tanh", "Tanh"]


@pytest.mark.parametrize("source", [functools.partial(swap, to="Elu"), Plain("Elu"), Derived("Elu")])
def test_every_way_of_writing_a_pass_takes_options(source, module):
    assert ops(run(source, module).module) == ["Elu", "Elu"]
    assert str(passman.pipeline(source)).endswith("{to=Elu}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (42, "42 is neither a pass nor a pipeline"),
        (dict, "dict is not a pass"),
        (lambda: None, "must take an editor or a module"),
        (lambda module, size: module, "needs a value for 'size'"),
        (lambda module, name="": module, "cannot have an option called 'name'"),
        (functools.partial(swap, too="Elu"), "too"),
    ],
)
def test_what_is_no_pass_is_refused(source, message):
    with pytest.raises(UsageError, match=message):
        passman.pipeline(source)


def dangle(module):
    return attrs.evolve(module, graph=ir.Graph((ir.Node("a", "Neg", (ir.Value("gone"),)),)))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (lambda module: 1 / 0, "'lambda' raised ZeroDivisionError"),
        (lambda module: None, "returned NoneType, not a module"),
        (lambda module: module.graph["z"], "failed: there is no node 'z'"),
        (dangle, "'dangle' left the model invalid: node 'a': its input 'gone' does not exist"),
    ],
)
def test_a_faulty_pass_is_named_and_the_last_good_module_is_kept(faulty, message, module):
    with pytest.raises(PassError, match=message) as caught:
        run([swap, passman.Repeat([faulty]), grow], module)
    assert caught.value.pass_ == passman.pipeline(faulty)
    assert caught.value.module == swap_in_module(module)


def test_a_broken_input_is_not_blamed_on_a_pass(module):
    with pytest.raises(ir.ModelError):
        run(idle, dangle(module))


def test_each_pass_is_priced_but_no_module_twice(module):
    cluster = Counting()
    result = PassManager([idle, grow, idle, grow], cluster).run(module)
    steps = [(r.changed, r.cost_before.step_seconds, r.cost_after.step_seconds) for r in result.records]
    assert steps == [(False, 5, 5), (True, 5, 6), (False, 6, 6), (True, 6, 7)]
    assert (len(cluster.priced), result.speed_up) == (3, 5 / 7)


def test_nothing_is_priced_unless_asked(module):
    cluster = Counting()
    assert PassManager(grow, cluster, price=False).run(module).cost_after is None
    assert cluster.priced == []


def test_a_pass_hears_what_its_change_cost(module):
    heard = []

    class Learning(Pass):
        def run(self, module, context):
            return module if heard else grow(module)

        def feedback(self, before, after):
            heard.append((before.step_seconds, after.step_seconds))

    PassManager([Learning(), Learning()], Counting()).run(module)
    assert heard == [(5, 6)]


def test_the_cluster_sees_the_original_and_is_shut_down_after_a_failure(module):
    events = []

    class Logging(Counting):
        provision = functools.partial(events.append, "provision")
        initialize = events.append
        shutdown = functools.partial(events.append, "shutdown")

    with pytest.raises(PassError):
        PassManager(dangle, Logging()).run(module)
    assert events == ["provision", module, "shutdown"]


def test_instruments_surround_nested_passes_and_may_veto(module):
    events = []

    class Watch(Instrument):
        def allows(self, record, module):
            return record.name != "grow"

        def before(self, record, module):
            events.append(f"{record.depth}>{record.name}")

        def after(self, record, before, after):
            events.append(f"{record.depth}<{record.name}")

    result = PassManager([passman.Repeat([idle, grow])], Counting(), instruments=[Watch()]).run(module)
    assert events == ["0>repeat", "1>idle", "1<idle", "0<repeat"]
    assert result.module is module


def test_a_remark_knows_its_function_and_makes_its_words_on_demand(module):
    reason = Reason("seen", "it is a {op}", "replace the {op}")

    def look(edit, context):
        for node in edit.body:
            if node.op == "Relu":
                context.remark(reason, node, op=node.op)

    def note(module, context):
        context.remark("{not a template}")
        return module

    assert [(r.function, r.node, r.message, r.advice) for r in run([look, note], module).remarks()] == [
        (None, "a", "it is a Relu", "replace the Relu"),
        ("f", "b", "it is a Relu", "replace the Relu"),
        (None, None, "{not a template}", ""),
    ]


SMOOTH = Property("smooth", lambda module: "Relu" not in ops(module), "smoothen")


class Smoothen(Derived):
    provides = (SMOOTH,)


class Needy(Derived):
    requires = (SMOOTH,)


@pytest.mark.parametrize(
    "passes",
    [[Needy, Smoothen], [passman.KeepIfCheaper([Smoothen]), Needy], [passman.BestOf([Smoothen, Needy])]],
    ids=["too late", "may be undone", "in another alternative"],
)
def test_a_wrong_order_is_caught_before_anything_runs(passes, module):
    with pytest.raises(UsageError, match="'needy' needs a model that is smooth; run 'smoothen' first"):
        run([lambda module: 1 / 0, *passes], module)


def test_a_need_is_met_by_an_earlier_pass_or_by_the_input(module):
    assert run([passman.Repeat([Smoothen]), Needy], module).records[-1].name == "needy"
    assert run(Needy, swap_in_module(module)).records[-1].name == "needy"


def test_a_path_or_a_result_in_place_of_a_module_is_explained(tmp_path):
    manager, model = PassManager("none"), ir.parse("x = Placeholder() {dtype=float32, shape=[?,3]}\nout = Relu(x)")
    with pytest.raises(TypeError, match=r"passman\.read"):
        manager.run("model.pb")
    with pytest.raises(TypeError, match="a result's `module`"):
        ir.write(manager.run(model), tmp_path / "out.pb")


def test_a_step_takes_plain_shapes_and_a_single_fetch():
    model = ir.parse("x = Placeholder() {dtype=float32, shape=[?,3]}\nout = Relu(x)")
    assert ir.with_step(model, {"x": (8, 3)}, "out") == ir.with_step(model, {"x": ir.Shape([8, 3])}, ["out"])
