import pytest
from loop_programs import CLEAN_UP, RUNS, UNROLL, checked, ops, recurrent, tf, traced, v1, weight
from sketches import feeding
from support import run

BATCH = "batch-matmuls{min_count=2}"


@pytest.mark.parametrize("batch", [2, None])
def test_only_the_recurrence_stays_step_by_step(batch):
    def program(x, n, p):
        w, u, b = weight(3, 3), weight(3, 3), weight(2, 3)
        b = tf.unstack(b)[1]
        return tf.gradients(recurrent(x, w, u, b) ** 2, [x, w, u, b])

    unrolled = run(f"prune{{sinks=true}},{UNROLL},{CLEAN_UP}", traced(program, batch=batch)).module
    batched = checked(BATCH, unrolled, RUNS[:1] if batch else RUNS).module
    # There and back through `u` in each of 4 steps; once each: `x @ w`, and the gradients of x, w and u.
    assert ops(batched).count("MatMul") <= 2 * 4 + 4 < ops(unrolled).count("MatMul") - 10
    assert ops(batched).count("BiasAddGrad") == 1


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_sums_of_products(transpose_a, transpose_b):
    def product(a, b):
        a, b = tf.transpose(a) if transpose_a else a, tf.transpose(b) if transpose_b else b
        return tf.matmul(a, b, transpose_a, transpose_b)

    def program(x, n, p):
        terms = [tf.stack([product(x[k, :, : k + 1], weight(k + 1, 3)), x[k]]) for k in range(3)]
        return tf.add_n([tf.add_n(terms[:2]), terms[2], x[:2]])

    assert ops(checked(BATCH, traced(program)).module).count("MatMul") == 1


def test_operands_may_have_different_numbers_of_rows():
    def program(x, n, p):
        w = tf.identity(weight(5, 3))
        return [tf.matmul(rows, w, transpose_b=True) for rows in (x[0], x[1, :1], x[:, 0])]

    assert ops(checked(BATCH, traced(program)).module).count("MatMul") == 1


def test_groups_that_feed_each_other_are_not_both_merged():
    def program(x, n, p):
        w, u = tf.ones([3, 3]), tf.eye(3)
        return x[0] @ w @ u, x[1] @ u @ w

    assert ops(checked(BATCH, traced(program)).module).count("MatMul") == 3


def recurrence(x, w):
    return x[0] @ w @ w


def other_feeds(x, w):
    return x[0] @ w, v1.placeholder(tf.float32, [2, 3]) @ w


def another_effect(x, w):
    return x[0] @ w, tf.debugging.check_numerics(x[1], "") @ w


def wide(x, w):
    return [tf.ones([200, 3]) @ w, tf.zeros([200, 3]) @ w]


def a_term_that_is_fetched_too(x, w):
    term = x[0] @ w
    return term, tf.add_n([term, x[1] @ -w])


def a_fed_operand(x, w):
    return x[0] @ w, tf.identity(x[1], name="fed") @ w


@pytest.mark.parametrize(
    "make", [recurrence, other_feeds, another_effect, wide, a_term_that_is_fetched_too, a_fed_operand]
)
def test_products_that_stay(make):
    module = traced(lambda x, n, p: make(x, tf.ones([3, 3])))
    module = feeding(module, "fed") if "fed" in module.graph else module
    assert run(BATCH, module).module is module
