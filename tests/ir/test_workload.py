"""The workload: declaring it, focusing on its steps, and keeping it through edits."""

import pytest
from tensorflow_runs import run_step

from passman import PassManager, ir
from passman.cli.target import _parse_feeds
from passman.ir import Shape
from passman.ir.inference import infer_step
from passman.ir.workload import MAX_STEPS, current_step, focused, with_workload, workload

TWO_SIGNATURES = """
signature serving_default(x = x: [?,?], mask = mask: [?,4]) -> (out = y)
signature embed(x = e: [?,3]) -> (out = z)
x = Placeholder() {dtype = float32, shape = [?,?]}
mask = Placeholder() {dtype = float32, shape = [?,4]}
e = Placeholder() {dtype = float32, shape = [?,3]}
y = Mul(x, mask) {T = float32}
z = Tanh(e) {T = float32}
"""


@pytest.fixture
def model():
    return ir.parse(TWO_SIGNATURES)


def described(module):
    return [str(step) for step in workload(module).steps]


def test_only_the_batch_size_is_assumed(model):
    [step] = workload(model).steps
    assert str(step) == "serving_default(x=[1,?], mask=[1,4])"
    assert step.assumptions == ("the unknown batch size of 'x', 'mask' is 1",)
    assert (step.is_static, step.open_inputs) == (False, ("x",))


def test_the_batch_size_of_one_input_holds_for_the_others(model):
    [step] = workload(with_workload(model, [{"x": (8, 4)}])).steps
    assert str(step) == "serving_default(x=[8,4], mask=[8,4])"
    assert step.is_static and step.assumptions == ("the unknown batch size of 'mask' is 8",)


def test_each_signature_takes_its_own_feeds(model):
    declared = with_workload(model, [{"mask": (2, 4)}, {"mask": (5, 4)}], signatures=["embed", "serving_default"])
    assert described(declared) == [
        "embed(x=[1,3])",
        "serving_default(x=[2,?], mask=[2,4])",
        "serving_default(x=[5,?], mask=[5,4])",
    ]
    assert described(with_workload(model, [{"x": (7, 3)}], signatures=["embed"])) == ["embed(x=[7,3])"]
    with pytest.raises(ir.UsageError, match="no signature 'embd'; did you mean 'embed'"):
        with_workload(model, signatures=["embd"])


def test_focusing_keeps_the_workload_and_its_order(model):
    module = with_workload(model, [{"x": (n, 4)} for n in (1, 2, 3)])
    whole = workload(module)
    assert focused(module, whole.steps[0]) is module
    for step in (*reversed(whole.steps), whole.steps[1]):
        module = focused(module, step)
        assert (ir.step(module), current_step(module), workload(module)) == (step.signature, step, whole)
        assert infer_step(module).type(ir.Value("y")).shape == step.signature.shapes["x"]
    assert described(ir.parse(ir.to_text(module))) == described(module)
    assert described(ir.with_step(module, {"x": (9, 4)})) == ["serving_default(x=[9,4], mask=[9,4])"]


def test_focusing_on_the_default_step_gives_up_no_sink():
    bare = ir.parse(
        "x = Placeholder() {dtype = float32, shape = [?]}\ny = Tanh(x) {T = float32}\ns = Shape(x) {T = float32}"
    )
    bare = ir.from_bytes(ir.to_bytes(bare), ir.Container.GRAPH_DEF)
    [step] = workload(bare).steps
    module = focused(bare, step)
    assert ir.step(module).shapes == {"x:0": Shape([1])} and workload(module) == workload(bare)
    assert "s" in PassManager("prune").run(module).module.graph


def test_the_workload_survives_renames_and_passes(model):
    declared = with_workload(model, [{"x": (n, 4)} for n in (1, 2)], fetches=["y"])
    edit = declared.body().edit()
    edit.rename("y", "product")
    later = PassManager("clean-up").run(edit.finish()).module
    assert described(later) == described(declared) and workload(later).assumptions == workload(declared).assumptions
    second = focused(later, workload(declared).steps[1])
    assert (ir.step(second).roots, ir.step(second).shapes["x"]) == (("product",), Shape([2, 4]))


def test_the_number_of_shapes_is_bounded(model):
    many = workload(with_workload(model, [{"x": (n, 4), "mask": (n, 4)} for n in range(1, 41)]))
    assert len(many.steps) == MAX_STEPS and "of 40 shapes" in many.assumptions[0]


def test_the_nth_mention_of_a_feed_makes_the_nth_shape():
    assert _parse_feeds(("a=1", "b=5", "c=3", "a=2", "c=4")) == [
        {"a": Shape([1]), "b": Shape([5]), "c": Shape([3])},
        {"a": Shape([2]), "b": Shape([5]), "c": Shape([4])},
    ]
    with pytest.raises(ir.UsageError, match="'a' 2 shapes, 'b' 3 shapes"):
        _parse_feeds(("a=1", "a=2", "b=1", "b=2", "b=3"))


def behind_an_iterator(tf, v1):
    rows = tf.data.Dataset.from_tensor_slices(v1.placeholder(tf.float32, [None, 4]))
    iterator = v1.data.Iterator.from_structure(tf.float32, [16, 4])
    iterator.make_initializer(rows.batch(16, drop_remainder=True), name="start")
    return iterator.get_next(name="batch")


def behind_a_handle(tf, v1):
    v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(tf.ones([16, 4]))).string_handle()
    return v1.data.Iterator.from_string_handle(v1.placeholder(tf.string, []), tf.float32, [16, 4]).get_next("batch")


def behind_a_reader_and_two_queues(tf, v1):
    _, line = v1.TextLineReader().read(v1.train.string_input_producer(["rows.csv"]))
    return v1.train.batch([tf.stack(tf.io.decode_csv(line, [0.0] * 4))], 16, name="batch")


def behind_a_fed_queue(tf, v1):
    queue = tf.queue.FIFOQueue(4, [tf.float32], [[16, 4]])
    tf.group(queue.enqueue(v1.placeholder(tf.float32, [16, 4])), queue.close())
    return queue.dequeue("batch")


def behind_its_own_dataset(tf, v1):
    return v1.data.make_initializable_iterator(tf.data.Dataset.from_tensors(tf.ones([16, 4])).repeat()).get_next()


@pytest.mark.parametrize(
    "pipeline",
    [behind_an_iterator, behind_a_handle, behind_a_reader_and_two_queues, behind_a_fed_queue, behind_its_own_dataset],
)
def test_the_step_is_what_follows_an_input_pipeline(pipeline):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        tf.tanh(pipeline(tf, tf.compat.v1), name="y")
    module = ir.from_bytes(graph.as_graph_def().SerializeToString())
    assert ir.step(module).roots == ("y",)
    assert ir.step(module).shapes == ({} if pipeline is behind_its_own_dataset else {"batch:0": Shape([16, 4])})
    assert run_step(module)["y:0"].shape == run_step(PassManager("default").run(module).module)["y:0"].shape == (16, 4)
