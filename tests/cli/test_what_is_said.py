"""The command line says what a reader needs, in lines that fit a terminal."""

import re
import shutil
from pathlib import Path

import attrs
import pytest
from cli.running import fails, invoke, succeeds

import passman
from passman import ir, options, registry
from passman.cli import main
from passman.cli.summary import print_summary
from passman.clusters import Settings

EXAMPLES = Path(__file__).parents[2] / "examples"
LONG = "(inline,forward-identities,fold-constants,fold-batch-norm,fold-padding,merge-duplicates,prune)"
SPARE = """
x = Placeholder() {dtype=float32, shape=[2]}
y = Relu(x)
spare = Neg(x)
same = Identity(y)
z = Neg(same)
fetch z
"""


@pytest.fixture
def example(here):
    shutil.copy(EXAMPLES / "model.pb", "example.pb")


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)


@attrs.define
class Counting(passman.Cluster):
    """A node takes 1 ms when predicted, and 2 ms when measured."""

    measures: bool = True

    @property
    def estimator(self):
        return Counting(measures=False) if self.measures else self

    def run(self, module):
        seconds = len(module.graph) * 1e-3 * (1 + self.measures)
        return passman.Cost(seconds, is_measured=self.measures, noise_seconds=1e-4 * self.measures)


def summary(pipeline, capsys):
    print_summary(passman.PassManager(pipeline, Counting()).run(ir.parse(SPARE)), [], verbose=False, can_measure=True)
    return re.sub(" +", " ", capsys.readouterr().out)


def test_each_alternative_gets_a_verdict_and_a_measured_gain_its_spread(capsys):
    said = summary("best-of(prune{sinks}, sequence{title=both}(prune{sinks}, forward-identities))", capsys)
    assert "both 6 ms measured kept\n" in said
    assert "prune{sinks=true} 8 ms measured 33% slower than the winner\n" in said
    assert "Measured step: 10 ms -> 6 ms, speed-up 1.67 ± 0.04." in said


def test_a_result_that_nothing_measured_is_said_to_be_so(capsys):
    said = summary("prune{sinks}", capsys)
    assert "Predicted step: 5 ms -> 4 ms" in said and "was not measured" in said


def test_the_gain_of_a_required_pass_is_measured_too(capsys):
    said = summary("freeze, keep-if-cheaper(forward-identities)", capsys)
    assert "Measured step: 10 ms -> 6 ms" in said and "before the guard" not in said


def test_a_measurement_is_shown_though_a_pass_ran_before_the_guard(capsys):
    said = summary("prune{sinks}, keep-if-cheaper(forward-identities)", capsys)
    assert "Measured step: 8 ms -> 6 ms" in said and "before the guard" in said and "was not measured" not in said


@pytest.mark.parametrize("command", ["opt -o out.pb -p fold-batch-norm", "cost"])
def test_a_guessed_step_is_named(example, command):
    assert "a step runs 'logits'; choose with --fetch" in succeeds(f"{command} example.pb")
    assert "a step runs" in succeeds(f"{command} example.pb --feed image=2,48,48,3")
    assert "a step runs" not in succeeds(f"{command} example.pb --fetch logits")
    assert "a step runs" not in succeeds(f"{command} saved")


@pytest.mark.parametrize(
    "line",
    [
        f"opt example.pb -o out.pb -p 'best-of({LONG}, (inline,fold-constants,fold-padding,merge-duplicates,cut))'",
        "cost example.pb",
        "explain example.pb stem/conv -p place",
        "passes",
    ],
)
def test_lines_fit_the_terminal(example, terminal, line):
    assert max(map(len, re.sub("\x1b\\[[0-9;]*m", "", succeeds(line)).splitlines())) <= 80


def test_compiling_kernels_is_announced_once(example, terminal):
    lines = ["from passman.ir import jit", "def slow(module):", "    for n in (1, 1.0):"]
    Path("slow.py").write_text("\n".join([*lines, "        jit.kernel(lambda x: x).compiled(n)", "    return module"]))
    assert invoke("opt example.pb -o out.pb -p slow.py").stderr.count("own kernels") == 1
    assert "own kernels" not in invoke("opt example.pb -o out.pb -p none").stderr


def test_every_command_and_option_has_help():
    assert not re.search(r"\w\.\.\.$", succeeds("--help"), re.MULTILINE)
    parameters = [each for command in main.commands.values() for each in command.params]
    assert [each.name for each in parameters if each.param_type_name == "option" and not each.help] == []
    for factory in (Settings, *(registry.find(name, "", registry.CLUSTERS).load() for name in ("virtual", "remote"))):
        assert {name for name, f in options.options_of(factory).items() if "help" not in f.metadata} <= {"settings"}


def test_mistakes_get_a_way_forward(example):
    assert "give --pipeline once" in fails("opt example.pb -o out.pb -p prune -p inline", 2)
    assert "did you mean 'threads'" in fails("cost example.pb --cluster local{thread=2}", 2)
    assert "has no option 'settings'" in fails("cost example.pb --cluster local{settings=1}", 2)
    Path("broken.py").write_text("def broken(module):\n    raise KeyError(1)")
    assert "--debug" in fails("opt example.pb -o out.pb -p broken.py", 1)
    said = succeeds("opt example.pb -o out.pb -p best-of(broken.py)")
    assert re.search(r"broken .* failed\n", said) and "\nbroken.py:broken was dropped" in said


def chain(dtype):
    steps = "".join(f"a{n} = Abs(t{n})\nt{n + 1} = Mul(a{n}, x)\n" for n in range(20))
    Path("in.pmir").write_text(f"x = Placeholder() {{dtype={dtype}, shape=[?,1024]}}\nt0 = Neg(x)\n{steps}")


@pytest.mark.usefixtures("here")
def test_each_shape_is_said_to_be_compiled_or_not():
    chain("float32")
    said = re.sub(" +", " ", succeeds("opt in.pmir -o out.pmir --feed x=512,1024 --feed x=0,1024"))
    assert re.search(r"step\(x:0=\[512,1024\]\) \S+ ms \S+ .s a compiled variant", said)
    assert "Compiled by XLA for step(x:0=[512,1024]).\n" in said and "step(x:0=[0,1024]) gets no variant" in said
    assert "--xla_cpu_compilation_enabled" in said and "Warm-up" in said and "now needs XLA" not in said
    assert "XLA" not in succeeds("opt in.pmir -o out.pmir --feed x=512,1024 -p portable")


@pytest.mark.usefixtures("here")
def test_a_model_of_16_bits_is_told_why_nothing_is_compiled():
    chain("float16")
    assert re.search("gets no variant.*float16", succeeds("opt in.pmir -o out.pmir --feed x=512,1024"))


def test_compiling_outside_a_version_gets_a_warning(example):
    assert "now needs XLA" in succeeds("opt example.pb -o out.pb -p mark-for-compilation,encapsulate")
