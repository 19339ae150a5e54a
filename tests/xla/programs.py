"""Random programs with branches, loops, calls, variables and uncompilable ops, built by TensorFlow itself.

They compute in integers, so that answers must be equal and no rounding can flip a branch. A token runs through all
effects in turn, so that no program has a race.
"""

import contextlib
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from loop_programs import style

tf = pytest.importorskip("tensorflow")
v1, raw = tf.compat.v1, tf.raw_ops

# For tests that build these programs: fewer examples than usual, unless a deep run is asked for.
costly = settings(max_examples=20) if settings().derandomize else settings()

PURE = {
    "add": lambda a, b: a + b,
    "affine": lambda a, b: a * 3 - 1,
    "select": lambda a, b: tf.where(a > b, a - b, -a),
    "constant": lambda a, b: tf.constant([2, -5]),
    "swap": lambda a, b: tf.stack(tf.unstack(a, 2)[::-1]),
    "reshape": lambda a, b: tf.reshape(a, tf.shape(b, name="shape") * 1),
    "text": lambda a, b: tf.strings.to_number(tf.as_string(a), tf.int32),  # XLA has no strings
    "mask": lambda a, b: b + tf.size(tf.where(a > 0)),  # a shape that depends on data
}
EFFECTS = ["read", "AssignVariableOp", "AssignAddVariableOp"]
NESTED = ["cond", "while", "call", "scan"]
KINDS = ["add", "add", "affine", *PURE, *EFFECTS]


class Statement(NamedTuple):
    kind: str
    first: int  # its operands, counted back from the latest value
    second: int
    device: str = ""
    blocks: tuple = ()


def blocks(depth, kinds=KINDS, nested=NESTED, devices=("",)):
    back = st.integers(0, 3)
    plain = st.builds(Statement, st.sampled_from(kinds), back, back, st.sampled_from(devices))
    if depth == 0:
        return st.lists(plain, min_size=1, max_size=3)
    inner = blocks(depth - 1, kinds, nested, devices)
    compound = st.builds(Statement, st.sampled_from(nested), back, back, st.just(""), st.tuples(inner, inner))
    return st.lists(
        st.sampled_from([plain, plain, compound]).flatmap(lambda each: each), min_size=depth, max_size=3 * depth + 1
    )


@contextlib.contextmanager
def new_graph(functional=True):
    """A graph whose branches and loops are If and While, or else Switch and Merge."""
    with style(switches=not functional), tf.Graph().as_default() as graph:
        yield graph


def build(block, functional):
    """A GraphDef with the inputs x and y, the results out and done, and the nodes init and state. Also its values."""
    with new_graph(functional) as graph:
        handles = [raw.VarHandleOp(dtype=tf.int32, shape=[2], shared_name=name) for name in "vw"]
        with tf.name_scope("init") as name:
            tf.group([raw.AssignVariableOp(resource=h, value=[1, n]) for n, h in enumerate(handles)], name=name)
        with tf.name_scope("state") as name:
            tf.stack([raw.ReadVariableOp(resource=h, dtype=tf.int32) for h in handles], name=name)
        inputs = [v1.placeholder(tf.int32, [2], name) for name in "xy"]
        values, token = _emit(block, inputs, tf.constant(0), handles)
        tf.add_n(values[-3:], name="out"), tf.identity(token, name="done")
    return graph.as_graph_def(), [value.name for value in values[2:]]


def _emit(block, values, token, handles):
    values = list(values)
    for statement in block:
        a, b = (values[-1 - back % len(values)] for back in (statement.first, statement.second))
        with tf.device(statement.device) if statement.device else contextlib.nullcontext():
            if statement.kind in PURE:
                value = PURE[statement.kind](a, b)
            elif statement.kind in EFFECTS:
                value, token = _effect(statement.kind, handles[statement.second % 2], a, token)
            else:
                value, token = _nested(statement, a, b, token, handles)
        values.append(tf.convert_to_tensor(value))
        values[-1].set_shape([2])
    return values, token


def _effect(kind, handle, a, token):
    with tf.control_dependencies([tf.identity(token)]):
        if kind == "read":
            a = effect = raw.ReadVariableOp(resource=handle, dtype=tf.int32)
        else:
            effect = getattr(raw, kind)(resource=handle, value=a)
    with tf.control_dependencies([effect]):
        return a, tf.identity(token)


def _nested(statement, a, b, token, handles):
    def run(number, x, token):
        values, token = _emit(statement.blocks[number], [b, x], token, handles)
        return tf.identity(values[-1]), tf.identity(token)

    def scan(i, rows, x, token):
        x, token = run(0, x, token)
        return i + 1, rows.write(i, x), x, token

    if statement.kind == "cond":
        return v1.cond(a[0] > b[1], lambda: run(0, a, token), lambda: run(1, a, token))
    if statement.kind == "call":
        return tf.function(lambda x, token: run(0, x, token), autograph=False)(a, token)
    if statement.kind == "while":
        trips = b[0] % 3
        return v1.while_loop(lambda i, *_: i < trips, lambda i, *rest: (i + 1, *run(0, *rest)), [0, a, token])[1:]
    _, rows, _, token = v1.while_loop(lambda i, *_: i < 2, scan, [0, tf.TensorArray(tf.int32, 2), a, token])
    return tf.reduce_sum(rows.stack(), 0), token
