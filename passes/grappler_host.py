"""The end of the `grappler` pass that runs in TensorFlow's process."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

v1 = tf.compat.v1


class Host:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce

    def optimize(self, data: bytes, kept: Sequence[str], fed: Sequence[str], optimizers: Sequence[str]) -> bytes:
        """A GraphDef, optimised so that the `kept` nodes stay and nothing is assumed of those that are `fed`."""
        self._announce("grappler")
        item = v1.MetaGraphDef(graph_def=v1.GraphDef.FromString(data))
        item.collection_def["train_op"].node_list.value.extend(kept)  # this is how Grappler is told of fetches
        for node in item.graph_def.node:
            if node.op == "Placeholder" and "shape" not in node.attr:  # it does not know the default
                node.attr["shape"].shape.unknown_rank = True
            if node.name in fed and node.op != "Placeholder":
                dtype = node.attr["dtype" if "dtype" in node.attr else "T"].type
                item.signature_def["fed"].inputs[node.name].MergeFrom(v1.TensorInfo(name=node.name, dtype=dtype))
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.optimizers.extend(optimizers)
        config.graph_options.rewrite_options.min_graph_nodes = -1
        return bytes(tf_optimizer.OptimizeGraph(config, item).SerializeToString())
