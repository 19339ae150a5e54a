"""However a run ends, and wherever it is told to write, the input and any earlier output stay whole."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cli.running import fails, invoke, succeeds
from formats import samples
from support import EXAMPLE

from passman import ir
from passman.ir.formats import staging

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def untouched(here):
    """Adds the earlier outputs `out` and `out.pb`. Call it after any set-up: no file may differ when the test ends."""
    (samples.saved_model(here / "out") / "assets" / "earlier").write_text("earlier")
    (here / "out.pb").write_text("earlier")
    snapshots = []
    yield lambda: snapshots.append((samples.files(here), sorted(here.rglob("*"))))
    assert snapshots == [(samples.files(here), sorted(here.rglob("*")))]


@pytest.mark.parametrize(
    "arguments",
    [
        "model.pb -o model.pb",
        "model.pb -o ./saved/../model.pb",
        "model.pb -o link.pb",
        "link.pb -o model.pb",
        "saved -o saved",
        "saved -o saved/saved_model.pb",
        "saved/saved_model.pb -o saved/saved_model.pbtxt",
        "saved -o saved/faster",
        "saved -o saved/variables/graph.pb",
        "saved -o .",
        "saved -o link",
        "saved -o link/faster",
        "link -o saved",
        "borrower -o out",
        "borrower -o out/saved_model.pb",
        "saved -o new --report saved/report.json",
        "saved -o new --dump-after all --dump-dir link",
    ],
)
def test_output_onto_the_input_is_refused(arguments, untouched):
    Path("link").symlink_to("saved")
    Path("link.pb").symlink_to("model.pb")
    Path("borrower").mkdir()
    Path("borrower/saved_model.pb").symlink_to("../out/saved_model.pb")
    untouched()
    assert "would change the input" in fails(f"opt {arguments} -p prune", 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("saved -o papers", "holds 'thesis.tex', which replacing it would lose"),
        ("saved -o papers/saved_model.pb", "holds 'thesis.tex'"),
        ("saved -o shortcut", "holds 'thesis.tex'"),
        ("saved -o annotated", "holds 'notes.txt'"),
        ("model.pb -o trained/saved_model.pb", "has variables and the input has none"),
        ("saved -o checkpoint", "holds 'variables'"),
        ("saved -o papers/thesis.tex", "it is a file, but the output is a folder"),
        ("model.pb -o papers", "it is a folder, but the output is one file"),
        ("model.pb -o papers/thesis.tex/out.pb", "thesis.tex is not a folder"),
        ("model.pb -o pipe", "a device or a pipe"),
        ("model.pb -o new.pb --report pipe.json", "a device or a pipe"),
        ("model.pb -o loop", "a link that leads in a circle"),
        (f"model.pb -o {'x' * 300}", "cannot write it"),
        ("model.pb -o new.tflite", "writes no model as a .tflite file"),
        ("model.pb -o pipeline.toml", "writes no model as a .toml file"),
        ("model.pb -o new.json --report new.json", "writes no model as a .json file"),
        ("model.pb -o ops.pbtxt --ops ops.pbtxt", "ops.pbtxt: the output would replace it"),
        ("saved -o new --dump-after all --dump-dir new/dumps", "the output would replace it"),
        ("model.pb -o new/", "it is a folder, but the output is one file"),
        ("model.pb -o new.pb --report new.json/", "it is a folder, but the output is one file"),
        ("model.pb -o -", "no file to standard output"),
        ("saved -o new.gz", "cannot be gzipped"),
    ],
)
def test_output_onto_something_else_is_refused(arguments, cause, untouched):
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("years of work")
    Path("shortcut").symlink_to("papers")
    Path("loop").symlink_to("loop")
    Path("checkpoint/variables").mkdir(parents=True)
    (samples.saved_model(Path("annotated")) / "notes.txt").touch()
    (samples.saved_model(Path("trained")) / "tfhub_module.pb").unlink()
    Path("ops.pbtxt").write_text('op { name: "Other" }')
    os.mkfifo("pipe")
    os.mkfifo("pipe.json")
    untouched()
    assert cause in fails(f"opt {arguments} -p none", 2)


@pytest.mark.parametrize("line", ["reduce model.pb -p mine.py -o model.pb", "fuzz mine.py -o mine.py"])
def test_a_reproducer_replaces_neither_the_model_nor_the_pass(line, untouched):
    Path("mine.py").write_text("def mine(module):\n    raise KeyError")
    untouched()
    assert "not a test that passman wrote" in fails(line, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cost model.pb --cluster cluster.toml --trace cluster.toml", "must end in .json"),
        ("explain model.pb --dot graph.svg", "must end in .dot or .gv"),
        ("explain model.pb --dot why.json --report why.json", "must end in .dot or .gv"),
        ("reduce model.pb --inputs feeds.npz -o feeds.py", "could replace feeds.npz"),
        ("fuzz prune -o found.npz", "ends in .py"),
    ],
)
def test_one_kind_of_file_does_not_replace_another(line, cause, untouched):
    Path("cluster.toml").write_text('[[devices]]\nname = "CPU:0"')
    Path("feeds.npz").touch()
    untouched()
    assert cause in fails(line, 2)


def test_the_current_folder_is_not_replaced(untouched, monkeypatch):
    untouched()
    monkeypatch.chdir("out")
    assert "name a folder inside it" in fails("opt ../saved -o . -p none", 2)


def test_an_unwritable_folder_is_refused_before_the_work(untouched, monkeypatch):
    untouched()
    monkeypatch.setattr(staging.os, "access", lambda path, mode: not mode & os.W_OK)  # permissions do not bind root
    monkeypatch.delattr("passman.PassManager.run")
    assert "is not writable" in fails("opt model.pb -o new/out.pb", 2)


def test_a_link_is_written_through_and_a_hard_link_is_not(here):
    Path("current").symlink_to(samples.saved_model(here / "v1"))
    succeeds("opt saved -o current -p none")
    assert Path("current").is_symlink() and not Path("v1/fingerprint.pb").exists()
    Path("twin.pb").hardlink_to(samples.store(samples.message("MetaGraphDef"), here / "kept.meta"))
    succeeds("opt model.pb -o twin.pb -p none")
    assert samples.load("MetaGraphDef", here / "kept.meta") == samples.message("MetaGraphDef")


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_earlier_model_is_replaced_whole(can_exchange, here, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(staging, "_exchange", lambda first, second: False)
    (samples.saved_model(here / "out") / "assets" / "earlier").touch()
    succeeds("opt saved -o out -p none")
    assert samples.files(here / "out").keys() == {"saved_model.pb", *samples.COMPANIONS}
    assert not list(here.glob(".*"))


@pytest.mark.parametrize("arguments", ["saved -o out", "saved -o new", "model.pb -o out.pb", "model.pb -o new.pb"])
def test_a_full_disk(arguments, untouched):
    untouched()
    succeeds("cost saved")  # so that no kernel is left to be cached
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = invoke(f"opt {arguments} -p none")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and f"{arguments.split()[-1]}: cannot write it: File too large" in result.stderr


def test_a_full_disk_that_shows_only_when_syncing(untouched, monkeypatch):
    def full(stream):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    untouched()
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in fails("opt saved -o out -p none", 1)


def test_an_interrupt_between_two_renames_puts_the_earlier_model_back(untouched, monkeypatch):
    def rename(source, target):
        if source.name == "new":
            raise KeyboardInterrupt
        source.replace(target)

    untouched()
    monkeypatch.setattr(staging, "_exchange", lambda first, second: False)
    monkeypatch.setattr(Path, "rename", rename)
    assert fails("opt saved -o out -p none", 130) == "interrupted"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
@pytest.mark.parametrize("arguments", ["saved -o out", "model.pb -o out.pb"])
def test_a_signal_during_a_write_leaves_no_trace(arguments, how, untouched, monkeypatch):
    untouched()
    monkeypatch.setattr(os, "fsync", lambda stream: signal.raise_signal(how))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        assert invoke(f"opt {arguments} -p none").exit_code == 128 + how
    finally:
        signal.signal(signal.SIGINT, earlier)


KILLED_AT_EACH_STEP = """
import itertools, os, signal, sys
from passman import ir

module = ir.read(sys.argv[1])
ir.to_bytes(module)
for last in itertools.count():
    if not os.fork():
        steps = itertools.count()
        is_step = lambda event: event == "open" or event.startswith(("os.", "shutil.", "ctypes."))
        sys.addaudithook(lambda event, _: is_step(event) and next(steps) == last and os.kill(os.getpid(), 9))
        ir.write(module, sys.argv[2])
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
    print(flush=True)
    input()
"""


@on_linux
@pytest.mark.parametrize(("source", "output"), [("saved", "result/out"), ("model.pb", "result/out.pb")])
def test_a_kill_at_any_step_of_a_write_leaves_the_old_output_or_the_new(source, output, here):
    def state():
        return {name: data for name, data in samples.files(here).items() if "/.passman-" not in name}

    ir.write(ir.read(source), output)
    new = state()
    (here / output / "saved_model.pb" if source == "saved" else here / output).write_text("earlier")
    old, seen = state(), []
    command = [sys.executable, "-c", KILLED_AT_EACH_STEP, source, output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as writer:
        for _ in writer.stdout:
            seen.append([old, new].index(state()))
            writer.stdin.write(b"\n")
    assert seen == sorted(seen) and set(seen) == {0, 1} and state() == new


def children_of(pid):
    statuses = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            statuses[path] = path.read_text()
    return [path for path, status in statuses.items() if f"\nPPid:\t{pid}\n" in status]


@on_linux
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_no_worker_outlives_the_command(how, here):
    pytest.importorskip("tensorflow")
    command = [
        sys.executable,
        "-m",
        "passman",
        "cost",
        EXAMPLE,
        "--cluster",
        "local{timing_seconds=99,stop_early=false}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        while not (workers := children_of(parent.pid)):
            assert parent.poll() is None
            time.sleep(0.1)
        parent.send_signal(how)
        assert "Traceback" not in parent.stderr.read()
    deadline = time.monotonic() + 120
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while "zombie" not in workers[0].read_text():
            assert time.monotonic() < deadline
            time.sleep(0.05)
