"""Find passes, pipelines, implementations and clusters through entry points. Nothing is imported until it is named."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import traceback
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from passman import options
from passman.clusters import Cluster, Settings
from passman.ir import PassmanError, UsageError
from passman.ir.errors import suggest
from passman.syntax import parse

# The entry-point groups.
PASSES = "passman.passes"
PIPELINES = "passman.pipelines"
IMPLEMENTATIONS = "passman.implementations"
CLUSTERS = "passman.clusters"
RECIPES = "passman.recipes"
OPS = "passman.ops"


class PluginError(PassmanError):
    """A plugin cannot be loaded."""


@attrs.frozen
class Plugin:
    name: str
    package: str
    _entry_point: metadata.EntryPoint

    def is_from(self, package: str) -> bool:
        """A package goes by its distribution's name or by its import name, which differ for passman itself."""
        return package in ("", self.package, self._entry_point.module.partition(".")[0])

    def load(self) -> Any:
        try:
            return self._entry_point.load()
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"cannot load {self.name!r} from the package {self.package}: {cause}") from error


@functools.cache
def plugins(*groups: str) -> dict[str, list[Plugin]]:
    """What is installed in these groups, by name. A name with several owners is a clash."""
    found = defaultdict(list)
    for entry in (entry for group in groups for entry in _entry_points().select(group=group)):
        found[entry.name].append(Plugin(entry.name, entry.dist.name if entry.dist else entry.module, entry))
    return dict(sorted(found.items()))


def find(name: str, what: str, *groups: str, prefer: str = "") -> Plugin:
    """The plugin called `name`, or `package:name` where two packages use that name and neither is `prefer`."""
    package, _, short = name.rpartition(":")
    owners = [plugin for plugin in plugins(*groups).get(short, ()) if plugin.is_from(package)]
    owners = [plugin for plugin in owners if plugin.package == prefer] or owners
    if not owners:
        hint = suggest(short, plugins(*groups)) or "; `passman passes` lists them"
        raise UsageError(f"there is no {what} {name!r}{hint}")
    if len(owners) > 1:
        choices = " or ".join(sorted(f"{owner.package}:{short}" for owner in owners))
        raise UsageError(f"more than one package has a {what} {name!r}; say which: {choices}")
    return owners[0]


def import_all(group: str) -> None:
    """For the groups whose modules fill a table when they are imported: the traits of ops, and the fuzzer's recipes."""
    for owners in plugins(group).values():
        for plugin in owners:
            plugin.load()


def load_cluster(text: str) -> Cluster:
    """A cluster from a TOML file, a `grpc://` target, or a name with options, as in `local{threads=2}`."""
    import_all(OPS)
    if text.lower().endswith(".toml"):
        name, given = "virtual", {"file": text}
    elif text.startswith("grpc://"):
        name, given = "remote", {"target": text}
    else:
        spec = parse(text)
        if spec.children is not None:
            raise UsageError(f"{text!r} is not one cluster; options go in braces, as in local{{threads=2}}")
        name, given = spec.name, dict(spec.options)
    factory = find(name, "cluster", CLUSTERS).load()
    if not callable(factory):
        raise PluginError(f"the cluster {name!r} must be registered as a class or a function, not {factory!r}")
    known = [each for each in (*options.options_of(factory), *options.options_of(Settings)) if each != "settings"]
    options.check_names(given, known, f"the cluster {name!r}")
    shared = {key: given.pop(key) for key in list(given) if key.replace("-", "_") in options.options_of(Settings)}
    cluster = options.structure(factory, given, f"the cluster {name!r}")
    if not isinstance(cluster, Cluster):
        raise PluginError(f"the cluster {name!r} is a {type(cluster).__name__}, not a passman.Cluster")
    if shared:
        cluster.settings = attrs.evolve(cluster.settings, **options.convert(Settings, shared, f"the cluster {name!r}"))
    return cluster


@functools.cache
def load_file(path: Path) -> ModuleType:
    """Import a Python file that the user named."""
    spec = importlib.util.spec_from_file_location(f"passman_local_{len(sys.modules)}_{path.stem}", path)
    if spec is None or spec.loader is None or not os.path.isfile(path):  # noqa: PTH113 (a name may be too long)
        raise UsageError(f"{path}: there is no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise PluginError(f"{path}{where}: {type(error).__name__}: {error}") from error
    return module


@functools.cache
def _entry_points() -> Any:  # its class differs between Python 3.11 and 3.12
    return metadata.entry_points()
