"""Small modules and clusters for tests."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import passman
from passman import ir
from passman.clusters import Device

TASK = "/job:localhost/replica:0/task:0/device:"
EXAMPLE = Path(__file__).parents[1] / "examples" / "model.pb"
# The default pipeline leaves most small models alone. This makes every change that it might have made.
EAGER = """select-implementation, place{write=unmet}, clean-up, raise-control-flow, simplify-loops, clean-up,
    mark-for-compilation{strict, tensor_lists, min_size=1}, select-by-cost, prune, encapsulate{min_size=1}"""


def devices(*names):
    """Full device names. One that starts with no slash, such as `GPU:1`, is in the local task."""
    return tuple(ir.DeviceName.parse(name if name.startswith("/") else TASK + name) for name in names)


class Counting(passman.Cluster):
    """A cluster with the given devices, on which every node costs a second."""

    def __init__(self, *names):
        self._devices = [Device(name) for name in sorted(devices(*names), key=lambda name: name.spelling)]
        self.priced = []

    @property
    def devices(self):
        return self._devices or super().devices

    def run(self, module):
        self.priced.append(module)
        return passman.Cost(float(sum(len(body.graph) for body in module.bodies())))


def run(passes, module, *names):
    """Run a pipeline on the named devices, verifying but not pricing."""
    return passman.PassManager(passes, Counting(*names), price=False).run(module)


def build(make):
    """The module that `make(editor)` builds, with the nodes that it returns as its fetches."""
    edit = ir.Module().body().edit()
    fetches = make(edit)
    fetches = fetches if isinstance(fetches, list) else [fetches]
    return ir.with_step(edit.finish(), fetches=[node.name for node in fetches])


def install(project, target):
    """Install a project into the folder `target`, offline. It builds from a copy, so that the source stays clean."""
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(project, Path(scratch, "project"))
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-qU", *offline, "--target", target, source], check=True
        )
    return target
