"""Loading a GraphDef into passman's IR, beside `tf.import_graph_def`.

    python benchmarks/load.py MODEL.pb ... [--rounds N]

passman's time includes reading and parsing the file. TensorFlow's starts from the parsed message. Memory is how far
loading raises the peak resident size of a fresh process. Exits with 1 if passman needs more than a fifth of
TensorFlow's time, or more than 1 KB a node. Both targets are for graphs that hold no weights, such as deep_100000.
"""

import multiprocessing
import re
import sys
from pathlib import Path

import click
from timing import Ratio, interleaved, report, timed

from passman import ir

MOST_BYTES_A_NODE = 1000


def compare(path: Path, rounds: int) -> Ratio:
    import tensorflow as tf  # here, so that the process that measures memory goes without

    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())

    def import_graph() -> dict[str, float]:
        with tf.Graph().as_default():
            return {"peer": timed(lambda: tf.import_graph_def(graph_def, name=""))[0]}

    seconds = interleaved([import_graph, lambda: {"passman": timed(lambda: ir.read(path))[0]}], rounds)
    return Ratio(f"{path.stem}, {len(graph_def.node):,} nodes", seconds["peer"], seconds["passman"], at_least=5)


def bytes_a_node(path: Path) -> float:
    before = resident_bytes("VmRSS")
    module = ir.read(path)
    return (resident_bytes("VmHWM") - before) / sum(len(body.graph) for body in module.bodies())


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rounds", default=3, show_default=True)
def main(models: tuple[Path, ...], rounds: int) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.map(bytes_a_node, models, chunksize=1)
    is_fast = report("load", [compare(path, rounds) for path in models], "import_graph_def")
    for path, size in zip(models, sizes, strict=True):
        verdict = "met" if size <= MOST_BYTES_A_NODE else "MISSED"
        print(f"{path.stem}: {size:,.0f} bytes a node at the peak; <= {MOST_BYTES_A_NODE}: {verdict}")
    sys.exit(not is_fast or max(sizes) > MOST_BYTES_A_NODE)


if __name__ == "__main__":
    main()
