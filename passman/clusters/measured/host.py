"""What the worker of a measured cluster can do, besides comparing and timing."""

from __future__ import annotations

from passman.clusters.base import Device
from passman.clusters.measured import traces
from passman.comparing.host import Host
from passman.comparing.sessions import open_session
from passman.ir import DeviceName


class MeasuringHost(Host):
    def devices(self) -> list[Device]:
        with open_session(self._options) as session:
            found = session.list_devices()
        # TensorFlow reports a nominal 256 MB for every CPU.
        devices = [
            Device(
                DeviceName.parse(d.name), memory_bytes=None if d.device_type == "CPU" else d.memory_limit_bytes or None
            )
            for d in found
            if not d.device_type.startswith("XLA_")
        ]
        return sorted(devices, key=lambda device: str(device.name))

    def trace(self, key: str) -> traces.Trace:
        self._sessions[key].traced_step()  # the first one also pays for setting tracing up
        return traces.read(self._sessions[key].traced_step())
