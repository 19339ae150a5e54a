"""What passman keeps for good, as text. A line may be added to the golden file, but none may change or go.

To accept an addition, run again with PASSMAN_UPDATE_GOLDEN=1. That never accepts a loss.
"""

import enum
import functools
import importlib
import inspect
import os
import re
import typing
from collections.abc import Mapping
from pathlib import Path

import attrs
import click
import pytest

from passman import options, registry, testing
from passman.cli import main
from passman.clusters.virtual.policies import POLICIES
from passman.clusters.virtual.work import FAMILIES
from passman.pipelines.adapting import pass_class
from passman.placement.explaining import HEURISTICS
from passman.placement.traits import Tie

ROOT = Path(__file__).parents[1]
GOLDEN = Path(__file__).with_name("golden") / "public_api.txt"
STABLE = (
    (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## What stays stable")[2].partition("\n## ")[0]
)
MODULES = re.findall(r"^\| `(passman[\w.]*)` \|", STABLE, re.MULTILINE)
# Only passman makes these, so their constructors are free to change.
HANDED_OUT = """Body CallGroups Conflict Context CycleError DagState DeviceClash Diagnosis Draw Editor Explanation
    Failure Fact Finding FuzzSummary Inference Group Implementation Match Memory Op Outcome Partition PassError
    Pattern Placement PlacementError Port Ports PossibleDevices Record Result Site Step StepSummary Tally Total
    Transfer UnknownNodeError Variable XlaCluster""".split()  # noqa: SIM905
# Members that other parts of passman need, but that are not promised to users.
INTERNAL = {
    "ArgDef": "dtypes",
    "Attrs": "layout spelling typing",
    "Body": "analyses",
    "Context": "record recording",
    "DagState": "arcs counts first nodes queue",
    "Dump": "check folder unseen",
    "Editor": "new_functions",
    "Failure": "cluster inputs is_loud kind standard",
    "Fact": "cells content elements entries is_as_declared join of_cells parts ranked refine replace without_values",
    "Function": "origin",
    "Graph": "analyses with_same_edges",
    "Group": "is_transparent leaves may_undo number",
    "Inference": "instances",
    "Link": "joins",
    "Module": "analyses custom_gradients origin presumed_fetches",
    "Node": "lineage origin",
    "Op": "arity is_regular",
    "Partition": "assignment space written",
    "Pattern": "bind mentioned_ops names ops parts",
    "Placement": "called_on device",
    "Record": "alternatives draft sources",
    "Variable": "entry initializer places reads restores writes",
}
OPERATORS = {f"__{name}__" for name in ("call", "contains", "enter", "exit", "getitem", "iter", "len", "or")}


def signature_lines(path, function, internal=()):
    """Each keyword-only parameter has its own line, so that a new one is an addition.

    Annotations and default values are left out: their text depends on Python's version, and defaults may be tuned.
    """
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(getattr(function, "py_func", function)).parameters.values()
        if each.name not in internal
    ]
    is_optional_keyword = {each: each.kind is each.KEYWORD_ONLY and each.default is ... for each in bare}
    rest = inspect.Signature([each for each in bare if not is_optional_keyword[each]])
    yield f"{path}{rest}".replace("Ellipsis", "...") + " is abstract" * getattr(function, "__isabstractmethod__", False)
    yield from (f"{path}(*, {each.name}=...)" for each in bare if is_optional_keyword[each])


@functools.cache
def public_objects():
    modules = map(importlib.import_module, MODULES)
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in sorted(module.__all__)}


def public_bases(cls):
    public = [
        *filter(inspect.isclass, public_objects().values()),
        AssertionError,
        Exception,
        ValueError,
        Mapping,
        tuple,
    ]
    return [base for base in cls.__mro__[1:] if base in public]


def internal_names(cls):
    return {name for base in cls.__mro__ for name in INTERNAL.get(base.__name__, "").split()}


def members(cls):
    """What passman gives a class beyond what its public bases have, by name. A field has no value."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("passman")]):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        if "__init__" in vars(base) and not attrs.has(base):
            assigned = re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )", inspect.getsource(base.__init__))
            found |= dict.fromkeys(assigned)
    names = found.keys() - internal_names(cls) - {name for base in public_bases(cls) for name in members(base)}
    return {name: found[name] for name in names if name in OPERATORS or not name.startswith("_")}


def class_lines(path, cls):
    is_enum = issubclass(cls, enum.Enum)
    is_made = not is_enum and cls.__name__ not in HANDED_OUT
    has_own = inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__)
    yield f"class {path}"
    if is_made and has_own:
        yield from signature_lines(path, cls, internal_names(cls))
    yield from (f"{path} derives from {base.__name__}" for base in public_bases(cls))
    for name, member in sorted((members(cls) | (dict(cls.__members__) if is_enum else {})).items()):
        function = inspect.unwrap(getattr(member, "__func__", member))
        yield from signature_lines(f"{path}.{name}", function) if inspect.isfunction(function) else [f"{path}.{name}"]


def python_lines():
    homes = {}
    for path, value in public_objects().items():
        is_function = hasattr(value, "py_func") or inspect.isfunction(inspect.unwrap(value))
        if ".fixtures." in path:
            yield f"fixture {path}"
        elif not (is_function or inspect.isclass(value)):
            yield path
        elif (home := homes.setdefault(value, path)) != path:
            yield f"{path} is {home}"
        elif is_function:
            yield from signature_lines(path, value)
        else:
            yield from class_lines(path, value)


def flag_text(flag):
    text = "/".join(flag.opts + flag.secondary_opts) + " VALUE" * (not flag.is_flag) + "..." * flag.multiple
    return text + " is required" * flag.required


def command_lines():
    for name, command in [("passman", main), *((f"passman {n}", c) for n, c in sorted(main.commands.items()))]:
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join([f"$ {name}", *(each.name.upper() + "..." * (each.nargs < 0) for each in arguments)])
        yield from sorted(f"$ {name} {flag_text(each)}" for each in command.params if each not in arguments)


def plugin_lines():
    for group in (registry.PASSES, registry.PIPELINES, registry.IMPLEMENTATIONS, registry.CLUSTERS):
        for plugin in (p for owners in registry.plugins(group).values() for p in owners if p.package == "passman-tf"):
            yield f"[{group}] {plugin.name}"
            if group in (registry.PASSES, registry.CLUSTERS):
                factory = pass_class(plugin.load()) if group == registry.PASSES else plugin.load()
                yield from option_lines(f"[{group}] {plugin.name}", factory)


def option_lines(owner, factory):
    """An option's line has its type, and one with a fixed set of values has a line for each."""
    for name, field in sorted(options.options_of(factory).items()):
        if name not in ("passes", "settings"):
            for kind in type_texts(field.type):
                yield f"{owner}{{{name}}}: {kind}" + " is required" * (field.default is attrs.NOTHING)


def type_texts(kind):
    if isinstance(kind, enum.EnumMeta):
        return [repr(member.value) for member in kind]
    if typing.get_origin(kind) is typing.Literal:
        return list(map(repr, typing.get_args(kind)))
    return options.describe(kind).split(" or ")


def word_lines():
    """The words that programs and stored files hold, but that no signature shows."""
    source = "\n".join(
        path.read_text("utf-8") for folder in ("passes", "passman") for path in (ROOT / folder).rglob("*.py")
    )
    ties = [tie.name.lower() for tie in Tie if tie]
    words = {
        "reason": re.findall(r'\b(?:Reason\(|Finding\([\w.]+,)\s*"([a-z0-9-]+)"', source),
        "placement step": [*re.findall(r'\b[Ss]tep\("([a-z-]+)"', source), *ties, *dict(HEURISTICS.values())],
        "check": testing.CHECKS,
        "feature": testing.FEATURES,
        "policy": POLICIES,
        "op family": FAMILIES,
        "profile": [path.stem for path in ROOT.glob("passman/clusters/virtual/profiles/*.toml")],
    }
    yield from (f"<{kind}> {word}" for kind, found in words.items() for word in sorted(set(found)))


def test_the_public_surface_is_as_recorded():
    lines = [*python_lines(), *command_lines(), *plugin_lines(), *word_lines()]
    recorded = GOLDEN.read_text("utf-8").splitlines()
    assert sorted(set(recorded) - set(lines)) == [], "changed or removed: this breaks users"
    if os.environ.get("PASSMAN_UPDATE_GOLDEN") == "1":
        GOLDEN.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    else:
        assert sorted(set(lines) - set(recorded)) == [], "new: once recorded, it is kept for good"


@pytest.mark.parametrize("pattern", ["README.md", "docs/*.md", "examples/**/*.py"])
def test_the_manual_and_the_examples_import_only_public_names(pattern):
    text = "\n".join(path.read_text("utf-8") for path in ROOT.glob(pattern))
    imports = re.findall(r"^from (passman(?:\.\w+)*) import (.+)", text, re.MULTILINE)
    used = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    for module, name in re.findall(
        r"(?<![\w./-])(?:passman\.)?(ir\.index|ir\.calls|ir|testing|passman)\.(\w+)\(", text
    ):
        used.add(f"{module}.{name}" if module == "passman" else f"passman.{module}.{name}")
    assert used and used <= {*public_objects(), *MODULES}
