"""Hold `place-by-cost` against TensorFlow's distributed runtime: two worker processes on this machine, a core each.

    python benchmarks/two_workers.py [--calibrated FILE.toml]

The simulation knows only what `passman calibrate` finds on one core; it never sees these models run.
Exits with 1 unless the placed model is faster, gives the same answers and is predicted within a factor of 1.3.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import numpy as np
import placing_models as models
import tensorflow as tf
from timing import Ratio, interleaved, report, timed

import passman
from passman import ir
from passman.clusters.virtual import Hardware, VirtualCluster

TASKS = [ir.DeviceName.parse(f"/job:worker/replica:0/task:{task}/device:CPU:0") for task in (0, 1)]
TOWERS, WIDTH, BATCH = [12, 3, 4, 5], 1024, 256
WORKER = """
import os, sys, tensorflow as tf
config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=8)  # a lone thread sends nothing while it computes
server = tf.distribute.Server({"worker": sys.argv[2:]}, "worker", int(sys.argv[1]), config=config)
print(flush=True)
sys.stdin.read()
os._exit(0)
"""


def on_core(number: int) -> Callable[[], None]:
    core = sorted(os.sched_getaffinity(0))[number]
    return lambda: os.sched_setaffinity(0, {core})


def two_tasks(calibrated: Path | None) -> VirtualCluster:
    with tempfile.TemporaryDirectory() as folder:
        if calibrated is None:
            command = [sys.executable, "-m", "passman", "calibrate", "-o", calibrated := Path(folder, "core.toml")]
            subprocess.run(command, check=True, preexec_fn=on_core(0))
        [profile] = Hardware.read(calibrated).devices.values()
    return VirtualCluster(Hardware(dict.fromkeys(TASKS, profile)))


@contextlib.contextmanager
def workers() -> Iterator[str]:
    """Gives the first one's address. They end when their standard input closes."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{held.getsockname()[1]}" for held in (first, second)]
    with contextlib.ExitStack() as running:
        for task in (0, 1):
            command = [sys.executable, "-c", WORKER, str(task), *addresses]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=on_core(task))
            running.enter_context(worker).stdout.readline()
        yield f"grpc://{addresses[0]}"


def loaded(module: ir.Module, target: str, sessions: contextlib.ExitStack) -> Callable[[], np.ndarray]:
    """One step in a session without soft placement. Every module gets the same seeded weights and input."""
    v1, draw = tf.compat.v1, np.random.default_rng(0)
    config = v1.ConfigProto(allow_soft_placement=False, isolate_session_state=True)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(v1.GraphDef.FromString(ir.to_bytes(module)), name="")
        value = v1.placeholder(tf.float32)
        names = sorted(node.name for node in module.graph if node.op == "VarHandleOp")
        handles = (graph.get_tensor_by_name(f"{name}:0") for name in names)
        writes = [tf.raw_ops.AssignVariableOp(resource=handle, value=value) for handle in handles]
    session = sessions.enter_context(contextlib.closing(v1.Session(target, graph, config)))
    for write in writes:
        session.run(write, {value: draw.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5})
    feeds = {"x:0": draw.standard_normal((BATCH, WIDTH), np.float32)}
    return lambda: session.run("y:0", feeds)


@click.command(help=__doc__)
@click.option("--calibrated", type=Path, help="What `passman calibrate` wrote on one core. By default it is run.")
def main(calibrated: Path | None) -> None:
    result = passman.PassManager("place-by-cost", two_tasks(calibrated)).run(models.towers(TOWERS, WIDTH, BATCH))
    with workers() as target, contextlib.ExitStack() as sessions:
        one, two = (loaded(module, target, sessions) for module in (result.original, result.module))
        is_same = np.array_equal(one(), two())
        measured = interleaved([lambda: {"one": timed(one)[0]}, lambda: {"two": timed(two)[0]}], rounds=31)
    print(f"The answers are {'the same, bit for bit' if is_same else 'DIFFERENT'}.")
    gain = Ratio(f"towers of {TOWERS} layers, measured", measured["one"], measured["two"], at_least=1.1)
    errors = [
        Ratio(f"{count} worker{'s' * (count == 'two')}", cost.step_seconds, measured[count], 1 / 1.3, 1.3)
        for count, cost in (("one", result.cost_before), ("two", result.cost_after))
    ]
    is_met = [report("step", [gain], "one worker", "two"), report("prediction", errors, "simulated", "measured")]
    sys.exit(not (is_same and all(is_met)))


if __name__ == "__main__":
    main()
