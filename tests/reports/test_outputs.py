"""The terminal, JSON, DOT and notebook forms of the same facts."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from reports import models
from reports.models import ESCAPES, MARKUP

from passman import Cost, ir
from passman.cli import main
from passman.clusters import Span
from passman.explaining import diagnose, explain
from passman.reports import as_json, result_to_json, write_dot, write_report, write_trace

COMPILE = "place,mark-for-compilation,encapsulate"
CONTROL_CHARACTER = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def result():
    return models.run(COMPILE, models.cut_in_two())


@pytest.fixture(scope="module")
def awkward():
    return models.run(COMPILE, models.awkward())


@pytest.fixture
def command(tmp_path):
    def invoke(module, *arguments, status=0):
        ir.write(module, tmp_path / "model.pmir")
        done = CliRunner().invoke(main, ["explain", str(tmp_path / "model.pmir"), "-p", COMPILE, *map(str, arguments)])
        assert done.exit_code == status, done.output
        return done.output

    return invoke


def test_the_terminal_shows_what_python_gives(command, result):
    text = command(result.original, "print", "first/0")
    assert text.strip() == "\n\n".join(map(str, explain(result, "print", "first/0")))
    assert "\n  XLA             XLA has no CPU kernel for Print\n" in text
    assert command(result.original).strip() == str(diagnose(result))


def test_json_on_the_command_line_agrees_with_the_report(command, result, tmp_path):
    write_report(result, tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    [node] = json.loads(command(result.original, "print", "--json"))["nodes"]
    assert node in report["nodes"]
    assert (node["node"], node["function"], node["xla"][0]["reason"]) == ("print", None, "no-xla-kernel")
    assert json.loads(command(result.original, "--json")) == {"format_version": 1, "diagnosis": report["diagnosis"]}
    assert {"name", "seconds", "kept", "cost_before", "cost_after"} <= report["passes"][0].keys()
    assert {"pass", "function", "node", "reason", "message"} <= report["remarks"][0].keys()


def test_the_report_on_a_vast_model_keeps_its_remarks_but_explains_no_node(result, monkeypatch):
    monkeypatch.setattr(as_json, "MOST_EXPLAINED", 3)
    report = result_to_json(result)
    assert (report["nodes"], report["diagnosis"]) == (None, None)
    assert report["remarks"]


def test_mistakes_are_usage_errors(command, result, tmp_path):
    assert "did you mean 'print'?" in command(result.original, "prnt", status=2)
    assert "must end in .json or .html" in command(result.original, "--report", tmp_path / "report.txt", status=2)
    command(result.original, "--dot", tmp_path / "model.pmir", status=2)


def test_spans_that_overlap_go_on_separate_threads_of_a_trace(tmp_path):
    spans = [Span(name, "Tanh", "cpu", start, 2.0) for name, start in [("a", 0.0), ("b", 1.0), ("c", 2.0)]]
    write_trace(Cost(4.0, make_timeline=lambda: spans), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["tid"] for event in events if event["ph"] == "X"] == [0, 1, 0]


def drawn(path):
    """What Graphviz makes of a file: the lines of text in each node, in each box, and on each edge."""
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    svg = ElementTree.fromstring(subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True).stdout)
    return {
        kind: [[text.text for text in g.iterfind(".//{*}text")] for g in svg.iterfind(f".//{{*}}g[@class='{kind}']")]
        for kind in ("node", "cluster", "edge")
    }


def test_dot_draws_the_model_or_some_nodes_with_their_neighbours(command, result, tmp_path):
    command(result.original, "--dot", tmp_path / "all.dot")
    whole = drawn(tmp_path / "all.dot")
    assert (len(whole["node"]), len(whole["edge"])) == (10, 9)
    assert whole["cluster"] == [["XLA cluster_0"], ["XLA cluster_1"]]
    command(result.original, "print", "--dot", tmp_path / "one.dot")
    assert sorted(drawn(tmp_path / "one.dot")["node"]) == [
        ["first/3", "Tanh"],
        ["print", "Print on CPU:0"],
        ["second/0", "Tanh"],
    ]


def test_names_stay_text_in_dot(awkward, tmp_path):
    write_dot(awkward.original, explain(awkward), tmp_path / "model.dot")
    assert not CONTROL_CHARACTER.search((tmp_path / "model.dot").read_text())
    labels = [lines[0] for lines in drawn(tmp_path / "model.dot")["node"]]
    assert len(labels) == len(explain(awkward))
    assert f"{MARKUP}/0" in labels


@pytest.mark.parametrize("arguments", [["*"], [], ["*", "--json"], [f"absent{ESCAPES}"]])
def test_names_stay_text_in_the_terminal(arguments, tmp_path):
    ir.write(models.awkward(), tmp_path / "model.pmir")
    line = ["explain", str(tmp_path / "model.pmir"), "-p", COMPILE, *arguments]
    text = CliRunner().invoke(main, line, color=True).output
    assert "forged" in text
    assert not CONTROL_CHARACTER.search(re.sub("\x1b\\[[01]m", "", text))
    assert "\nforged" not in text


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_notebook_shows_everything_as_text(awkward):
    shown = [awkward, awkward.module, diagnose(awkward), *explain(awkward, "print*")]
    for page in (Page(each._repr_html_()) for each in shown):
        assert page.tags <= {"p", "b", "br", "span", "table", "tr", "th", "td", "details", "summary", "pre"}
        assert "<img src=x" in page.text
        assert not CONTROL_CHARACTER.search(page.text)


def test_a_notebook_shows_the_passes_and_cuts_a_long_module_short(result):
    assert re.search("encapsulate.*kept.*Predicted step.*cluster_0", Page(result._repr_html_()).text)
    long = models.build(lambda edit: models.chain(edit, models.placeholder(edit), "n", 500))
    text = Page(long._repr_html_()).text
    assert "501 nodes" in text
    assert text.count("\n") < 250
