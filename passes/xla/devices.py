"""The one device that an XLA cluster is compiled for, given the devices of its members."""

from __future__ import annotations

from collections.abc import Iterable

from passman.ir import DeviceName, ModelError

__all__ = ["DeviceClash", "can_pick_device_for_xla", "pick_device_for_xla"]


class DeviceClash(ModelError):
    """No single device can run an XLA cluster. `devices` holds two that exclude each other, if there were any."""

    def __init__(self, cause: str, *devices: DeviceName) -> None:
        super().__init__(f"{cause}: {' and '.join(device.spelling for device in devices)}" if devices else cause)
        self.why, self.devices = cause, devices


def pick_device_for_xla(names: Iterable[DeviceName | str], *, allow_mixing_unknown_and_cpu: bool = False) -> DeviceName:
    """The GPU among these devices, else the one of another type, else the CPU.

    Two CPU names, or two GPU names, are one device if one specialises the other. Any other type is *unknown*: it never
    mixes with a GPU, and mixes with a CPU only if allowed. Raises `DeviceClash` if there is no such device, and
    `ModelError` for an empty or malformed name.
    """
    chosen: dict[str | None, DeviceName] = {}
    for device in _distinct(names):
        group = device.type if device.type in ("CPU", "GPU") else None
        chosen[group] = _narrower(chosen[group], device, group) if group in chosen else device
    gpu, unknown, cpu = chosen.get("GPU"), chosen.get(None), chosen.get("CPU")
    if unknown is not None and gpu is not None:
        raise DeviceClash("a GPU does not mix with a device of another type", gpu, unknown)
    if unknown is not None and cpu is not None and not allow_mixing_unknown_and_cpu:
        raise DeviceClash("a CPU does not mix with a device that is neither CPU nor GPU", cpu, unknown)
    for picked in (gpu, unknown, cpu):
        if picked is not None:
            return picked
    raise DeviceClash("there is no device to pick from")


def can_pick_device_for_xla(names: Iterable[DeviceName | str], *, allow_mixing_unknown_and_cpu: bool = False) -> bool:
    """Whether `pick_device_for_xla` finds a device. An empty or malformed name is still an error."""
    try:
        pick_device_for_xla(names, allow_mixing_unknown_and_cpu=allow_mixing_unknown_and_cpu)
    except DeviceClash:
        return False
    return True


def _distinct(names: Iterable[DeviceName | str]) -> list[DeviceName]:
    parsed = (DeviceName.parse(name) if isinstance(name, str) else name for name in names)
    by_spelling = {device.spelling: device for device in parsed}
    if "" in by_spelling:
        raise ModelError("an empty name is no device: place the graph first")
    return list(by_spelling.values())


def _narrower(first: DeviceName, second: DeviceName, device_type: str | None) -> DeviceName:
    if device_type and first.satisfies(second):
        return first
    if device_type and second.satisfies(first):
        return second
    several = f"{device_type}s" if device_type else "devices that are neither CPU nor GPU"
    raise DeviceClash(f"one XLA cluster cannot span two {several}", first, second)
