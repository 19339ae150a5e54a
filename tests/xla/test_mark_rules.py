"""Each rule of `mark-for-compilation`, on the smallest graph that shows it. XLA clusters need two ops here."""

import re
from pathlib import Path

import pytest
from xla.marked import clusters, code, mark, remarks

from passman import Reason
from passman.passes import encapsulate
from passman.passes.xla.encapsulation import recompiling, splitting, vetting
from passman.passes.xla.marking import reasons
from passman.passes.xla.strict import rules

GPUS = "CPU:0", "GPU:0", "GPU:1"
CALL = "a = PartitionedCall(x) {Tout=(float32), f=@f}"
SCALAR = "zero = Const() {value=int32[](0)}"


def function(body, name="f", more=""):
    return f"func {name}(s: float32) -> (r: float32) {more} {{; {body}; return r; }}"


def loop(name, start, frame):
    """A Switch/Merge loop whose result is `name`."""
    return f"""
        {name}_enter = Enter({start}) {{frame_name="{frame}"}}
        {name}_merge = Merge({name}_enter, {name}_next) {{T=float32}}
        {name}_p = Enter(p) {{frame_name="{frame}", is_constant=true}}
        {name}_cond = LoopCond({name}_p)
        {name}_switch = Switch({name}_merge, {name}_cond)
        {name}_taken = Identity({name}_switch:1)
        {name}_sin = Sin({name}_taken); {name}_cos = Cos({name}_sin)
        {name}_next = NextIteration({name}_cos)
        {name} = Exit({name}_switch)
    """


NO_CANDIDATES = {
    "input": "a = Placeholder() {dtype=float32}",
    "unknown-op": "a = Mystery(x)",
    "no-xla-kernel": "a = AsString(x)",
    "unsupported-dtype": "s = AsString(x); a = Add(s, s)",
    "string-constant": 'a = Const() {value=string[]("text")}',
    "dataflow-control": "a = Switch(x, p)",
    "forwards-reference": "r = VariableV2() {dtype=float32, shape=[2]}; a = Identity(r)",
    "shared-buffer": "a = Neg(x) {_scoped_allocator=(0, 1)}",
    "stateful-random": "a = RandomUniform(n) {dtype=float32}",
    "check": 'a = CheckNumerics(x) {message=""}',
    "stack-or-array": f"{SCALAR}; a = TensorArrayV3(zero) {{dtype=float32}}",
    "variant": "a = TensorListFromTensor(x, n)",
    "inaccurate": "a = Svd(x)",
    "slow": "a = MatrixInverse(x)",
    "never-clustered": "a = Unique(x)",
    "callee": f"{CALL}; {function('r = MatrixInverse(s)')}",
    "call-depth": f"{CALL}; {function('r = PartitionedCall(s) {Tout=(float32), f=@f}')}",
    "stateful-constant": "a = ReadVariableOp(v) {dtype=int32}; b = Abs(a); c = Reshape(x, b)",
    "already-compiled": f"a = f(x) {{_XlaMustCompile=true}}; {function('r = Neg(s)')}",
    "opted-out": "a = Neg(x) {_XlaCompile=false}",
    "outside-compilation": 'a = Neg(x) {_XlaOutsideCompilation="0"}',
    "no-xla-device": "a = NoOp() @/job:localhost/replica:0/task:0/device:TPU:0",
    "loop-constants": loop("l", "x", "f") + "a = Identity(l_switch:1); k = Const() {value=int32[](0)} ^a",
}


@pytest.mark.parametrize("reason", NO_CANDIDATES)
def test_what_is_no_candidate(reason):
    result = mark(NO_CANDIDATES[reason], "CPU:0", "TPU:0", min_size=0)
    assert "a" not in clusters(result).split()
    assert code(result, "a") == reason


def test_outside_compilation_is_preserved():
    result = mark('a = Neg(x); b = Neg(a); c = Neg(b) {_XlaOutsideCompilation="0"}')
    assert result.module.graph["c"].attrs["_XlaOutsideCompilation"] == "0"


def test_a_feed_is_no_candidate():
    assert clusters(mark("a = Neg(x); b = Neg(a); c = Neg(b); signature s(a) -> (c)")) == "b c"


# Calls


def test_a_call_is_clustered_whole_and_its_body_left_alone():
    result = mark(f"{CALL}; b = Neg(a); {function('q = Neg(s); r = Neg(q)')}")
    assert (clusters(result), clusters(result, "f"), code(result, "r", "f")) == ("a b", "", "compiled-body")


def test_the_body_of_a_call_that_stays_out_is_clustered():
    result = mark(f"{CALL}; {function('o = Neg(s); q = Neg(o); r = MatrixInverse(q)')}")
    assert (clusters(result), clusters(result, "f")) == ("", "o q")


def test_bodies_that_differ_only_in_names_are_each_explained_in_their_own():
    bodies = function("o = Neg(s); q = Neg(o); r = Qr(q)"), function("i = Neg(s); j = Neg(i); r = Qr(j)", "g")
    result = mark(";".join(bodies))
    assert (clusters(result, "f"), clusters(result, "g")) == ("o q", "i j")
    assert remarks(result, "g")["j"].details["cluster"] == "cluster_1"


def test_alike_bodies_are_clustered_for_the_devices_of_their_own_callers():
    body = "o = Neg(s) @/gpu:0; q = Neg(o); r = Qr(q)"
    sites = (f"{f}_call = PartitionedCall(x) {{Tout=(float32), f=@{f}}} @/gpu:{n}" for n, f in enumerate("fg"))
    result = mark(";".join([*sites, function(body), function(body, "g")]), *GPUS)
    assert (clusters(result, "f"), code(result, "q", "g")) == ("o q", "devices")


def test_the_innermost_obstacle_is_named():
    outer = function("r = PartitionedCall(s) {Tout=(float32), f=@g}")
    result = mark(f"{CALL}; {outer}; {function('r = MatrixInverse(s)', 'g')}")
    assert "function 'g', whose node 'r'" in remarks(result)["a"].message


def test_a_resource_inside_a_call():
    body = "func f(h: resource) -> (r: float32) stateful {; r = ReadVariableOp(h) {dtype=float32}; return r; }"
    result = mark(f"a = StatefulPartitionedCall(v) {{Tout=(float32), f=@f}}; b = Neg(a); {body}")
    assert "uses a resource inside a called function" in remarks(result)["a"].message


def test_a_function_can_opt_out():
    assert code(mark(f"{CALL}; {function('r = Neg(s)', more='with {_XlaCompile=false}')}"), "a") == "opted-out"


def test_a_dataset_function_is_left_alone():
    result = mark(function("q = Neg(s); r = Neg(q)", more="with {_tf_data_function=true}"))
    assert code(result, "r", "f") == "foreign-body"


@pytest.mark.parametrize(("op", "expected"), [("Neg", "a"), ("MatrixInverse", "")])
def test_a_lone_if_is_a_cluster_if_both_branches_compile(op, expected):
    branch = "a = StatelessIf(p, x) {Tout=(float32), then_branch=@f, else_branch=@g}"
    assert clusters(mark(f"{branch}; {function('r = Neg(s)')}; {function(f'r = {op}(s)', 'g')}")) == expected


# Compile-time constants


def test_a_shape_stops_the_need_for_a_constant():
    result = mark("a = ReadVariableOp(v) {dtype=float32}; b = Shape(a); c = Reshape(x, b)")
    assert clusters(result) == "a b c"


def test_an_attribute_says_which_inputs_are_constants():
    text = 'a = ReadVariableOp(v) {dtype=int32}; b = AddV2(a, n) {_XlaCompileTimeConstantInputs=("%s")}'
    assert [code(mark(text % name), "a") for name in "xy"] == ["stateful-constant", "clustered"]


def test_a_call_inherits_constant_inputs_from_its_body():
    body = "func f(s: float32, shape: int32) -> (r: float32) {; r = Reshape(s, shape); return r; }"
    result = mark(f"a = ReadVariableOp(v) {{dtype=int32}}; b = f(x, a); {body}")
    assert code(result, "a") == "stateful-constant"


# What keeps neighbours apart


def test_a_cycle_is_explained_by_its_path():
    result = mark('a = Neg(x); check = CheckNumerics(a) {message=""}; b = AddV2(a, check)')
    assert (clusters(result), code(result, "a")) == ("", "cycle")
    assert "'a' -> 'check' -> 'b'" in remarks(result)["a"].message


def test_a_path_through_a_loop_is_a_cycle():
    result = mark(f"a = Neg(x); {loop('l', 'a', 'frame')}; b = AddV2(a, l)")
    assert clusters(result) == "l_taken l_sin l_cos"
    assert "'a' -> loop 'frame' -> 'b'" in remarks(result)["b"].message


def test_a_frame_that_is_entered_twice_stops_all_clustering():
    result = mark(f"{loop('l', 'x', 'frame')}; a = Neg(l); b = Neg(a); {loop('m', 'b', 'frame')}")
    assert (clusters(result), code(result, "a")) == ("", "frame-cycle")


def test_mixed_frames_stop_all_clustering():
    result = mark(f"{loop('l', 'x', 'frame')}; a = AddV2(l_cos, x)")
    assert (clusters(result), code(result, "a")) == ("", "frame-mismatch")


def test_each_side_of_a_branch_and_what_follows_are_apart():
    sides = "a = Neg(s); b = Neg(a); c = Neg(s:1); d = Neg(c); m = Merge(b, d)"
    assert clusters(mark(f"o = Neg(x); s = Switch(o, p); {sides}; e = Neg(m); f = Neg(e)")) == "a b | c d | e f"


def test_a_node_that_may_be_dead_does_not_join_one_that_is_always_live():
    result = mark("a = Neg(x); s = Switch(x, p); b = AddV2(a, s:1)")
    assert code(result, "a") == "deadness"
    assert "'a' runs always, but 'b' runs when 'p:0' is true" in remarks(result)["a"].message


def test_a_merge_of_both_sides_is_always_live():
    assert clusters(mark("a = Neg(x); s = Switch(x, p); m = Merge(s, s:1); b = AddV2(a, m)")) == "a b"


ACCESSES = {
    "read": "ReadVariableOp({}) {{dtype=float32}}",
    "write": "AssignVariableOp({}, x)",
    "modify": "AssignAddVariableOp({}, x)",
}


@pytest.mark.parametrize("second", ACCESSES)
@pytest.mark.parametrize("first", ACCESSES)
def test_no_write_leads_to_a_read_even_of_another_variable(first, second):
    result = mark(f"a = {ACCESSES[first].format('v')}; b = {ACCESSES[second].format('w')} ^a")
    assert code(result, "a") == ("clustered" if first == "read" or second == "write" else "resource-order")


def test_a_write_and_a_read_are_kept_apart_over_a_long_path():
    result = mark("a = AssignVariableOp(v, x); b = Neg(x) ^a; c = Neg(b); d = ReadVariableOp(w) {dtype=float32} ^c")
    assert (clusters(result), code(result, "a")) == ("b c d", "resource-order")
    assert "'a' (AssignVariableOp) may write a resource before 'd'" in remarks(result)["a"].message


def test_a_cpu_joins_a_gpu_but_two_gpus_stay_apart():
    assert clusters(mark("a = Neg(x) @/cpu:0; b = Neg(a) @/gpu:0", *GPUS)) == "a b"
    assert code(mark("a = Neg(x) @/gpu:1; b = Neg(a) @/gpu:0", *GPUS), "a") == "devices"


def test_a_variable_on_the_cpu_stays_there():
    text = "h = VarHandleOp() {dtype=float32, shape=[2]} @/cpu:0; a = ReadVariableOp(h) {dtype=float32} @/cpu:0"
    assert code(mark(f"{text}; b = Neg(a) @/gpu:0", *GPUS), "a") == "devices"


def test_an_input_from_another_gpu_does_not_hold_up_a_neighbour():
    assert code(mark("a = Neg(x) @/gpu:0; o = Neg(x) @/gpu:1; b = AddV2(a, o) @/gpu:0", *GPUS), "a") == "remote-input"


@pytest.mark.parametrize(
    ("attribute", "jit", "expected"),
    [
        ("_XlaScope", "explicit", "a b | c"),
        ("_XlaScope", "on", "a b c"),
        ("_XlaInternalScope", "on", "a b | c"),
        ("_XlaInternalScope", "explicit", "a b c"),
    ],
)
def test_scopes(attribute, jit, expected):
    first, last = (f'{{_XlaCompile=true, {attribute}="{scope}"}}' for scope in "AB")
    assert clusters(mark(f"a = Neg(x) {first}; b = Neg(a) {first}; c = Neg(b) {last}", jit=jit)) == expected


def test_scopes_are_named():
    result = mark('a = Neg(x) {_XlaInternalScope="A"}; b = Neg(a) {_XlaInternalScope="B"}')
    assert code(result, "a") == "scope"
    assert "scope 'A', and the other in 'B'" in remarks(result)["a"].message


def test_siblings_do_not_merge():
    assert code(mark("a = Neg(x); b = Abs(x)"), "a") == "too-small"


# What is taken out again


@pytest.mark.parametrize(("size", "expected"), [(16_384, "clustered"), (16_385, "large-constant")])
def test_a_large_constant_that_is_used_outside(size, expected):
    text = f"a = Const() {{value=int8[{size}]({', '.join('1' * size)})}}; b = Abs(a); c = Abs(b); d = AsString(a)"
    assert code(mark(text), "a") == expected


def test_a_fill_that_is_used_only_outside():
    assert (
        code(mark(f"{SCALAR}; b = Abs(n); c = Abs(b); a = Fill(c, zero); d = AsString(a)"), "a") == "fill-used-outside"
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a = Abs(n); b = Reshape(x, a); c = Neg(b)", "recompiles"),
        ("a = Size(x); b = Cast(a) {DstT=float32}; c = Neg(b)", "root-shape"),
        ("b = Neg(x); c = Shape(b); a = Neg(c); d = RandomUniform(a) {dtype=float32}", "host-copy"),
    ],
)
def test_declustering(text, reason):
    assert code(mark(text, *GPUS[:2]), "a") == "clustered"
    assert code(mark(text, *GPUS[:2], decluster=True), "a") == reason


def test_a_host_value_that_is_needed_on_both_sides_is_cloned():
    text = "b = Shape(x); a = Neg(b); c = Cast(a) {DstT=float32}; d = RandomUniform(a) {dtype=float32}"
    result = mark(text, *GPUS[:2], decluster=True)
    assert clusters(result) == "a c"
    assert result.module.graph["d"].inputs[0].node == "a/declustered"


# Tensor lists

LIST = "shape = Const() {value=int32[1](2)}; size = Const() {value=int32[](3)}"
STACK = "b = TensorListStack(a, shape) {element_dtype=float32}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"a = TensorListReserve(shape, size) {{element_dtype=float32}}; {STACK}", "clustered"),
        (f"a = TensorListReserve(n, size) {{element_dtype=float32}}; {STACK}", "list-size"),
        (f"a = TensorListReserve(shape, size) {{element_dtype=float32}}; {STACK}; c = Mystery(a)", "list-escapes"),
    ],
)
def test_a_tensor_list_is_compiled_whole_or_not_at_all(text, reason):
    assert code(mark(f"{LIST}; {text}", tensor_lists=True), "a") == reason


def test_a_loop_that_changes_a_compile_time_constant():
    loop = "a = StatelessWhile(l, n, x) {cond=@test, body=@step}"
    params = "l: variant, k: int32, s: float32"
    test = f"func test({params}) -> (r: bool) {{; r = Const() {{value=bool[](false)}}; return r; }}"
    results = "l: variant, j: int32, r: float32"
    step = f"func step({params}) -> ({results}) {{; j = Abs(k); r = Reshape(s, k); return l, j, r; }}"
    result = mark(f"{LIST}; l = TensorListFromTensor(x, shape); {loop}; {test}; {step}", tensor_lists=True)
    assert code(result, "a") == "loop-varying-constant"


# The strict rules

HAZARDS = {
    "random": ("avoid_random_ops", "k = Const() {value=int32[2](1, 2)}; a = StatelessRandomUniform(k, k)"),
    "untested-op": ("avoid_untested_ops", "a = Lgamma(x)"),
    "cast-differs": ("avoid_untested_ops", "a = Cast(x) {DstT=uint8}"),
    "unsupported-form": ("avoid_untested_ops", "k = Const() {value=int32[](1)}; a = TopKV2(x, k) {sorted=false}"),
    "nan-differs": ("avoid_untested_ops", "a = Relu(x); b = IsNan(a)"),
    "hazard-in-callee": ("avoid_untested_ops", f"{CALL}; {function('r = Lgamma(s)')}"),
    "data-dependent-shape": ("avoid_dynamic_shapes", "b = Where(x); a = Neg(b)"),
    "varying-constant": ("avoid_dynamic_shapes", "a = Reshape(x, n)"),
    "unsteady-shape": (
        "avoid_dynamic_shapes",
        f"a = StatelessIf(p, x) {{Tout=(float32), then_branch=@f, else_branch=@g}}; {function('r = Neg(s)')};"
        + function(f"{SCALAR}; r = ConcatV2(s, s, zero)", "g"),
    ),
}


@pytest.mark.parametrize("reason", HAZARDS)
def test_each_strict_rule_has_its_own_option(reason):
    option, text = HAZARDS[reason]
    found = [code(mark(text, min_size=1, **options), "a") for options in ({}, {option: True}, {"strict": True})]
    assert found == ["clustered", reason, reason]


def test_a_shape_that_depends_on_data_is_followed_into_functions():
    body = "func f(s: int64) -> (r: int64) {; r = Neg(s); t = AsString(r); return r; }"
    result = mark(f"b = Where(x); a = f(b); {body}", strict=True)
    assert code(result, "r", "f") == "data-dependent-shape"


def test_the_manual_lists_every_reason_code():
    modules = encapsulate, splitting, reasons, recompiling, rules, vetting
    codes = {each.code for module in modules for each in vars(module).values() if isinstance(each, Reason)}
    page = (Path(__file__).parents[2] / "docs" / "xla.md").read_text("utf-8").partition("## Reason codes")[2]
    assert codes - set(re.findall("`([a-z-]+)`", page)) == set()
