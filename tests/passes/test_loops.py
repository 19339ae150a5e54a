"""What the loop passes do to a graph, and what they say when they leave it alone."""

import pytest
from loop_programs import (
    RAISE,
    RUNS,
    SIMPLIFY,
    UNROLL,
    answers,
    checked,
    ops,
    recurrent,
    repeat,
    tf,
    traced,
    v1,
    weight,
)
from sketches import feeding, messages
from support import run

from passman import ir
from passman.ir import calls

control_flow_ops = pytest.importorskip("tensorflow.python.ops.control_flow_ops")
merge, switch = control_flow_ops.merge, control_flow_ops.switch


def whiles(module):
    return [node for node in module.graph if node.op in calls.WHILES]


def body_ops(module, loop):
    return [node.op for node in module.body(loop.attrs["body"].name)]


def named_inside(x, n, p):
    return repeat(2, lambda i, y: tf.sin(y, name="inside"), x)


def test_a_feed_inside_a_loop_keeps_it():
    module = feeding(traced(named_inside, switches=True), "while/inside")
    result = run(RAISE, module)
    assert result.module is module
    assert "while/inside is fed" in messages(result)


def test_a_fetch_inside_a_branch_still_works():
    module = traced(lambda x, n, p: tf.cond(p, lambda: tf.sin(x, name="inside") + 1, lambda: x), switches=True)
    module = ir.with_step(module, fetches=["out_0", "cond/inside"])
    assert "Merge" not in ops(checked(RAISE, module).module)


@pytest.mark.parametrize("switches", [True, False])
def test_the_result_of_a_loop_can_still_be_fed(switches):
    module = traced(lambda x, n, p: tf.identity(named_inside(x, n, p)[0], name="middle") * 2, switches)
    checked(UNROLL, feeding(module, "middle"), [{"middle:0": RUNS[0]["x:0"]}, RUNS[0]])


def test_a_reference_variable_keeps_a_loop():
    def program(x, n, p):
        v = v1.get_variable("v", initializer=1.0, use_resource=False)
        return repeat(2, lambda i, y: y + v1.assign_add(v, 1.0), x)

    assert "reference variable" in messages(checked(UNROLL, traced(program, switches=True)))


def test_one_result_does_not_come_to_need_the_effect_of_another():
    def program(x, n, p):
        v = weight(3)

        def step(i, quiet, loud):
            with tf.control_dependencies([i]):
                return i + 1, quiet + 1, loud + v.assign_add(tf.ones(3))

        return v.read_value(), tf.while_loop(lambda i, *_: i < 2, step, (0, x, x))[1:]

    result = checked(RAISE, traced(program, switches=True), fetches=["out_0:0", "out_1:0"])
    assert "would come to need" in messages(result)


def test_a_read_that_the_condition_shares_is_not_repeated():
    def program(x, n, p):
        v, seen = weight(3), []

        def goes_on(i, y):
            with tf.control_dependencies([i]):
                seen.append(v.read_value())
            return (i < 2) & (seen[0][0] < 99)

        return tf.while_loop(goes_on, lambda i, y: (i + 1, y * seen[0]), (0, x))

    assert "run twice" in messages(checked(RAISE, traced(program, switches=True)))


def test_crossing_branches_make_no_cycle():
    def program(x, n, p):
        def both(a, b, flag):
            (a_false, a_true), (b_false, b_true) = switch(a, flag), switch(b, flag)
            shared = tf.sin(a_true)
            return merge([a_false, shared])[0], lambda c: merge([b_false, shared * switch(c, flag)[1] + b_true])[0]

        (first, then_first), (second, then_second) = both(x, x, p), both(-x, x, n > 0)
        return then_first(second), then_second(first)

    checked(RAISE, traced(program, switches=True))


def test_two_branches_do_not_together_pass_on_an_effect():
    def program(x, n, p):
        def pair(a, b):
            (a_false, a_true), (b_false, b_true) = switch(a, p), switch(b, p)
            shared = tf.sin(switch(x, p)[1])
            return merge([a_false, a_true + shared])[0], merge([b_false, b_true + shared])[0]

        v = weight(3)
        quiet, loud = pair(x, x + v.assign_add(tf.ones(3)))
        first, second = pair(x, quiet)
        return first, second + loud

    module = traced(program, switches=True)
    assert "AssignAddVariableOp" in module.graph
    result = run(RAISE, module).module
    needed = ir.index.names(result.graph, ir.index.ancestors(result.graph, ["out_0"]))
    assert "AssignAddVariableOp" not in needed
    assert ops(result).count("Merge") == 2


def test_invariants_are_hoisted_and_dead_variables_dropped():
    def program(x, n, p):
        w = weight(3)
        return repeat(3, lambda i, y: y * tf.exp(w), x), tf.while_loop(
            lambda y, _: y < 9.0, lambda y, unused: (y + 1, tf.sin(unused)), (tf.cast(n, tf.float32), x)
        )[0]

    module = run("prune{sinks=true}", traced(program)).module
    result = checked(SIMPLIFY, module).module
    assert {"Exp", "ReadVariableOp", "Sin"}.isdisjoint(op for loop in whiles(result) for op in body_ops(result, loop))
    assert len(whiles(result)) == 2
    assert run(SIMPLIFY, result).module is result


def test_a_gradient_loop_gets_bounded_lists_and_adds_in_place():
    def program(x, n, p):
        rows, w = tf.TensorArray(tf.float32, 4).unstack(x), weight(3, 3)
        return tf.gradients(repeat(4, lambda i, y: y @ w + rows.read(i), x[0]), [x, w])

    module = traced(program, batch=2)
    codes = {remark.reason.code for remark in checked(SIMPLIFY, module, RUNS[:1]).remarks()}
    assert {"lists-bounded", "list-sum-in-place", "pops-forwarded"} <= codes


def test_unrolling_leaves_no_list():
    module = traced(lambda x, n, p: tf.gradients(recurrent(x, weight(3, 3), weight(3, 3), weight(3)), x))
    result = checked(f"prune{{sinks=true}},{UNROLL}", module).module
    assert not [op for op in ops(result) if "TensorList" in op or op in calls.WHILES]


def test_the_limit_counts_all_copies():
    module = traced(lambda x, n, p: named_inside(*repeat(1000, lambda i, y: y + 1, x), n, p))
    result = checked("unroll-loops{max_nodes=100}", module)
    assert len(whiles(result.module)) == 1
    assert "with room for" in messages(result)


def test_a_forward_loop_may_be_unrolled_without_its_gradient():
    module = traced(lambda x, n, p: tf.gradients(recurrent(x, weight(3, 3), weight(3, 3), weight(3)), x), batch=2)
    assert len(whiles(checked("unroll-loops{max_nodes=64}", module, RUNS[:1]).module)) == 1


def test_an_op_that_overwrites_its_input_keeps_a_loop():
    def step(i, y):
        return y + tf.raw_ops.InplaceAdd(x=tf.fill([2, 3], 1.0) * 2, i=[0], v=tf.ones([1, 3]))[0]

    module = traced(lambda x, n, p: repeat(2, step, x))
    result = run(UNROLL, module)
    assert result.module is module
    assert "holds InplaceAdd" in messages(result)


def test_a_loop_that_fails_still_fails():
    module = traced(lambda x, n, p: repeat(2, lambda i, y: tf.debugging.check_numerics(y / tf.cast(n, y.dtype), ""), x))
    assert answers(checked(UNROLL, module).module)[1] is tf.errors.InvalidArgumentError
