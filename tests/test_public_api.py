"""What passman keeps for good, as text. A line may be added to the golden file, but none may change or go.

To accept an addition, run again with PASSMAN_UPDATE_GOLDEN=1.
"""

import enum
import importlib
import inspect
import os
import re
from pathlib import Path

import attrs
import click
import pytest

from passman import options, registry
from passman.cli import main
from passman.pipelines.adapting import pass_class

ROOT = Path(__file__).parents[1]
GOLDEN = Path(__file__).with_name("golden") / "public_api.txt"
STABLE = (
    (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## What stays stable")[2].partition("\n## ")[0]
)
MODULES = re.findall(r"^\| `(passman[\w.]*)` \|", STABLE, re.MULTILINE)
# Only passman makes these, so their constructors are free to change.
HANDED_OUT = """Body CallGroups Conflict Context CycleError DagState DeviceClash Diagnosis Editor Explanation Failure
    Finding FuzzSummary Implementation Match Op Outcome PassError Pattern Placement PlacementError Port Ports
    PossibleDevices Record Result Site Step Tally Transfer UnknownNodeError XlaCluster""".split()  # noqa: SIM905
# Members that other parts of passman need, but that are not promised to users.
INTERNAL = {
    "Attrs": "layout spelling typing",
    "Body": "analyses",
    "Context": "recording",
    "DagState": "arcs counts first nodes queue",
    "Dump": "check unseen",
    "Function": "origin",
    "Graph": "analyses with_same_edges",
    "Group": "is_transparent leaves may_undo",
    "Module": "analyses origin",
    "Node": "origin",
    "Pattern": "bind mentioned_ops names ops parts",
    "Record": "sources",
}
OPERATORS = {f"__{name}__" for name in ("call", "contains", "enter", "exit", "getitem", "iter", "len", "or")}


def parameters(function, internal=()):
    """Without annotations and default values: their text depends on Python's version, and defaults may be tuned."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(getattr(function, "py_func", function)).parameters.values()
        if each.name not in internal
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def internal_names(cls):
    return {name for base in cls.__mro__ for name in INTERNAL.get(base.__name__, "").split()}


def members(cls):
    """What passman's own classes give it, by name. A field has no value."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("passman")]):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        if "__init__" in vars(base) and not attrs.has(base):
            assigned = re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )", inspect.getsource(base.__init__))
            found |= dict.fromkeys(assigned)
    names = found.keys() - internal_names(cls)
    return {name: found[name] for name in names if name in OPERATORS or not name.startswith("_")}


def class_lines(path, cls):
    is_enum = issubclass(cls, enum.Enum)
    is_made = not is_enum and cls.__name__ not in HANDED_OUT
    has_own = inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__)
    yield f"class {path}{parameters(cls, internal_names(cls)) if is_made and has_own else ''}"
    if issubclass(cls, Exception):
        yield f"{path} derives from {cls.__base__.__name__}"
    for name, member in sorted((members(cls) | (dict(cls.__members__) if is_enum else {})).items()):
        function = inspect.unwrap(getattr(member, "__func__", member))
        yield f"{path}.{name}{parameters(function) if inspect.isfunction(function) else ''}"


def python_lines():
    homes = {}
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            is_function = hasattr(value, "py_func") or inspect.isfunction(inspect.unwrap(value))
            if module.__name__.endswith(".fixtures"):
                yield f"fixture {path}"
            elif not (is_function or inspect.isclass(value)):
                yield path
            elif (home := homes.setdefault(value, path)) != path:
                yield f"{path} is {home}"
            elif is_function:
                yield f"{path}{parameters(value)}"
            else:
                yield from class_lines(path, value)


def flag_text(flag):
    return "/".join(flag.opts + flag.secondary_opts) + " VALUE" * (not flag.is_flag) + "..." * flag.multiple


def command_lines():
    for name, command in [("passman", main), *((f"passman {n}", c) for n, c in sorted(main.commands.items()))]:
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join([f"$ {name}", *(each.name.upper() + "..." * (each.nargs < 0) for each in arguments)])
        yield from sorted(f"$ {name} {flag_text(each)}" for each in command.params if each not in arguments)


def plugin_lines():
    for group in (registry.PASSES, registry.PIPELINES, registry.IMPLEMENTATIONS, registry.CLUSTERS):
        for plugin in (p for owners in registry.plugins(group).values() for p in owners if p.package == "passman"):
            yield f"[{group}] {plugin.name}"
            if group in (registry.PASSES, registry.CLUSTERS):
                factory = pass_class(plugin.load()) if group == registry.PASSES else plugin.load()
                names = sorted(options.options_of(factory).keys() - {"passes", "settings"})
                yield from (f"[{group}] {plugin.name}{{{name}}}" for name in names)


def test_the_public_surface_is_as_recorded():
    lines = [*python_lines(), *command_lines(), *plugin_lines()]
    if os.environ.get("PASSMAN_UPDATE_GOLDEN") == "1":
        GOLDEN.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    recorded = GOLDEN.read_text("utf-8").splitlines()
    assert [line for line in recorded if line not in lines] == [], "changed or removed: this breaks users"
    assert [line for line in lines if line not in recorded] == [], "new: once recorded, it is kept for good"


@pytest.mark.parametrize("pattern", ["README.md", "docs/*.md", "examples/**/*.py"])
def test_the_manual_and_the_examples_import_only_public_names(pattern):
    text = "\n".join(path.read_text("utf-8") for path in ROOT.glob(pattern))
    imports = re.findall(r"^from (passman(?:\.\w+)*) import (.+)", text, re.MULTILINE)
    used = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    public = {f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__}
    assert used and used <= public.union(MODULES)
