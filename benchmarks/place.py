"""The `place` pass beside TensorFlow's C++ placer, on CPU:0, GPU:0 and GPU:1.

    python benchmarks/place.py MODEL.pb ... [--rounds N]

Each round reads the model afresh, so passman's time includes every analysis and the writing of the devices. Neither
side's time includes parsing. Exits with 1 if a device differs or passman is the slower.
"""

import sys
from pathlib import Path

import click
import tf_oracle
from timing import Ratio, interleaved, report

import passman
from passman import ir

DEVICES = (tf_oracle.CPU, tf_oracle.GPU0, tf_oracle.GPU1)


class StandIn(passman.Cluster):
    devices = tuple(passman.clusters.Device(ir.DeviceName.parse(name)) for name in DEVICES)

    def run(self, module: ir.Module) -> passman.Cost:
        raise passman.ClusterError("these devices only stand in for real ones")


def run_pass(data: bytes) -> passman.Result:
    # Verifying would warm the analyses that the pass should pay for.
    return passman.PassManager("place", StandIn(), verify=False, price=False).run(ir.from_bytes(data))


def compare(path: Path, rounds: int) -> Ratio:
    data = path.read_bytes()
    graph = tf_oracle.GraphDef.FromString(data)
    expected = {node.name: node.device for node in tf_oracle.place(graph, DEVICES).graph.node}
    if wrong := [node.name for node in run_pass(data).module.graph if str(node.device) != expected[node.name]]:
        raise click.ClickException(f"{path}: {len(wrong)} nodes are not on TensorFlow's device, such as {wrong[0]!r}")
    seconds = interleaved(
        [
            lambda: {"peer": tf_oracle.place(graph, DEVICES).seconds},
            lambda: {"passman": run_pass(data).records[0].seconds},
        ],
        rounds,
    )
    return Ratio(f"{path.stem}, {len(graph.node):,} nodes", seconds["peer"], seconds["passman"], at_least=1)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rounds", default=5, show_default=True)
def main(models: tuple[Path, ...], rounds: int) -> None:
    sys.exit(not report("place", [compare(path, rounds) for path in models], "C++ placer"))


if __name__ == "__main__":
    main()
