"""Build a pipeline from inline text or a TOML file, looking up each name as it is met."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from passman import options, registry
from passman.base import Pass
from passman.ir import UsageError
from passman.ir.errors import suggest
from passman.pipelines.adapting import as_pass, pass_class
from passman.pipelines.combinators import Group
from passman.pipelines.syntax import MAX_NESTING, Spec, parse

FORMAT_VERSION = 1


def load(text: str) -> Pass:
    is_file = text.endswith((".toml", ".py")) and Path(text).is_file()  # its path may hold spaces or commas
    return _Loader(Path(), ()).build(Spec(text) if is_file else parse(text))


@attrs.frozen
class _Loader:
    folder: Path  # that relative paths start from
    including: tuple[str, ...]

    def build(self, spec: Spec) -> Pass:
        if spec.name.endswith(".toml"):
            return self._included(spec, self.folder / spec.name)
        file, _, member = spec.name.partition(".py:")
        if member or file.endswith(".py"):
            path = (self.folder / (f"{file}.py" if member else file)).resolve()
            member = member or _only_pass_in(path)
            found, name = _member(path, member), f"{path}:{member}"
        else:
            found, name = registry.find(spec.name, "pass", registry.PASSES, registry.PIPELINES).load(), spec.name
        return self._instance(spec, pass_class(found), name) if callable(found) else self._included(spec, found)

    def _instance(self, spec: Spec, cls: type[Pass], name: str) -> Pass:
        registry.remember(cls, name)
        owner = f"the pass {spec.name!r}"
        if issubclass(cls, Group) and spec.children is None:
            raise UsageError(f"{owner} needs passes to run, as in {spec.name}(a,b)")
        if not issubclass(cls, Group) and spec.children is not None:
            raise UsageError(f"{owner} takes no passes; options go in braces, as in {spec.name}{{name=value}}")
        ready = {} if spec.children is None else {"passes": [self.build(child) for child in spec.children]}
        return options.structure(cls, spec.options, owner, **ready)

    def _included(self, spec: Spec, source: Any) -> Pass:
        """A named pipeline. Its options have the form `pass.option`, and override that option throughout."""
        key = str(source.resolve()) if isinstance(source, Path) else spec.name
        if key in self.including or len(self.including) > MAX_NESTING:
            raise UsageError(f"the pipeline {spec.name!r} includes itself, or includes nest too deeply")
        if spec.children is not None:
            raise UsageError(f"the pipeline {spec.name!r} takes no passes")
        inner = _Loader(source.parent if isinstance(source, Path) else self.folder, (*self.including, key))
        if isinstance(source, Path):
            pipeline = inner._from_file(source)
        else:
            pipeline = inner.build(parse(source)) if isinstance(source, str) else as_pass(source)
        for dotted, value in _flatten(spec.options).items():
            pipeline = _override(pipeline, dotted, value, spec.name)
        return pipeline

    def _from_file(self, path: Path) -> Pass:
        table = options.read_toml(path, FORMAT_VERSION)
        try:
            if unknown := table.keys() - {"passes"}:
                raise UsageError(f"unknown key {min(unknown)!r}{suggest(min(unknown), ['passes', 'format_version'])}")
            if "passes" not in table:
                raise UsageError("it has no list called 'passes'")
            return self.build(_spec_of(table["passes"], 0))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None


def _spec_of(item: Any, depth: int) -> Spec:
    """In TOML a pass is inline text, a table with a `name`, or a list that runs in order."""
    if depth > MAX_NESTING:
        raise UsageError(f"passes nest more than {MAX_NESTING} deep")
    if isinstance(item, str):
        return parse(item)
    if isinstance(item, list):
        item = {"name": "sequence", "passes": item}
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        raise UsageError(f"each of 'passes' must be text, a list, or a table with a 'name', not {item!r}")
    name, children = item["name"], item.get("passes")
    if children is not None and not isinstance(children, list):
        raise UsageError(f"the 'passes' of {name!r} must be a list")
    given = {key: value for key, value in item.items() if key not in ("name", "passes")}
    return Spec(name, given, None if children is None else tuple(_spec_of(child, depth + 1) for child in children))


def _flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `a.b = 1` as a table inside a table."""
    nested = {
        f"{name}.{key}": v for name, table in given.items() if isinstance(table, dict) for key, v in table.items()
    }
    return {name: value for name, value in given.items() if not isinstance(value, dict)} | nested


def _override(pipeline: Pass, dotted: str, value: Any, owner: str) -> Pass:
    target, _, option = dotted.rpartition(".")
    seen: set[str] = set()

    def visit(pass_: Pass) -> Pass:
        names = {pass_.name, registry.name_of(type(pass_))}
        seen.update(names)
        if isinstance(pass_, Group):
            pass_ = attrs.evolve(pass_, passes=map(visit, pass_.passes))
        if target not in names:
            return pass_
        present = {name: getattr(pass_, field.name) for name, field in options.options_of(type(pass_)).items()}
        return options.structure(type(pass_), {option: value}, f"the pass {target!r}", **present)

    changed = visit(pipeline)
    if not target:
        raise UsageError(f"an option of the pipeline {owner!r} is written PASS.OPTION, not {dotted!r}")
    if target not in seen:
        raise UsageError(f"the pipeline {owner!r} has no pass {target!r}{suggest(target, seen)}")
    return changed


def _only_pass_in(path: Path) -> str:
    module = registry.load_file(path)
    own = {n: v for n, v in vars(module).items() if n[0] != "_" and getattr(v, "__module__", "") == module.__name__}
    classes = [name for name, value in own.items() if isinstance(value, type) and issubclass(value, Pass)]
    names = classes or [name for name, value in own.items() if inspect.isfunction(value) or attrs.has(value)]
    if len(names) != 1:
        raise UsageError(f"{path} defines {', '.join(names) or 'no pass'}; name one, as in {path.name}:my_pass")
    return names[0]


def _member(path: Path, name: str) -> Any:
    members = vars(registry.load_file(path))
    if name not in members:
        raise UsageError(f"{path} does not define {name!r}{suggest(name, members)}")
    return members[name]
