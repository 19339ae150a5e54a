"""Files of requests, and Serving's warm-up file. TensorFlow writes and reads the records."""

import attrs
import numpy as np
import pytest

from passman import ir
from passman.cli.target import Target
from passman.ir.formats.prediction_logs import decode_log, encode_log
from passman.ir.formats.records import encode_records, read_records
from passman.ir.formats.warm_up import MAX_RECORDS, PATH, warm_up
from passman.ir.workload import MAX_STEPS, with_workload, workload

tf = pytest.importorskip("tensorflow")

# Serialized by the classes of tensorflow-serving-api 2.21.
PREDICT = bytes.fromhex("322c0a2a0a071a0573636f7265121f0a0178121a080112081202080112020803220c0000803f0000004000004040")
CLASSIFY = bytes.fromhex("12220a200a0a0a016d1a05706172736512120a100a0e0a0c0a0a0a016112051a030a0101")
REGRESS = bytes.fromhex("1a2b0a29122712250a0e0a0c0a0a0a016112051a030a010112130a110a0f0a0673686172656412051a030a0101")
MULTI = bytes.fromhex("222c0a2a0a090a071a0570617273650a090a071a0573636f726512120a100a0e0a0c0a0a0a016112051a030a0101")
SESSION_RUN = bytes.fromhex(
    "2a2c0a2a0a071a0573636f7265121f0a0178121a080112081202080112020803220c0000803f0000004000004040"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, module = tmp_path_factory.mktemp("requests") / "model", tf.Module()
    module.table, module.count = tf.Variable(tf.ones([10, 3])), tf.Variable(0.0)
    ids, floats = tf.TensorSpec([None, None], tf.int32, "ids"), tf.TensorSpec([None, 3], name="x")
    functions = {
        "serving_default": (lambda ids: tf.gather(module.table, ids), ids),
        "score": (
            lambda x: tf.nn.softmax(x @ tf.transpose(module.table)),
            floats,
        ),
        "count": (lambda x: x + module.count.assign_add(1.0), floats),
        "checked": (lambda x: tf.debugging.check_numerics(1 / (x - 0.5), "x"), floats),
        "indexed": (lambda x: tf.gather(module.table, tf.cast(100 * x, tf.int32)), floats),
        "paired": (lambda x: tf.reshape(x, [-1, 6]), floats),
        "inverse": (lambda x: tf.linalg.inv(tf.transpose(x) @ x), floats),
        "parse": (lambda inputs: tf.strings.length(inputs), tf.TensorSpec([None], tf.string, "inputs")),
    }
    signatures = {
        name: tf.function(f, autograph=False).get_concrete_function(*specs) for name, (f, *specs) in functions.items()
    }
    tf.saved_model.save(module, str(path), signatures)
    return path


def declared(model, *requests, **flags):
    with Target(model, requests=requests, **flags).module() as module:
        return module


def steps_of(model, *requests, **flags):
    return [f"{step} x{len(step.requests)}" for step in workload(declared(model, *requests, **flags)).steps]


def written(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def example(**features):
    made = tf.train.Example()
    for name, values in features.items():
        feature = made.features.feature[name]
        (feature.float_list if isinstance(values[0], float) else feature.int64_list).value.extend(values)
    return made.SerializeToString()


def call(length):
    return encode_log("serving_default", {"ids": ir.Tensor.of([[1] * length])})


def test_records_are_tensorflows(tmp_path):
    records = [b"", b"a", bytes(range(256)) * 100]
    assert written(tmp_path / "plain", records).read_bytes() == encode_records(records)
    assert list(read_records(written(tmp_path / "packed", records, "GZIP"))) == records


def test_logs_are_servings():
    assert encode_log("score", {"x": ir.Tensor.of([[1.0, 2.0, 3.0]])}) == PREDICT
    for record in (PREDICT, SESSION_RUN):
        [request] = decode_log(record)
        assert (request.signature, request.arrays["x"].tolist()) == ("score", [[1, 2, 3]])
    for record, names in [(CLASSIFY, ["parse"]), (REGRESS, ["serving_default"]), (MULTI, ["parse", "score"])]:
        assert [request.signature for request in decode_log(record)] == names
        [only] = decode_log(record)[0].arrays["inputs"]
        assert set(tf.train.Example.FromString(only).features.feature) == {"a", *["shared"] * (record is REGRESS)}


def test_an_npz_gives_its_shapes(model, tmp_path):
    np.savez(path := tmp_path / "x.npz", ids=np.ones((2, 7), np.int64))
    assert workload(declared(model, path)).steps[0].requests[0]["ids"].dtype == np.int32
    assert steps_of(model, path) == steps_of(model, path, feeds=("ids=?,7",))[-1:] == ["serving_default(ids=[2,7]) x1"]
    assert steps_of(model, path, feeds=("ids=1,3",)) == [
        "serving_default(ids=[1,3]) x0",
        "serving_default(ids=[2,7]) x1",
    ]
    assert steps_of(model, cluster_text=f'local{{inputs="{path}"}}') == ["serving_default(ids=[2,7]) x1"]


def test_a_warm_up_file_gives_its_most_frequent_shapes(model, tmp_path):
    path = written(tmp_path / "logs", [*map(call, [*range(1, 41), 30, 30, 9]), PREDICT, PREDICT, CLASSIFY])
    assert steps_of(model, path)[:3] == [
        "serving_default(ids=[1,30]) x3",
        "serving_default(ids=[1,9]) x2",
        "score(x=[1,3]) x2",
    ]
    whole = workload(declared(model, path))
    assert len(whole.steps) == MAX_STEPS and "most frequent of 42 shapes" in whole.assumptions[0]
    assert steps_of(model, path, signatures=("parse",)) == ["parse(inputs=[1]) x1"]


def test_examples_are_parsed_or_handed_over_whole(model, tmp_path):
    records = [example(ids=[1] * n, x=[1.0, 2.0, float(n)]) for n in (2, 5, 5)]
    path = written(tmp_path / "examples", records)
    assert steps_of(model, path) == ["serving_default(ids=[1,5]) x2", "serving_default(ids=[1,2]) x1"]
    [batched] = workload(declared(model, path, signatures=("score",), feeds=("x=2,3",))).steps
    assert [request["x"][:, 2].tolist() for request in batched.requests] == [[2, 5], [5, 2]]
    [whole] = workload(declared(model, path, signatures=("parse",), feeds=("inputs=3",))).steps
    assert whole.requests[0]["inputs"].tolist() == records


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no requests"),
        (b"some text that is no record", "no TFRecord file"),
        (encode_records([PREDICT])[:-1], "record 1 is damaged or cut short"),
        (encode_records([PREDICT]) + b"x", "record 2 is damaged"),
        (encode_records([b"\xff\xff"]), "neither"),
        (encode_records([example(other=[1])]), "no feature for the input 'ids'"),
        (encode_records([encode_log("gone", {"x": ir.Tensor.of(1.0)})]), "no signature 'gone'"),
        (encode_records([encode_log("score", {"x": ir.Tensor.of([[1.0]])})]), r"model declares \[\?,3\]"),
        (encode_records([encode_log("score", {"x": ir.Tensor.of([["a"] * 3])})]), "takes float32"),
        (encode_records([encode_log("score", {"x": attrs.evolve(ir.Tensor.of(1.0), shape=(10**9, 3))})]), "1 GB"),
        (b"PK\x03\x04 and no more", "not an .npz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(model, tmp_path, data, message):
    (path := tmp_path / "bad").write_bytes(data)
    with pytest.raises(ir.UsageError, match=f"bad: .*{message}"):
        declared(model, path)


def test_warm_up_requests_run_and_the_users_stay_first(model, tmp_path):
    np.savez(real := tmp_path / "x.npz", ids=np.full((2, 7), 9))
    module = declared(model, real, signatures=("serving_default", "score"), feeds=("x=4,3",))
    ir.write(module, first := tmp_path / "first", extra_files=warm_up(module).files)
    records = [record.numpy() for record in tf.data.TFRecordDataset(str(first / PATH))]
    loaded = tf.saved_model.load(str(first))
    outputs = [
        loaded.signatures[r.signature](**{k: tf.constant(a) for k, a in r.arrays.items()})
        for [r] in map(decode_log, records)
    ]
    assert [output["output_0"].shape for output in outputs] == [(2, 7, 3), (4, 10)]

    again = warm_up(declared(first, signatures=("serving_default",), feeds=("ids=2,7",)))
    assert (again.data, len(again.steps), again.notes) == (None, 1, ())
    more = warm_up(declared(first, signatures=("score",), feeds=("x=5,3",)))
    assert more.data.startswith((first / PATH).read_bytes()) and len(more.data) > (first / PATH).stat().st_size
    for data, reason in [(encode_records([PREDICT] * MAX_RECORDS), "1,000 records"), (b"odd", "cannot read it")]:
        (first / PATH).write_bytes(data)
        full = warm_up(declared(first, signatures=("score",), feeds=("x=5,3",)))
        assert full.data is None and reason in full.notes[0]


@pytest.mark.parametrize(
    ("signature", "feeds", "reason"),
    [
        ("serving_default", {}, "the shape of 'ids' is not known"),
        ("serving_default", {"ids": (1, 4)}, "'ids' is int32"),
        ("count", {}, "(AssignAddVariableOp) may change state"),
        ("checked", {}, "(CheckNumerics) may refuse"),
        ("indexed", {}, "(Cast) may refuse"),
        ("inverse", {}, "(MatrixInverse) may refuse"),
        ("paired", {}, "cannot be worked out"),
    ],
)
def test_no_warm_up_request_may_fail_or_change_state(model, signature, feeds, reason):
    made = warm_up(with_workload(ir.read(model), [feeds], signatures=[signature]))
    assert (made.files, made.steps) == ({}, ()) and reason in made.notes[0]


def test_inputs_that_were_seen_to_run_will_do(model):
    module, ids = with_workload(ir.read(model), [{"ids": (1, 2)}]), np.int32([[3, 4]])
    made = warm_up(module, {str(workload(module).steps[0]): {"ids": ids}})
    assert made.data == encode_records([encode_log("serving_default", {"ids": ir.Tensor.of(ids)})])
