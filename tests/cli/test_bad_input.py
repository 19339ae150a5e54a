"""Bad input gets one line that names the file, the node and the cause, and nothing is written."""

import errno
import gzip
import io
import os
import tarfile
import zipfile
from pathlib import Path

import pytest
from cli.running import fails, invoke, succeeds
from formats import samples
from formats.samples import FLOAT, GRAPH, INPUT, calls, node
from hypothesis import given
from hypothesis import strategies as st

from passman import ir
from passman.ir.errors import suggest

pytestmark = pytest.mark.usefixtures("here")
BINARY = samples.canonical(samples.message("GraphDef"))
SAVED = samples.canonical(samples.message("SavedModel"))


def zipped():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
    return stream.getvalue()


def call_of(function):
    types = "".join(f'attr {{ key: "{key}" value {{ list {{ type: DT_FLOAT }} }} }}' for key in ("Tin", "Tout"))
    callee = f'attr {{ key: "f" value {{ func {{ name: "{function}" }} }} }}'
    return f'node {{ name: "call" op: "PartitionedCall" input: "input" {types} {callee} }}'


BAD_FILES = {
    "empty.pb": (b"", "the file is empty"),
    "blank.pbtxt": (" \r\n", "the file is empty"),
    "empty.pb.gz": (gzip.compress(b""), "the file is empty"),
    "cut.pb": (BINARY[:100], "cut short"),
    "cut.meta": (samples.canonical(samples.message("MetaGraphDef"))[:-9], "cut short"),
    "cut.pbtxt": (GRAPH[:200], "cut short"),
    "cut.pb.gz": (gzip.compress(BINARY)[:-20], "damaged or cut short"),
    "zeros.pb": (bytes(4096), "not a GraphDef, MetaGraph or SavedModel"),
    "pointer.pb": ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "run `git lfs pull`"),
    "model.keras": (zipped(), ".export(FOLDER)"),
    "model.h5": (b"\x89HDF\r\n\x1a\n" + bytes(80), ".export(FOLDER)"),
    "model.tflite": (b"\x1c\0\0\0TFL3" + bytes(80), "the SavedModel that it was converted from"),
    "model.onnx": (b"\x08\x07\x12\x07tf2onnx\x3a\x00", "ONNX model; give passman the TensorFlow model"),
    "onnx.pb": (b"\x08\x0a\x3a\x00", "ONNX model"),
    "model.tar.gz": (gzip.compress(tarfile.TarInfo("saved_model.pb").tobuf()), "tar archive; unpack it"),
    "page.pb": ("<!DOCTYPE html><title>404</title>", "it is text, but not a GraphDef"),
    "wide.pbtxt": (GRAPH.encode("utf-16"), "UTF-8"),
    "latin.pbtxt": (f"{INPUT}# café".encode("latin-1"), "line 6 is not UTF-8"),
    "latin.pmir": ("# café".encode("latin-1"), "line 1 is not UTF-8"),
    "field.pbtxt": (f'{INPUT}node {{ nmae: "a" }}\n{INPUT}', 'line 6: Message type "tensorflow.NodeDef" has no field'),
    "long.pbtxt": (f'node {{ name: "{"a" * 9000}" op: 3 }}\n{INPUT}', "line 1: Expected string"),
    "twice.pbtxt": (INPUT + INPUT, "node 'input': 2 nodes have this name"),
    "dangling.pbtxt": (
        node("a", "Neg", "inptu") + INPUT,
        "node 'a': its input 'inptu' does not exist; did you mean 'in",
    ),
    "control.pbtxt": (INPUT + node("a", "Neg", "input", "^b"), "node 'a': its input 'b' does not exist"),
    "order.pbtxt": (INPUT + node("a", "Neg", "^input", "input"), "node 'a': its data input 'input' comes after"),
    "port.pbtxt": (INPUT + node("a", "Neg", "input:3"), "node 'a': it reads input:3"),
    "arity.pbtxt": (INPUT + node("a", "AddV2", "input"), "node 'a': AddV2 takes 2 inputs"),
    "cycle.pbtxt": (node("a", "Neg", "b") + node("b", "Neg", "a"), "it is in a cycle that is no loop"),
    "device.pbtxt": ('node { name: "a" op: "NoOp" device: "/gpu:x" }', "node 'a': "),
    "escape.pbtxt": (f'node {{ name: "\\033[2J" op: "Neg" {FLOAT} }}', r"node '\x1b[2J'"),
    "missing.pbtxt": (INPUT + call_of("absent"), "node 'call': it calls 'absent', which does not exist"),
    "by_name.pbtxt": (calls("f7"), "function 'f0': node 'call': it calls 'f7', which does not exist"),
    "recursive.pbtxt": (calls("f0"), "function 'f0': node 'call': the calls are recursive: 'f0' -> 'f0'"),
    "mutual.pbtxt": (calls("f1", "f2", "f1"), "the calls are recursive: 'f1' -> 'f2' -> 'f1'"),
    "inner.pbtxt": (calls("Neg").replace('input: "a"', 'input: "b"'), "function 'f0': node 'call': 'b' names no value"),
    "library.pbtxt": (calls("Neg", "Neg").replace("f1", "f0"), "function 'f0': the library defines it twice"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file(name, here):
    content, cause = BAD_FILES[name]
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    before = sorted(here.iterdir())
    for command in (f"opt {name} -o out.pb", f"cost {name}"):
        said = fails(command, 1)
        assert said.startswith(f"{name}: ") and cause in said
    assert sorted(here.iterdir()) == before


def test_a_recursive_model_can_still_be_shown():
    Path("recursive.pbtxt").write_text(calls("f0"))
    assert "functions: 1" in succeeds("show recursive.pbtxt")


@pytest.mark.parametrize("content", [b"", SAVED[:-30], b"version https://git-lfs.github.com/spec/v1\n"], ids=len)
def test_a_bad_file_in_a_saved_model_is_named(content):
    Path("saved/saved_model.pb").write_bytes(content)
    assert fails("opt saved -o out", 1).startswith("saved/saved_model.pb: ")


@given(st.lists(st.tuples(st.integers(0, len(SAVED) - 1), st.integers(0, 127)), min_size=1, max_size=2))
def test_damage_anywhere_gives_a_model_or_a_model_error(damage):
    data = bytearray(SAVED)
    for position, byte in damage:
        data[position] = byte
    try:
        module = ir.from_bytes(bytes(data), ir.Container.SAVED_MODEL)
        ir.verify(module)
    except ir.ModelError:
        return
    again = ir.from_bytes(ir.to_bytes(module, ir.Container.SAVED_MODEL), ir.Container.SAVED_MODEL)
    assert again.graph.nodes == module.graph.nodes


def test_paths_that_lead_to_no_model(here):
    Path("keras").mkdir()
    Path("keras/config.json").touch()
    Path("keras/model.weights.h5").touch()
    Path("loop").symlink_to("loop")
    assert fails("show modle.pb", 1) == "modle.pb: there is no such file or folder; did you mean 'model.pb'?"
    assert fails("show no/such/folder", 1) == "no/such/folder: there is no such file or folder"
    assert "holds no saved_model.pb" in fails("show saved/variables", 1)
    assert fails("show .", 1).endswith("did you mean model.pb?")
    assert "unpacked Keras model; export it" in fails("show keras", 1)
    for path in ("model.pb/inside", "loop", "x" * 300):
        assert fails(f"show {path}", 1).startswith(f"{path}: cannot read it: ")


@pytest.mark.parametrize("name", ["saved/saved_model.pb", "saved/variables/variables.index"])
def test_an_unreadable_file_is_named(name, monkeypatch):
    """Permissions do not bind root, so the refusal is staged."""
    opening = Path.open

    def refuse(path, *arguments, **options):
        if path.as_posix().endswith(name):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return opening(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", refuse)
    monkeypatch.setattr(Path, "read_bytes", lambda path: refuse(path, "rb").read())
    said = fails("opt saved -o out", 1)
    assert f"{name}: cannot " in said and said.endswith("Permission denied")


@pytest.mark.parametrize(("link", "cause"), [("absent", "broken link"), ("..", "a folder that holds it")])
def test_a_link_that_cannot_be_carried_over(link, cause):
    Path("saved/assets/link").symlink_to(link)
    said = fails("opt saved -o out", 1)
    assert "assets/link: cannot carry it over" in said and cause in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--feed inptu=1,2", "cannot feed 'inptu': no such tensor; did you mean 'input'?"),
        ("--feed pixel=1,2", "did you mean 'pixels'?"),
        ("--feed INPUT:0=1,2", "did you mean 'input'?"),
        ("--fetch score", "cannot fetch 'score': no such tensor; did you mean 'scores'?"),
        ("--fetch output", "did you mean 'head/output'?"),
        ("--fetch zzz", "`passman show --summary` lists"),
        ("--fetch product:1", "'product' has 1 outputs"),
        ("--feed input=1,3", "the model declares [?,2]"),
        ("--feed input=one,2", "malformed --feed"),
        ("--feed input=1.5,2", "malformed --feed"),
        ("--feed input=1,,2", "malformed --feed"),
        ("--feed =1,2", "malformed --feed"),
        ("--devices GPU:x", "malformed device name 'GPU:x'"),
        ("--devices GPU:0=h900", "there is no profile 'h900'"),
        ("--feed a=1 --feed a=2 --feed b=1 --feed b=2 --feed b=3", "as many as the others"),
        ("--devices h100", "neither a CPU nor a GPU"),
        ("--devices cuda:0", "a GPU is written GPU:0=h100"),
        ("--devices CPU:0,TPU:0", "'TPU:0' is neither a CPU nor a GPU, so it needs a profile"),
        ("--devices CPU:0=h100", "is a CPU, but 'h100' is the profile of a GPU"),
        ("--devices GPU:0=", "there is no profile ''"),
        ("--devices GPU:0=t4,gpu:0=h100", "'gpu:0' is listed twice"),
        ("--devices CPU:0 --devices GPU:0", "give --devices once; put commas"),
        ("--output other", "give --output once"),
        ("--report a.json --report a.html", "give --report once"),
        ("--cluster ''", "--cluster is empty"),
        ("--fetch scores --fetch ''", "--fetch is empty"),
        ("--devices ,", "at least one device"),
        ("--devices CPU:0 --cluster local", "not both"),
        ("--cluster locl", "did you mean 'local'?"),
        ("--cluster absent.toml", "absent.toml: No such file"),
    ],
)
def test_a_wrong_option(options, cause):
    assert cause in fails(f"opt saved -o out {options}", 2)
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["opt -o out.pmir", "cost"])
def test_an_op_with_no_kernel_on_the_described_hardware(command):
    attributes = '{T=float32, reduction="sum", num_devices=1, shared_name="s"}'
    Path("in.pmir").write_text(f"x = Placeholder() {{dtype=float32, shape=[2]}}\ny = NcclAllReduce(x) {attributes}")
    refused = invoke(f"{command} in.pmir --devices CPU:0")
    assert refused.exit_code == 1 and all(word in refused.stderr for word in ("in.pmir", "'y'", "NcclAllReduce"))
    assert not Path("out.pmir").exists()
    succeeds(f"{command} in.pmir")


def test_tags_for_a_file_that_has_no_choice():
    assert "model.pb is no SavedModel" in fails("show model.pb --tags train", 2)


def test_variables_that_were_never_pulled():
    Path("saved/variables/variables.index").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert fails("opt saved -o out", 1).endswith("variables.index: it is a Git LFS pointer; run `git lfs pull`")


def test_missing_variables_are_pointed_out():
    model = samples.message("SavedModel")
    variable = model.meta_graphs[0].graph_def.node.add(name="weights", op="VarHandleOp")
    variable.attr["dtype"].type, variable.attr["shape"].shape.unknown_rank = 1, True
    saver = model.meta_graphs[0].saver_def
    saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name = "input:0", "input:0", "weights"
    samples.saved_model(Path("trained"), model)
    assert "no checkpoint came" not in succeeds("opt trained -o out -p none")
    Path("trained/variables/variables.index").unlink()
    assert "no checkpoint came" in succeeds("opt trained -o out -p none")


def test_the_nearest_of_very_many_names_is_found():
    names = [f"block{n}/conv/kernel" for n in range(5000)]
    assert suggest("blokc4321/conv/kernel", names) == "; did you mean 'block4321/conv/kernel'?"


CPU = '[[devices]]\nname = "CPU:0"\n'
OWN = f'{CPU}profile = "own"\n[profiles.own]\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a value for 'devices'"),
        ("[[devices]\n", "not valid TOML"),
        (f"format_version = 9\n{CPU}", "format_version is 9"),
        (f'format_version = "1"\n{CPU}', "format_version must be a whole number with no quotes"),
        (f'{CPU}profile = ""', "there is no profile ''"),
        ('[[device]]\nname = "CPU:0"', "no option 'device'; did you mean 'devices'?"),
        ('devices = "CPU:0"', "'devices' must be"),
        ('[[devices]]\nnmae = "CPU:0"', "no option 'nmae'; did you mean 'name'?"),
        (CPU + CPU, "'CPU:0' is listed twice"),
        (f'{CPU}profile = "quick"', "there is no profile 'quick'"),
        (f'{OWN}cores = "two"', "profiles.own: 'cores' must be a whole number"),
        (f'{CPU}profile = "bare"\n[profiles.bare]\ntype = "CPU"', "'bare' has no rate"),
        (f"{OWN}cores = 0", "profiles.own: 'cores' must be > 0"),
        (f"{OWN}memory = 1e9", "did you mean 'memory_bytes'?"),
        (f"{OWN}step_seconds = nan", "'step_seconds' must be"),
        (f"{OWN}dtype_speed = {{ flaot16 = 2 }}", "'dtype_speed' must be"),
        (f"{OWN}dtype_speed = 2", "'dtype_speed' must be"),
        (f"{OWN}kernels.matmull.ops_per_second = 1e9", "no family 'matmull'; did you mean 'matmul'?"),
        (f"{OWN}kernels.matmul.ops_per_second = -1", "profiles.own.kernels.matmul: 'ops_per_second' must be > 0"),
        (f'{CPU}[[links]]\nbetween = ["CPU:0", "GPU:0"]', "needs a value for 'bytes_per_second'"),
        (f'{CPU}[[links]]\nbetween = ["CPU:0", "GPU:0"]\nbytes_per_second = 1', "no two devices match"),
    ],
)
def test_a_mistake_in_a_cluster_file(text, cause):
    Path("cluster.toml").write_text(text)
    said = fails("cost model.pb --cluster cluster.toml", 2)
    assert said.startswith("cluster.toml: ") and cause in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it lists no ops"),
        ("op { }", "has no name"),
        ('name: "Sharpen"', "line 1: "),
        ('op { name: "Sharpen" input_arg { name: "x" } }', "op 'Sharpen': 'x' needs a type"),
        (
            'op { name: "Sharpen" input_arg { name: "x" type_attr: "T" } }',
            "the attr 'T', which the op does not declare",
        ),
    ],
)
def test_a_mistake_in_a_file_of_ops(text, cause):
    Path("ops.pbtxt").write_text(text)
    said = fails("show model.pb --ops ops.pbtxt", 1)
    assert said.startswith("ops.pbtxt: ") and cause in said


@pytest.mark.parametrize(
    ("error", "said"), [(MemoryError(), "out of memory"), (KeyError(7), "internal error, KeyError")]
)
def test_an_unforeseen_error_has_a_traceback_only_on_request(error, said, monkeypatch):
    def verify(module):
        raise error

    monkeypatch.setattr(ir, "verify", verify)
    quiet, debugged = invoke("show model.pb"), invoke("--debug show model.pb")
    assert (quiet.exit_code, debugged.exit_code) == (1, 1)
    assert quiet.stderr.startswith(f"error: {said}") and "Traceback" not in quiet.stderr
    assert "Traceback" in debugged.stderr
