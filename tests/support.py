"""Small modules and clusters for tests."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import passman
from passman import ir
from passman.clusters import Device

EXAMPLE = Path(__file__).parents[1] / "examples" / "model.pb"
# The default pipeline leaves most small models alone. This makes every change that it might have made.
EAGER = """select-implementation, place{write=unmet}, clean-up, raise-control-flow, simplify-loops, clean-up,
    mark-for-compilation{strict, tensor_lists, min_size=1}, select-by-cost, prune, encapsulate{min_size=1}"""


class Counting(passman.Cluster):
    """A cluster with the given devices, on which every node costs a second."""

    def __init__(self, *devices):
        names = [name if name.startswith("/") else f"/job:localhost/replica:0/task:0/device:{name}" for name in devices]
        self._devices = [Device(ir.DeviceName.parse(name)) for name in sorted(names)]
        self.priced = []

    @property
    def devices(self):
        return self._devices or super().devices

    def run(self, module):
        self.priced.append(module)
        return passman.Cost(float(sum(len(body.graph) for body in module.bodies())))


def run(passes, module, *devices):
    """Run a pipeline, verifying but not pricing."""
    return passman.PassManager(passes, Counting(*devices), price=False).run(module)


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
