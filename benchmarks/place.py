"""The `place` pass beside TensorFlow's C++ placer, on CPU:0, GPU:0 and GPU:1.

    python benchmarks/place.py MODEL.pb ... [--rounds N]

Each round reads the model afresh, so passman's time includes every analysis and the writing of the devices. Neither
side's time includes parsing. A second row starts from a verified module, whose graphs are indexed, as in `passman opt`.
Exits with 1 if a device differs or passman is not twice as fast.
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


def run_pass(data: bytes, verify: bool = False) -> passman.Result:
    def read(module: ir.Module) -> ir.Module:
        return ir.from_bytes(data)

    # Verifying would warm the analyses that the pass should pay for, and so would the manager's look at its input.
    return passman.PassManager([read, "place"], StandIn(), verify=verify, price=False).run(ir.Module())


def compare(path: Path, rounds: int) -> list[Ratio]:
    data = path.read_bytes()
    graph = tf_oracle.GraphDef.FromString(data)
    expected = {node.name: node.device for node in tf_oracle.place(graph, DEVICES).graph.node}
    if wrong := [node.name for node in run_pass(data).module.graph if str(node.device) != expected[node.name]]:
        raise click.ClickException(f"{path}: {len(wrong)} nodes are not on TensorFlow's device, such as {wrong[0]!r}")
    seconds = interleaved(
        [
            lambda: {"peer": tf_oracle.place(graph, DEVICES).seconds},
            lambda: {"passman": run_pass(data).records[-1].seconds},
            lambda: {"indexed": run_pass(data, verify=True).records[-1].seconds},
        ],
        rounds,
    )
    return [
        Ratio(f"{path.stem}, {len(graph.node):,} nodes", seconds["peer"], seconds["passman"], at_least=2),
        Ratio("the same, once verified", seconds["peer"], seconds["indexed"]),
    ]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rounds", default=5, show_default=True)
def main(models: tuple[Path, ...], rounds: int) -> None:
    sys.exit(not report("place", [row for path in models for row in compare(path, rounds)], "C++ placer"))


if __name__ == "__main__":
    main()
