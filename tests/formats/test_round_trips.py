"""What goes in comes out, whatever the container and the encoding."""

import gzip
import tracemalloc

import attrs
import numpy as np
import pytest
from formats import samples
from formats.samples import canonical, load, message, store
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

import passman
from passman import ir
from passman.ir.wire import schema

FILES = [
    ("GraphDef", "model.pb"),
    ("GraphDef", "model.pbtxt"),
    ("GraphDef", "model.pb.gz"),
    ("GraphDef", "model.pbtxt.gz"),
    ("MetaGraphDef", "model.meta"),
    ("MetaGraphDef", "model.meta.txt"),
    ("MetaGraphDef", "model.meta.gz"),
    ("MetaGraphDef", "model.meta.pbtxt.gz"),
    ("SavedModel", "saved_model.pb"),
    ("SavedModel", "saved_model.pbtxt"),
]


def convert(source, target):
    ir.write(passman.PassManager("none", price=False).run(ir.read(source)).module, target)
    return target


@pytest.mark.parametrize(("kind", "name"), FILES)
def test_every_form_comes_back_equal(kind, name, tmp_path):
    source = store(message(kind), tmp_path / "in" / name, "txt" in name)
    assert canonical(load(kind, convert(source, tmp_path / "out" / name), "txt" in name)) == canonical(message(kind))


@pytest.mark.parametrize("kind", samples.TEXTS)
@pytest.mark.parametrize("is_text", [False, True])
def test_content_decides_the_form_and_a_plain_name_keeps_it(kind, is_text, tmp_path):
    written = convert(store(message(kind), tmp_path / "misnamed.pb", is_text), tmp_path / "out")
    if kind == "SavedModel":
        written /= "saved_model.pbtxt" if is_text else "saved_model.pb"
    assert load(kind, written, is_text) == message(kind)


@pytest.mark.parametrize("source", samples.TEXTS)
@pytest.mark.parametrize(("kind", "name"), FILES)
def test_conversions_keep_all_that_the_new_container_can_hold(source, kind, name, tmp_path):
    written = load(kind, convert(store(message(source), tmp_path / "in"), tmp_path / "out" / name), "txt" in name)
    meta = written.meta_graphs[0] if kind == "SavedModel" else written
    assert (meta if kind == "GraphDef" else meta.graph_def) == message("GraphDef")
    if "GraphDef" not in (source, kind):
        assert meta == message("MetaGraphDef")
    if kind == "SavedModel":
        assert meta.meta_info_def.tags == ["serve"]


def parts(model):
    meta = model.meta_graphs[0]
    graph, function = meta.graph_def, meta.graph_def.library.function[0]
    constant = graph.node[1].attr["value"]
    inside = [function, function.signature, function.signature.input_arg[0], function.node_def[0], graph.library]
    return [model, meta, meta.signature_def["serving_default"], graph, *graph.node, constant, constant.tensor, *inside]


def test_unknown_fields_survive_everywhere(tmp_path):
    model = message("SavedModel")
    for part in parts(model):
        part.MergeFromString(samples.UNKNOWN_FIELD)
    written = convert(store(model, tmp_path / "in" / "saved_model.pb"), tmp_path / "out" / "saved_model.pb")
    assert written.read_bytes().count(samples.UNKNOWN_FIELD) == len(parts(model))
    assert canonical(load("SavedModel", written)) == canonical(model)


def test_text_is_refused_rather_than_lose_an_unknown_field(tmp_path):
    graph = message("GraphDef")
    graph.node[0].MergeFromString(samples.UNKNOWN_FIELD)
    with pytest.raises(ir.ModelError, match=r"out\.pbtxt: .* write it as binary"):
        convert(store(graph, tmp_path / "in.pb"), tmp_path / "out.pbtxt")
    assert not (tmp_path / "out.pbtxt").exists()


def test_an_edit_changes_only_what_it_touches():
    graph = message("GraphDef")
    module = ir.from_bytes(graph.SerializeToString())
    nodes = [attrs.evolve(n, attrs=n.attrs | {"_note": 1}) if n.name == "scale" else n for n in module.graph]
    edited = module.with_graphs({None: attrs.evolve(module.graph, nodes=tuple(nodes))})
    graph.node[1].attr["_note"].i = 1
    assert canonical(schema.message("GraphDef").FromString(ir.to_bytes(edited))) == canonical(graph)


def test_variables_and_assets_are_carried_but_not_the_fingerprint(tmp_path):
    source = samples.saved_model(tmp_path / "in")
    (source / ".git").mkdir()
    (source / ".git" / "HEAD").touch()
    (source / "debug").mkdir()
    for _ in range(2):  # the second time, over an output that has a fingerprint
        written = samples.files(convert(source, tmp_path / "out"))
        assert written.pop("saved_model.pb") and written == samples.COMPANIONS
        assert (tmp_path / "out" / "debug").is_dir()
        (tmp_path / "out" / "fingerprint.pb").touch()


def test_linked_variables_become_copies(tmp_path):
    source = samples.saved_model(tmp_path / "in")
    (source / "variables").symlink_to((source / "variables").rename(tmp_path / "blobs"))
    written = convert(source, tmp_path / "out")
    assert samples.COMPANIONS.items() <= samples.files(written).items()
    assert not any(path.is_symlink() for path in written.rglob("*"))


def test_a_source_that_has_gone_is_an_error_not_a_model_without_variables(tmp_path):
    module = ir.read(samples.saved_model(tmp_path / "in"))
    (tmp_path / "in").rename(tmp_path / "moved")
    with pytest.raises(ir.ModelError, match="the folder is gone"):
        ir.write(module, tmp_path / "out")


def test_gzip_output_is_the_same_to_the_byte(tmp_path):
    written = convert(store(message("GraphDef"), tmp_path / "in.pb"), tmp_path / "out.pb.gz").read_bytes()
    assert written[3:8] == bytes(5)  # neither a file name nor a time
    assert gzip.decompress(written) == ir.to_bytes(ir.read(tmp_path / "in.pb"))


@pytest.mark.parametrize("pattern", [b"\0", b"\\", b"a", b"\"\\'1\n", np.random.default_rng(0).bytes(9973)], ids=len)
def test_long_weights_in_text_are_read_exactly_and_in_little_memory(pattern, tmp_path):
    data = (pattern * 100_000)[:100_000]
    graph = message("GraphDef")
    tensor = graph.node[1].attr["value"].tensor
    tensor.CopyFrom(type(tensor)(dtype="DT_UINT8", tensor_shape={"dim": [{"size": len(data)}]}, tensor_content=data))
    (tmp_path / "in.pbtxt").write_text(text_format.MessageToString(graph), "utf-8")
    ir.from_bytes(graph.SerializeToString())  # loads the schemas
    tracemalloc.start()
    try:
        assert ir.read(tmp_path / "in.pbtxt").graph["scale"].attrs["value"].data == data
        assert tracemalloc.get_traced_memory()[1] < 50 * len(data)
    finally:
        tracemalloc.stop()


DTYPES = st.integers(0, 40) | st.integers(101, 110)
INTS, FLOATS, BYTES = st.integers(-(2**63), 2**63 - 1), st.floats(width=32), st.binary(max_size=8)
SHAPES = st.fixed_dictionaries(
    {"dim": st.lists(st.fixed_dictionaries({"size": st.integers(-2, 3)}, optional={"name": st.just("n")}), max_size=3)},
    optional={"unknown_rank": st.booleans()},
)
ELEMENTS = {"float_val": FLOATS, "int_val": st.integers(-300, 300), "int64_val": INTS, "string_val": BYTES}
ELEMENTS |= {"half_val": st.integers(0, 2**17), "uint64_val": st.integers(0, 2**64 - 1), "scomplex_val": FLOATS}
TENSORS = st.fixed_dictionaries(
    {"dtype": DTYPES},
    optional={"tensor_shape": SHAPES, "tensor_content": BYTES}
    | {k: st.lists(v, max_size=3) for k, v in ELEMENTS.items()},
)
SCALARS = {"s": BYTES, "i": INTS, "f": FLOATS, "b": st.booleans(), "type": DTYPES, "shape": SHAPES, "tensor": TENSORS}
VALUES = st.one_of(
    *(st.fixed_dictionaries({field: values}) for field, values in SCALARS.items()),
    *(st.fixed_dictionaries({"list": st.fixed_dictionaries({f: st.lists(v, max_size=2)})}) for f, v in SCALARS.items()),
    st.sampled_from([{}, {"placeholder": "T"}, {"list": {"i": [1], "b": [True]}}, {"func": {"attr": {"N": {"i": 2}}}}]),
)


@given(st.lists(st.dictionaries(st.sampled_from(["value", "T", "transpose_a", "_x"]), VALUES), min_size=1, max_size=4))
def test_any_attributes_come_back_equal(attributes):
    nodes = [{"name": f"n{n}", "op": ["MatMul", "Unknown"][n % 2], "attr": attr} for n, attr in enumerate(attributes)]
    graph = schema.message("GraphDef")(node=nodes)
    module = ir.from_bytes(graph.SerializeToString())
    assert canonical(type(graph).FromString(ir.to_bytes(module))) == canonical(graph)
    # Without the file's spelling, the values are encoded anew and still mean the same.
    fresh = tuple(attrs.evolve(node, attrs=ir.Attrs(node.attrs)) for node in module.graph)
    assert ir.from_bytes(ir.to_bytes(ir.Module(ir.Graph(fresh)))).graph.nodes == fresh


def test_real_files_come_back_equal(public_graph, tmp_path):
    """TensorFlow's own message classes are the judge."""
    pytest.importorskip("tensorflow")
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    def parse(path):
        kind = SavedModel if path.is_dir() else MetaGraphDef if path.suffix == ".meta" else GraphDef
        [file] = path.glob("saved_model.pb*") if path.is_dir() else [path]
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        return canonical(text_format.Parse(data.decode(), kind()) if ".pbtxt" in file.name else kind.FromString(data))

    def others(folder):
        return {name: data for name, data in samples.files(folder).items() if not name.startswith("saved_model.pb")}

    written = convert(public_graph, tmp_path / public_graph.name)
    assert parse(written) == parse(public_graph)
    assert others(written) == {name: data for name, data in others(public_graph).items() if name != "fingerprint.pb"}


def test_tensorflow_loads_what_it_saved_under_both_loaders(tmp_path):
    tf = pytest.importorskip("tensorflow")
    (tmp_path / "word.txt").write_text("hello")
    model = tf.Module()
    model.scale, model.word = tf.Variable([2.0, 3.0]), tf.saved_model.Asset(str(tmp_path / "word.txt"))
    model.call = tf.function(
        lambda x: {"y": tf.nn.swish(x) * model.scale, "word": tf.io.read_file(model.word)},
        input_signature=[tf.TensorSpec([2], name="x")],
        autograph=False,
    )
    tf.saved_model.save(model, str(tmp_path / "in"), model.call)
    expected = model.call(tf.ones(2))["y"].numpy().tolist()
    written = convert(tmp_path / "in", tmp_path / "out")
    assert load("SavedModel", written / "saved_model.pb") == load("SavedModel", tmp_path / "in" / "saved_model.pb")
    (tmp_path / "in").rename(tmp_path / "gone")
    (tmp_path / "word.txt").unlink()

    loaded = tf.saved_model.load(str(written))
    answer = loaded.signatures["serving_default"](x=tf.ones(2))
    assert (answer["y"].numpy().tolist(), answer["word"].numpy()) == (expected, b"hello")
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(written)).signature_def["serving_default"]
        assert session.run(signature.outputs["y"].name, {signature.inputs["x"].name: [1, 1]}).tolist() == expected


def test_extra_files_join_or_replace_those_of_a_saved_model(tmp_path):
    source = samples.saved_model(tmp_path / "in")
    before, extra = samples.files(source), {"assets.extra/warmup/requests": b"new", "notes/first": b"1"}
    for _ in range(2):  # the second time replaces the first
        ir.write(ir.read(source), tmp_path / "out", extra_files=extra)
    assert samples.files(tmp_path / "out").items() >= (samples.COMPANIONS | extra).items()
    assert samples.files(source) == before


@pytest.mark.parametrize("name", ["../beside", "", "saved_model.pb", "variables/variables.index", "tfhub_module.pb/x"])
def test_a_misplaced_extra_file_writes_nothing(name, tmp_path):
    with pytest.raises(ir.PassmanError):
        ir.write(ir.read(samples.saved_model(tmp_path / "in")), tmp_path / "out", extra_files={name: b""})
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_one_file_has_no_place_for_extra_files(tmp_path):
    module = ir.read(store(message("GraphDef"), tmp_path / "in.pb"))
    with pytest.raises(ir.UsageError, match="only a SavedModel has a place for notes"):
        ir.write(module, tmp_path / "out.pb", extra_files={"notes": b""})


def test_what_a_parameter_holds_survives_a_change_to_its_function(tmp_path):
    tf = pytest.importorskip("tensorflow")
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    def held(folder):
        [meta] = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        signatures = (function.signature for function in meta.graph_def.library.function)
        return {(s.name, a.name): list(a.handle_data) for s in signatures for a in s.input_arg if a.handle_data}

    model = tf.Module()
    model.w = tf.Variable([1.0, 2.0])
    model.f = tf.function(lambda x: tf.cond(x > 0, lambda: x * model.w, lambda: x + model.w), [tf.TensorSpec([])])
    tf.saved_model.save(model, str(tmp_path / "in"))
    module = ir.read(tmp_path / "in")
    ir.write(module, tmp_path / "same")
    stateful = (
        attrs.evolve(f, definition=attrs.evolve(f.definition, is_stateful=not f.definition.is_stateful))
        for f in module.functions.values()
    )
    ir.write(module.with_functions(stateful), tmp_path / "changed")
    assert held(tmp_path / "in")
    assert held(tmp_path / "in") == held(tmp_path / "same") == held(tmp_path / "changed")
