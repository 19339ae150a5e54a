"""The options of `mark-for-compilation`, and the helpers that read and remove its marks."""

import pytest
from support import run
from xla.marked import clusters, code, mark, parse

import passman
from passman.passes import xla
from passman.passes.mark_for_compilation import MarkForCompilation

CHAIN = "a = Neg(x); b = Sin(a); c = Cos(b); d = Abs(c)"
ASKED = f"{CHAIN}; e = Exp(d) {{_XlaCompile=true}}"


@pytest.mark.parametrize(
    ("last", "expected"), [("Abs", "a b c d"), ("StopGradient", "a b c d"), ("Identity", "")], ids=str
)
def test_by_default_a_cluster_needs_four_ops_that_work(last, expected):
    assert clusters(run("mark-for-compilation", parse(CHAIN.replace("Abs", last)), "CPU:0")) == expected


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({"min_size": 5}, "", "too-small"),
        ({"max_size": 3}, "b c d", "max-size"),
        ({"include_ops": ("*s",)}, "c d", "not-included"),
        ({"exclude_ops": ("Neg", "Sin")}, "c d", "excluded"),
        ({"include": ("[bc]",)}, "b c", "not-included"),
        ({"exclude": ("a",)}, "b c d", "excluded"),
        ({"fuel": 0}, "", "out-of-fuel"),
        ({"fuel": 3}, "a b c", "clustered"),
        ({"jit": "explicit"}, "", "not-requested"),
    ],
    ids=str,
)
def test_options(options, expected, reason):
    result = mark(CHAIN, **options)
    assert (clusters(result), code(result, "a")) == (expected, reason)


@pytest.mark.parametrize("options", [{"exclude_ops": ("Tan",)}, {"exclude": ("r",)}], ids=str)
def test_an_excluded_node_is_not_compiled_through_its_callers(options):
    outer = "func f(s: float32) -> (t: float32) {; t = g(s); return t; }"
    inner = "func g(s: float32) -> (r: float32) {; o = Neg(s); q = Neg(o); r = Tan(q); return r; }"
    result = mark(f"{CHAIN}; e = f(d); {outer}; {inner}", **options)
    assert (clusters(result), clusters(result, "g"), code(result, "e")) == ("a b c d", "o q", "excluded-in-callee")


def test_fuel_is_shared_by_all_bodies():
    body = "func f(s: float32) -> (r: float32) {; o = Neg(s); q = Neg(o); r = Neg(q); return r; }"
    result = mark(f"{CHAIN}; {body}", fuel=6)
    assert (clusters(result), clusters(result, "f")) == ("a b c d", "o q")


@pytest.mark.parametrize(("jit", "expected"), [("on", "a b c d e"), ("explicit", "e"), ("off", "")])
def test_jit_levels(jit, expected):
    assert clusters(mark(ASKED, jit=jit)) == expected


@pytest.mark.parametrize(
    ("flags", "devices", "expected"),
    [
        ("", ["GPU:0"], "e"),
        ("--tf_xla_auto_jit=-1", ["GPU:0"], "e"),
        ("--tf_xla_auto_jit=2", ["GPU:0"], "a b c d e"),
        ("--tf_xla_auto_jit=2", [], "e"),
        ("--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit --other=1", [], "a b c d e"),
        ("'--tf_xla_auto_jit=single-gpu(2)'", ["GPU:0"], "a b c d e"),
        ("--tf_xla_auto_jit=single-gpu(2) --tf_xla_cpu_global_jit", [], "e"),
        ("--tf_xla_auto_jit=1 --tf_xla_max_cluster_size=3", ["GPU:0"], "a b | c d e"),
        ("--tf_xla_auto_jit=1 --tf_xla_max_cluster_size=3 --tf_xla_min_cluster_size=3", ["GPU:0"], "c d e"),
        ("--tf_xla_auto_jit=1 --tf_xla_clustering_fuel=2", ["GPU:0"], "a b"),
        ("--tf_xla_auto_jit=1 --tf_xla_ops_to_cluster=Sin,Cos", ["GPU:0"], "b c"),
    ],
)
def test_tf_xla_flags(monkeypatch, flags, devices, expected):
    monkeypatch.setenv("TF_XLA_FLAGS", flags)
    assert clusters(mark(ASKED, "CPU:0", *devices, jit="flags")) == expected


def test_the_environment_counts_only_when_asked_for(monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=-1")
    assert clusters(mark(CHAIN)) == "a b c d"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tf_xla_auto_jit=yes", "must be a whole number, not 'yes'"),
        ("--tf_xla_ops_to_cluster=MatMull", "MatMul"),
        ("--tf_xla_max_cluster_size=0", "must be at least 1"),
        ("--tf_xla_clustering_fuel=-1", "must be at least 0"),
        ("'open", "No closing quotation"),
    ],
)
def test_bad_flags(monkeypatch, flags, message):
    monkeypatch.setenv("TF_XLA_FLAGS", flags)
    with pytest.raises(passman.ir.PassmanError, match=f"TF_XLA_FLAGS.*{message}"):
        mark(CHAIN, jit="flags")


@pytest.mark.parametrize("option", ["min_size=-1", "max_size=0", "fuel=-1", "jit=maybe"])
def test_bad_options(option):
    with pytest.raises(passman.ir.UsageError, match=option.partition("=")[0]):
        run(f"mark-for-compilation{{{option}}}", parse(CHAIN))


def test_new_marks_replace_old_ones():
    once = mark(CHAIN).module
    assert run(MarkForCompilation(), once, "CPU:0").module is once
    assert run(MarkForCompilation(min_size=5), once, "CPU:0").module == parse(CHAIN)


def test_a_mark_stops_tensorflow_from_marking_again():
    assert mark(CHAIN).module.graph["a"].attrs["_XlaAlreadyClustered"] is True


# The helpers


def test_reading_and_removing_marks():
    before, graph = parse(CHAIN).graph, mark(CHAIN, max_size=2).module.graph
    assert [xla.xla_cluster(graph[name]) for name in "xad"] == [None, "cluster_0", "cluster_1"]
    assert xla.remove_from_xla_cluster(graph["a"]) == before["a"]
    assert xla.remove_from_xla_cluster(graph["x"]) is graph["x"]
    assert list(xla.xla_clusters(xla.without_xla_clusters(graph, ["cluster_0"]))) == ["cluster_1"]
    assert xla.without_xla_clusters(graph) == before
    assert xla.without_xla_clusters(before) is before


def test_resource_and_reference_tests():
    module = parse(
        "read = ReadVariableOp(v) {dtype=float32}; r = VariableV2() {dtype=float32, shape=[2]};"
        "alias = Identity(r); copy = Identity(alias); negated = Neg(r); unknown = Mystery(r)"
    )
    assert [n.name for n in module.graph if xla.has_resource_input_or_output(module, n)] == ["v", "w", "read"]
    assert [n.name for n in module.graph if xla.has_forwarded_ref_input(module.body(), n)] == ["alias"]
