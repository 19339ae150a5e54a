"""The placer's rules, one at a time."""

import attrs
import pytest
from hypothesis import given
from placement.cases import R, S, cases, sparse_update, tied, variable
from sketches import F32, call, function, placeholder
from support import TASK, build, devices

from passman import ir
from passman.ir import facts
from passman.placement import PlacementError, place

WORKSTATION = devices("CPU:0", "GPU:0", "GPU:1")
CPUS = devices("CPU:0", "CPU:1", "CPU:2")
PS, WORKER0, WORKER1 = (
    f"/job:{job}/replica:0/task:{task}/device:" for job, task in [("ps", 0), ("worker", 0), ("worker", 1)]
)
JOBS = devices(PS + "CPU:0", WORKER0 + "CPU:0", WORKER0 + "GPU:0", WORKER1 + "CPU:0", WORKER1 + "GPU:0")


def placed(make, cluster=WORKSTATION, body=None, **options):
    placement = place(build(make).body(body), cluster, **options)
    return {node.name: str(placement.device_of(node.name)).removeprefix(TASK) for node in placement.body}


def neg(e, name="neg", device="", value=None, **more):
    return e.add("Neg", value or placeholder(e), name=name, device=device, **more)


def read(e, handle, name="read", device=""):
    return e.add("ReadVariableOp", handle, dtype=F32, name=name, device=device)


@pytest.mark.parametrize(
    ("pin", "expected"),
    [
        ("", "GPU:0"),
        ("/", "GPU:0"),
        ("/cpu:0", "CPU:0"),
        ("/CPU:*", "CPU:0"),
        ("/device:CPU", "CPU:0"),
        ("/device:*:1", "GPU:1"),
        ("/device:GPU:01/job:localhost", "GPU:1"),
        ("/cpu:0/gpu:1", "GPU:1"),
    ],
)
def test_spellings(pin, expected):
    assert placed(lambda e: neg(e, device=pin), soft=False)["neg"] == expected


def test_devices_are_ordered_as_strings():
    assert placed(neg, devices("CPU:2", "CPU:10"))["neg"] == "CPU:10"


def test_kernels_depend_on_dtype_and_priority():
    def make(e):
        x, text = placeholder(e), placeholder(e, "text", dtype=S)
        return [
            e.add("Add", x, x, name="sum"),
            e.add("Add", text, text, name="joined"),
            e.add("OptionalFromValue", x, name="optional"),
            e.add("OptionalFromValue", x, name="pinned", device="/gpu:1"),
        ]

    where = placed(make)
    assert [where[name] for name in ("sum", "joined", "optional", "pinned")] == ["GPU:0", "CPU:0", "CPU:0", "GPU:1"]


def test_kernels_depend_on_strings_too():
    def make(e):
        x = placeholder(e)
        layouts = [
            e.add("SpaceToDepth", x, block_size=2, data_format=f, name=f, device="/cpu:0") for f in ("NHWC", "NCHW")
        ]
        return [*layouts, e.add("GatherNd", x, e.constant([0]))]

    where = placed(make)
    assert [where[name] for name in ("NHWC", "NCHW", "GatherNd")] == ["CPU:0", "GPU:0", "GPU:0"]


def test_nodes_of_one_kind_have_the_same_kernels():
    kernels = (kernel for op in facts.op_names() for kernel in facts.kernels(op))
    literals = {(name, value) for kernel in kernels for name, values in kernel.literals.items() for value in values}
    assert literals
    assert all(ir.Attrs({name: value}).typing for name, value in literals)


def test_an_unknown_op_stays_on_the_cpu_unless_pinned():
    where = placed(lambda e: [e.add("Custom", name="free"), e.add("Custom", name="pinned", device="/gpu:1")])
    assert where == {"free": "CPU:0", "pinned": "GPU:1"}


def test_an_xla_device_is_used_only_on_request():
    cluster = devices("CPU:0", "XLA_GPU:0")
    where = placed(
        lambda e: [e.add("NoOp", name="free"), e.add("NoOp", name="asks", device="/device:XLA_GPU:0")], cluster
    )
    assert where == {"free": "CPU:0", "asks": "XLA_GPU:0"}


# Colocation


@pytest.mark.parametrize("soft", [True, False])
def test_a_reader_gives_way_to_its_variable(soft):
    where = placed(lambda e: read(e, variable(e, device="/cpu:1"), device="/cpu:2"), CPUS, soft=soft)
    assert where == {"v": "CPU:1", "read": "CPU:1"}


def test_the_first_reader_decides_for_a_variable_with_no_pin():
    def make(e):
        v = variable(e)
        return [read(e, v, "first", "/cpu:2"), read(e, v, "second", "/cpu:1")]

    assert set(placed(make, CPUS).values()) == {"CPU:2"}


def test_only_an_input_that_takes_a_reference_is_tied_to_it():
    def make(e):
        v = e.add("VariableV2", dtype=F32, shape=[2], name="v", device="/cpu:1")
        return [e.add("Assign", v, placeholder(e), name="assign"), neg(e, value=v)]

    where = placed(make, CPUS)
    assert (where["assign"], where["neg"]) == ("CPU:1", "CPU:0")


def test_identity_n_may_take_variables_from_two_devices():
    where = placed(lambda e: e.add("IdentityN", variable(e, "a", "/cpu:1"), variable(e, "b", "/cpu:2")), CPUS)
    assert where == {"a": "CPU:1", "b": "CPU:2", "IdentityN": "CPU:0"}


def test_class_passes_a_pin_on():
    assert placed(lambda e: [neg(e, "a", "/gpu:1"), neg(e, "b", **tied("a"))], soft=False)["b"] == "GPU:1"


def test_soft_placement_forgets_clashing_pins_of_plain_nodes():
    where = placed(lambda e: [neg(e, "a", "/cpu:1"), neg(e, "b", "/cpu:2", **tied("a"))], CPUS)
    assert where["a"] == where["b"] == "CPU:0"


def test_soft_placement_gives_up_a_tie_between_variables():
    module = build(lambda e: [variable(e, "a", "/cpu:1"), variable(e, "b", "/cpu:2", **tied("a"))])
    placement = place(module.body(), CPUS)
    assert (placement.device_of("a").id, placement.device_of("b").id) == (1, 2)
    assert placement.untied == [("b", "a")]
    assert "ignored-tie" in [step.kind for step in placement.explain("b")]


def test_a_list_of_strings_stays_on_the_cpu():
    def make(e):
        shape = placeholder(e, dtype=ir.DType.INT32)
        texts = e.add("EmptyTensorList", shape, shape, element_dtype=S)
        return e.add("TensorListLength", e.add("Identity", texts), name="length")

    assert placed(make)["length"] == "CPU:0"


# Heuristics


@pytest.mark.parametrize(("users", "expected"), [(["/cpu:1", "/cpu:1"], "CPU:1"), (["/cpu:1", "/cpu:2"], "CPU:0")])
def test_a_generator_joins_its_users_if_they_agree(users, expected):
    def make(e):
        constant = e.constant(1.0, name="constant")
        return [neg(e, device=pin, value=constant) for pin in users]

    assert placed(make, CPUS)["constant"] == expected


@pytest.mark.parametrize(("op", "expected"), [("Shape", "CPU:1"), ("Rank", "CPU:1"), ("ShapeN", "CPU:0")])
def test_metadata_stays_with_its_input(op, expected):
    assert placed(lambda e: e.add(op, neg(e, device="/cpu:1")), CPUS)[op] == expected


@pytest.mark.parametrize(("after", "expected"), [("/cpu:1", "CPU:1"), ("/device:CPU:1", "CPU:0")])
def test_an_identity_follows_neighbours_that_spell_their_pins_alike(after, expected):
    where = placed(lambda e: neg(e, device=after, value=e.add("Identity", neg(e, device="/cpu:1"))), CPUS)
    assert where["Identity"] == expected


# Jobs and tasks


@pytest.mark.parametrize(
    ("pin", "expected"),
    [
        ("", WORKER0 + "GPU:0"),
        ("/job:ps", PS + "CPU:0"),
        ("/task:1", WORKER1 + "GPU:0"),
        ("/job:worker/cpu:0", WORKER0 + "CPU:0"),
        ("/job:ps/gpu:0", PS + "CPU:0"),
    ],
)
def test_soft_placement_stays_within_the_job_and_task(pin, expected):
    assert placed(lambda e: neg(e, device=pin), JOBS)["neg"] == expected


def test_a_worker_reads_a_variable_on_the_parameter_server():
    where = placed(
        lambda e: neg(e, device="/job:worker", value=read(e, variable(e, device="/job:ps"), device="/job:worker")), JOBS
    )
    assert where == {"v": PS + "CPU:0", "read": PS + "CPU:0", "neg": WORKER0 + "GPU:0"}


def test_soft_placement_does_not_join_tasks():
    module = build(lambda e: [neg(e, "a", "/job:ps"), neg(e, "b", "/job:worker", **tied("a"))])
    assert place(module.body(), JOBS).untied == [("b", "a")]
    with pytest.raises(PlacementError):
        place(module.body(), JOBS, soft=False)


# Function bodies

READER = function("reader", lambda e, v: neg(e, value=read(e, v)), [("v", R)])


def test_a_body_runs_on_its_callers_device_but_reads_a_variable_where_it_lives():
    where = placed(lambda e: call(e, READER, variable(e, device="/cpu:1"), device="/cpu:2"), CPUS, "reader")
    assert (where["read"], where["neg"]) == ("CPU:1", "CPU:2")


def test_callers_that_differ_leave_some_nodes_open():
    def make(e):
        v = variable(e, device="/cpu:1")
        return [call(e, READER, v, device=pin) for pin in ("/cpu:0", "/cpu:2")]

    assert place(build(make).body("reader"), CPUS).varies == ["neg"]


def test_a_function_that_nothing_calls_makes_no_claim_about_its_resources():
    inner = function("inner", lambda e, table: e.add("LookupTableSizeV2", table, name="size"), [("table", R)])
    outer = function("outer", lambda e, table: call(e, inner, table), [("table", R)])
    module = build(placeholder).with_functions([outer, inner])
    assert place(module.body("inner"), WORKSTATION).device_of("size").type == "CPU"


def test_a_recursive_function_that_returns_no_resource_is_placed():
    again = function("again", lambda e, a: e.add("PartitionedCall", a, f="again", Tout=[F32], name="inner"))
    assert placed(lambda e: call(e, again, placeholder(e), device="/gpu:1"), body="again")["inner"] == "GPU:1"


# Explanations


def test_soft_placement_says_what_it_moved_and_why():
    placement = place(build(sparse_update).body(), WORKSTATION)
    assert [node.name for node, moved in zip(placement.body, placement.moved, strict=True) if moved] == ["table"]
    assert [(step.kind, step.node) for step in placement.explain("table")] == [
        ("pin", "table"),
        ("resource", "update"),
        ("kernel", "update"),
        ("soft", "table"),
        ("choice", "table"),
    ]


@given(cases)
def test_every_node_has_an_explanation_that_ends_at_its_device(case):
    module, cluster = case
    for body in module.bodies():
        placement = place(body, cluster, lenient=True)
        for node in body:
            assert f"{node.name!r} goes to {placement.device_of(node.name)}" in placement.explain(node.name)[-1].text


@pytest.mark.parametrize("cluster", [(), (attrs.evolve(CPUS[0], task=None),)])
def test_a_cluster_needs_devices_with_full_names(cluster):
    with pytest.raises(ir.UsageError, match=r"no devices|needs a job"):
        placed(neg, cluster)
