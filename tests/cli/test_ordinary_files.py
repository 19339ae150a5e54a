"""Files as people have them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cli.running import fails, succeeds
from formats import samples
from formats.samples import load, message
from support import EXAMPLE

from passman import ir
from passman.cli import main

pytestmark = pytest.mark.usefixtures("here")
OPS = """op {
  name: "Sharpen"
  input_arg { name: "x" type: DT_FLOAT }
  output_arg { name: "image" type: DT_FLOAT }
  output_arg { name: "edges" type: DT_FLOAT }
}
"""
CLUSTER = '# été\n[[devices]]\nname = "CPU:0"\nprofile = "slow"\n[profiles.slow]\nbase = "cpu"\nstep_seconds = 7\n'
SPELLINGS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "both": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: f"# first\n{text}".replace("\n", "\r"),
    "comment": lambda text: "\n# modèle\n\n" + text.rstrip(),
}


@pytest.fixture(params=SPELLINGS)
def save(request):
    return lambda name, text: Path(name).write_bytes(SPELLINGS[request.param](text).encode())


def cost(options):
    return json.loads(succeeds(f"cost --json {options}"))


def test_text_under_a_pb_name(save):
    save("text.pb", samples.GRAPH)
    succeeds("opt text.pb -o out.pb -p none")
    assert load("GraphDef", Path("out.pb")) == message("GraphDef")


def test_the_text_form_of_the_ir(save):
    save("text.pmir", succeeds(f"show --full '{EXAMPLE}'"))
    assert ir.read("text.pmir").graph.nodes == ir.read(EXAMPLE).graph.nodes


def test_toml_files(save):
    save("cluster.toml", CLUSTER)
    save("pipeline.toml", 'format_version = 1\npasses = [\n  "prune",\n]\n')
    assert cost("model.pb --cluster cluster.toml")["step_seconds"] == pytest.approx(7, abs=0.1)
    assert "prune" in succeeds("opt model.pb -o out.pb -p pipeline.toml")


def test_custom_ops_are_typed_once_declared(save):
    save("ops.pbtxt", OPS)
    assert "unknown ops: Sharpen" in succeeds("show model.pb --summary")
    assert "unknown ops" not in succeeds("show model.pb --summary --ops ops.pbtxt")
    succeeds("opt model.pb -o out.pb -p none --ops ops.pbtxt")
    assert load("GraphDef", Path("out.pb")) == message("GraphDef")
    module = ir.read("model.pb", custom_ops=ir.read_ops("ops.pbtxt"))
    assert module.body().dtype(ir.Value("custom", 1)) is ir.DType.FLOAT32
    assert module.functions["twice"].graph["sum"].inputs == (ir.Value("sharp", 1), ir.Value("sharp", 0))


def test_a_declared_op_is_verified():
    Path("ops.pbtxt").write_text(OPS.replace('"x" type: DT_FLOAT', '"x" type: DT_INT32'))
    assert "node 'custom': its input product:0 is float32" in fails("show model.pb --ops ops.pbtxt", 1)


def test_a_meta_graph_declares_its_own_custom_ops():
    text = samples.META_GRAPH.replace('tags: "serve"', f"stripped_op_list {{ {OPS} }}")
    Path("model.meta").write_text(text, "utf-8")
    assert "unknown ops" not in succeeds("show model.meta --summary")


def test_an_undeclared_op_survives_the_default_pipeline():
    assert "Unknown ops were left alone: Sharpen." in succeeds("opt saved -o out")
    written = ir.read("out")
    assert [node.op for body in written.bodies() for node in body].count("Sharpen") == 2
    assert written.graph["custom"].attrs == ir.read("saved").graph["custom"].attrs


@pytest.mark.parametrize("path", ["saved", "saved/", "saved/saved_model.pb", "saved/variables/..", "link"])
def test_ways_to_name_a_saved_model(path):
    Path("link").symlink_to("saved")
    succeeds(f"opt {path} -o out -p none")
    assert load("SavedModel", Path("out/saved_model.pb")) == message("SavedModel")
    assert samples.COMPANIONS.items() <= samples.files(Path("out")).items()


def test_a_serving_folder_gives_its_highest_version_and_can_take_the_next():
    for version in ("9", "00000010"):
        (samples.saved_model(Path("serving", version)) / "assets" / "version").write_text(version)
    Path("serving/12").mkdir()
    succeeds("opt serving -o serving/11 -p none")
    assert Path("serving/11/assets/version").read_text() == "00000010"


def test_of_several_meta_graphs_one_is_changed_and_the_others_are_kept():
    model = message("SavedModel")
    model.meta_graphs.append(model.meta_graphs[0])
    model.meta_graphs.append(model.meta_graphs[0])
    model.meta_graphs[0].meta_info_def.tags[:] = ["train"]
    model.meta_graphs[2].meta_info_def.tags[:] = ["serve", "gpu"]
    samples.saved_model(Path("several"), model)
    for option, chosen in [("", 1), ("--tags train", 0), ("--tags 'gpu, serve'", 2)]:
        succeeds(f"opt several -o out -p cut{{outputs=product}} {option}")
        written = load("SavedModel", Path("out/saved_model.pb")).meta_graphs
        assert [n for n in range(3) if written[n] != model.meta_graphs[n]] == [chosen]
    assert fails("show several --tags tpu", 1).endswith("Choose --tags from: train; serve; gpu,serve")


def test_suffixes_in_capitals():
    Path("CLUSTER.TOML").write_text(CLUSTER, "utf-8")
    Path("NONE.TOML").write_text('passes = ["none"]')
    succeeds("opt saved -o OUT.PBTXT -p NONE.TOML --cluster CLUSTER.TOML --report WHY.HTML")
    assert "<html" in Path("WHY.HTML").read_text("utf-8")
    assert load("GraphDef", Path("OUT.PBTXT"), is_text=True) == message("GraphDef")


def test_ways_to_name_an_output(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here / "home"))
    succeeds("opt saved --output=~/faster/ --report=~/why.json -p none")
    assert Path("home/faster/saved_model.pb").exists() and Path("home/why.json").exists()


def test_spaces_and_accents_in_paths():
    Path("saved").rename("mon modèle [v2]")
    Path("grappe d'été.toml").write_text(CLUSTER, "utf-8")
    said = succeeds(
        """opt 'mon modèle [v2]' -o '出力/très vite' -p none --cluster "grappe d'été.toml" --report 'é é.json'"""
    )
    assert "Wrote 出力/très vite" in said
    assert samples.COMPANIONS.items() <= samples.files(Path("出力/très vite")).items()
    assert json.loads(Path("é é.json").read_text("utf-8"))["format_version"]


@pytest.mark.parametrize("feed", ["input=4,2", "input:0=4x2", "pixels=[4, 2]", "pixels = (4,2,)"])
def test_ways_to_write_a_feed(feed):
    assert cost(f"saved --feed '{feed}'") == cost("saved --feed input=4,2") != cost("saved --feed input=4000,2")


def test_changing_the_container_says_what_stays_behind():
    said = succeeds("opt saved -o out.pb -p none")
    assert "stay in the SavedModel: tfhub_module.pb" in said and "feed input:0 and fetch head/output:0" in said
    assert "stay" not in succeeds("opt saved -o out -p none")


def test_cost_prints_a_summary_or_json_and_writes_a_trace():
    assert "Conv2D" in succeeds(f"cost '{EXAMPLE}' --trace trace.json")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    price = cost(f"'{EXAMPLE}' --devices CPU:0,GPU:0")
    assert price["step_seconds"] > 0 and len(price["peak_bytes"]) == 2


@pytest.mark.parametrize("command", main.commands)
def test_each_command_has_help_under_both_names(command):
    assert succeeds(f"{command} -h") == succeeds(f"{command} --help")


@pytest.mark.parametrize("command", ["--help", "passes"])
def test_quick_commands_import_neither_numba_nor_tensorflow(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "passman", command], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert imported.isdisjoint({"numba", "tensorflow"})
