"""Move each XLA cluster to one device. `xla.devices` says which."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from passman import BodyPass, Context, ModelError, Reason, option
from passman.ir import Body, DeviceName, Editor, Node
from passman.passes.xla import has_resource_input_or_output, xla_clusters
from passman.passes.xla.devices import DeviceClash, pick_device_for_xla
from passman.placement import place

PICKED = Reason("device-picked", "{cluster} is compiled for {device}")
MOVED = Reason("moved-with-xla-cluster", "moves from {old} to {device}, for which {cluster} is compiled")


@attrs.frozen
class PickDeviceForXla(BodyPass):
    """Move the members of each marked XLA cluster to the one device that it is compiled for."""

    is_idempotent = True

    allow_mixing_unknown_and_cpu: bool = option(False, "let a device that is neither CPU nor GPU take CPU nodes along")

    def edit(self, edit: Editor, context: Context) -> None:
        for cluster, members in xla_clusters(edit.body.graph).items():
            devices = {node.name: _device(edit.body, node, context) for node in members}
            device = self._pick(edit.body, cluster, devices)
            context.remark(PICKED, cluster=cluster, device=device)
            for node in members:
                if not device.satisfies(devices[node.name]):
                    context.remark(MOVED, node, cluster=cluster, device=device, old=devices[node.name])
                edit.update(node, device=device)

    def _pick(self, body: Body, cluster: str, devices: Mapping[str, DeviceName]) -> DeviceName:
        try:
            picked = pick_device_for_xla(
                dict.fromkeys(devices.values()), allow_mixing_unknown_and_cpu=self.allow_mixing_unknown_and_cpu
            )
        except DeviceClash as clash:
            first, second = (next(name for name, its in devices.items() if its == device) for device in clash.devices)
            cause = f"it is on {devices[first]} and {second!r} is on {devices[second]}, both in {cluster}"
            raise ModelError(f"{cause}, but {clash.why}", node=first, function=body.name) from None
        for name, device in devices.items():
            if not picked.satisfies(device) and has_resource_input_or_output(body.module, body.graph[name]):
                other = next(name for name, its in devices.items() if its == picked)
                cause = f"its variable holds it on {device}, but {other!r} takes {cluster} to {picked}"
                raise ModelError(cause, node=name, function=body.name)
        return picked


def _device(body: Body, node: Node, context: Context) -> DeviceName:
    """A node's own device if that names one, else where it would be placed."""
    if node.device.type is not None and node.device.id is not None:
        return node.device
    return place(body, context.cluster.device_names, lenient=True).device_of(node.name)
