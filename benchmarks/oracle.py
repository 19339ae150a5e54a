"""How well the virtual cluster predicts time and memory, and how fast it prices.

    python benchmarks/oracle.py accuracy ZOO [NAME ...] [--cluster FILE.toml]
    python benchmarks/oracle.py memory ZOO [NAME ...]
    python benchmarks/oracle.py repricing ZOO [NAME ...]

`accuracy` calibrates first, unless it is given a cluster file. Its compiled variant of a model has all that the strict
rules allow in XLA, whether or not that pays. Exits with 1 on a miss.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from models import Model, find, print_header, print_row
from timing import Ratio, interleaved, report, timed

import passman
from passman import ir, registry
from passman.clusters.virtual import VirtualCluster

COMPILED = "select-implementation,clean-up,mark-for-compilation{strict},encapsulate"
main = click.Group(help=__doc__)


def takes_models(command):
    zoo = click.argument("zoo", type=click.Path(exists=True, file_okay=False, path_type=Path))
    return main.command()(zoo(click.argument("names", nargs=-1)(command)))


@takes_models
@click.option("--cluster", type=click.Path(exists=True, dir_okay=False))
def accuracy(zoo: Path, names: tuple[str, ...], cluster: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if cluster is None:
            subprocess.run(
                [sys.executable, "-m", "passman", "calibrate", "-o", cluster := f"{scratch}/c.toml"], check=True
            )
        oracle = registry.load_cluster(cluster)
        print_header("model", "plain, ms", "predicted", "compiled, ms", "predicted")
        rows = [real_and_predicted(model, oracle, Path(scratch)) for model in find(zoo, names)]
    plain, compiled = ([max(row[n] / row[n + 1], row[n + 1] / row[n]) for row in rows] for n in (0, 2))
    for title, factors in [("plain", plain), ("compiled", compiled)]:
        print(
            f"{title}: off by a factor of {statistics.median(factors):.2f} in the median, {max(factors):.2f} at worst"
        )
    right = sum((row[0] < row[2]) == (row[1] < row[3]) for row in rows)
    print(f"it picks the faster of the two for {right} of {len(rows)} models")
    sys.exit(statistics.median(plain) > 1.5 or max(plain) > 3)


def real_and_predicted(model: Model, oracle: passman.Cluster, scratch: Path) -> list[float]:
    compiled = model.optimise(scratch / model.name, f"--pipeline={COMPILED}")
    real_plain, _, real_compiled = (figures["step_ms"] for figures in model.referee(compiled))
    plain_cost, compiled_cost = (1e3 * oracle.run(model.read(path)).step_seconds for path in (model.path, compiled))
    row = [real_plain, plain_cost, real_compiled, compiled_cost]
    print_row([model.name, *row])
    return row


@takes_models
def memory(zoo: Path, names: tuple[str, ...]) -> None:
    """TensorFlow's allocator does not count weights, so they are taken out of the prediction."""
    print_header("model", "allocator's peak, MB", "predicted, MB", "ratio")
    for model in find(zoo, names or ("resnet50", "efficientnet_b0", "transformer_train")):
        with registry.load_cluster("local{peak_memory,timing_seconds=0}") as machine:
            real = sum(machine.run(model.read()).peak_bytes.values()) / 1e6
        cost = VirtualCluster().run(model.read())
        predicted = (sum(cost.peak_bytes.values()) - min(span.live_bytes for span in cost.timeline)) / 1e6
        print_row([model.name, real, predicted, predicted / real])


@takes_models
def repricing(zoo: Path, names: tuple[str, ...]) -> None:
    """Each round rewires the graph, so that passman must index it, infer its shapes and schedule it again."""
    ratios = [price_again(model) for model in find(zoo, names or ("transformer_train",))]
    sys.exit(not report("repricing", ratios, "TensorFlow's VirtualCluster"))


def price_again(model: Model) -> Ratio:
    module, ours = model.read(), VirtualCluster()
    theirs, item = tensorflows_virtual_cluster(model)
    ours.run(module)

    def after_an_edit() -> dict[str, float]:
        edit = module.body().edit()
        product = next(node for node in module.graph if node.op in ("MatMul", "Conv2D"))
        edit.update(product, inputs=[edit.add("Relu", product.inputs[0]), *product.inputs[1:]])
        edited: ir.Module = edit.finish()
        return {"passman": timed(lambda: ours.run(edited))[0]}

    seconds = interleaved([lambda: {"peer": timed(lambda: theirs.MeasureCosts(item))[0]}, after_an_edit])
    return Ratio(model.name, seconds["peer"], seconds["passman"], at_least=3)


def tensorflows_virtual_cluster(model: Model):
    import tensorflow as tf
    from tensorflow.core.protobuf import device_properties_pb2
    from tensorflow.python.grappler import cluster, item

    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=tf.compat.v1.GraphDef.FromString(model.path.read_bytes()))
    meta_graph.collection_def["train_op"].node_list.value.extend(model.interface["fetches"])
    properties = {"type": "CPU", "frequency": 3000, "num_cores": 2}
    device = device_properties_pb2.NamedDevice(
        name="/job:localhost/replica:0/task:0/device:CPU:0", properties=properties
    )
    return cluster.Cluster(devices=[device]), item.Item(meta_graph)


if __name__ == "__main__":
    main()
