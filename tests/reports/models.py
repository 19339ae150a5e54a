"""Models and clusters for the tests of explanations and reports."""

import attrs
import numpy as np
import sketches
from sketches import F32, placeholder
from support import TASK, build

import passman
from passman import ir
from passman.clusters.virtual import VirtualCluster
from passman.ir.workload import with_workload

CPU, GPU = f"{TASK}CPU:0", f"{TASK}GPU:0"
XLA = "mark-for-compilation{strict, min_size=1}, encapsulate{min_size=1}"
MARKUP = '</script><img src=x onerror="document.title=1">[bold]&lt;$a$\\N\'{op}'
ESCAPES = "\x1b[31m\x9b2J\u202e\nforged"


def run(pipeline, module, *devices):
    return passman.PassManager(pipeline, VirtualCluster(devices or ["CPU:0"])).run(module)


def chain(edit, x, scope, length=4, **more):
    for number in range(length):
        x = edit.add("Tanh", x, name=f"{scope}/{number}", **more)
    return x


def cut_in_two(shape=(None, 8)):
    """Two chains that XLA can compile, on either side of an op that it cannot."""

    def make(edit):
        first = chain(edit, placeholder(edit, shape=shape), "first")
        return chain(edit, edit.add("Print", first, U=[], name="print"), "second")

    return build(make)


def nested_calls():
    """`main` calls `outer` twice, and that calls `inner`."""
    inner = sketches.function("inner", lambda edit, a: chain(edit, a, "work"))
    outer = sketches.function(
        "outer", lambda edit, a: sketches.call(edit, inner, a, name="down"), library=sketches.library(inner)
    )

    def make(edit):
        edit.define(inner)
        once = sketches.call(edit, outer, placeholder(edit, shape=(64, 64)), name="once")
        return edit.add("Neg", sketches.call(edit, outer, once, name="twice"), name="y")

    return build(make)


def loop(trips=3):
    params = [("i", ir.DType.INT32), "a"]
    cond = sketches.function("cond", lambda edit, i, a: edit.add("Less", i, edit.constant(np.int32(trips))), params)
    body = sketches.function(
        "body", lambda edit, i, a: [edit.add("AddV2", i, edit.constant(np.int32(1))), chain(edit, a, "work")], params
    )

    def make(edit):
        edit.define(cond)
        edit.define(body)
        start, x = edit.constant(np.int32(0)), placeholder(edit, shape=(64, 64))
        node = edit.add("StatelessWhile", start, x, cond="cond", body="body", T=[ir.DType.INT32, F32], name="loop")
        return edit.add("Neg", node.output(1), name="y")

    return build(make)


def awkward():
    """Markup, quotes and terminal escapes in names of nodes, of a function and of an op, and in an attribute."""
    function = sketches.function(f"f{MARKUP}{ESCAPES}", lambda edit, a: chain(edit, a, MARKUP), _noinline=True)

    def make(edit):
        x = placeholder(edit, name=f"x{MARKUP}{ESCAPES}", shape=(None, 8))
        first = chain(edit, x, f"{ESCAPES}{MARKUP}", device="/device:GPU:0")
        printed = edit.add("Print", first, U=[], message="<b>\x1b[31m", name=f"print{MARKUP}{ESCAPES}")
        unknown = edit.insert(ir.Node("unknown", f"Op{MARKUP}{ESCAPES}", (first.output(),)))
        return [sketches.call(edit, function, printed), unknown]

    return build(make)


@attrs.define
class Opinionated(passman.Cluster):
    """A step takes a second, or `compiled_seconds` if anything is compiled."""

    compiled_seconds: float
    is_measured: bool = False

    def run(self, module):
        is_compiled = any(node.attrs.get("_XlaMustCompile") for body in module.bodies() for node in body)
        return passman.Cost(self.compiled_seconds if is_compiled else 1.0, is_measured=self.is_measured)


def versioned(*shapes, passes=f"clean-up, {XLA}"):
    """A result with variants. Two layers are equal, so one name is retired, and a Print stays outside."""

    def make(edit):
        x = placeholder(edit, shape=(None, 64))
        twins = [chain(edit, x, scope, 2) for scope in ("left", "right")]
        inner = sketches.function("inner", lambda edit, a: chain(edit, a, "work"))
        top = edit.add("Tanh", sketches.call(edit, inner, edit.add("AddV2", *twins, name="sum")), name="top")
        return edit.add("Print", top, U=[], name="y")

    module = with_workload(build(make), [{"x": shape} for shape in shapes or [[64, 64]]], ["y"])
    return run(f"place{{write=unmet}}, version({passes})", module)


def two_implementations():
    """A call of `generic`, for which `fast` stands in on a GPU."""
    generic, fast = (
        sketches.function(name, lambda edit, a, op=op: edit.add(op, a, name=op), api_implements="cell", **more)
        for name, op, more in [("generic", "Tanh", {}), ("fast", "Relu", {"api_preferred_device": "GPU"})]
    )

    def make(edit):
        edit.define(fast)
        return sketches.call(edit, generic, placeholder(edit), name="cell")

    return build(make)


def one_chain(length, name="n"):
    return build(lambda edit: chain(edit, placeholder(edit), name, length))
