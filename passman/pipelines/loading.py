"""Build a pipeline from inline text or a TOML file, looking up each name as it is met."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from passman import options, registry
from passman.base import Pass, name_of, remember
from passman.ir import UsageError
from passman.ir.errors import suggest
from passman.pipelines.adapting import as_pass, pass_class
from passman.pipelines.combinators import Group, Sequence
from passman.syntax import MAX_NESTING, SEQUENCE, Spec, parse

FORMAT_VERSION = 1


def load(source: str | os.PathLike[str]) -> Pass:
    # A path may hold spaces or commas. `Path.is_file` would raise for a pipeline that is too long to be a file's name.
    text = os.fspath(source)
    is_file = text.lower().endswith((".toml", ".py")) and (text is not source or os.path.isfile(text))  # noqa: PTH113
    return _Loader().build(Spec(text) if is_file else parse(text))


@attrs.frozen
class _Loader:
    folder: Path = Path()  # that relative paths start from
    including: tuple[str, ...] = ()
    package: str = ""  # whose pipeline this is. Its names win a clash, so that no plugin can break another's pipeline
    depth: int = 0

    def build(self, spec: Spec) -> Pass:
        if self.depth > MAX_NESTING:
            raise UsageError(f"passes and includes nest more than {MAX_NESTING} deep")
        if not spec.name.isprintable():
            raise UsageError(f"there is no pass {spec.name!r}")
        if spec.name == SEQUENCE:
            return self._instance(spec, Sequence)
        if spec.name.lower().endswith(".toml"):
            return self._included(spec, self.folder / spec.name)
        file, _, member = spec.name.partition(".py:")
        if member or file.endswith(".py"):
            path = (self.folder / (f"{file}.py" if member else file)).resolve()
            member = member or _only_pass_in(path)
            return self._found(spec, _member(path, member), f"{path}:{member}", self.package)
        groups = registry.PASSES, registry.PIPELINES
        plugin = registry.find(spec.name, "pass", *groups, prefer=self.package)
        name = plugin.name if len(registry.plugins(*groups)[plugin.name]) == 1 else f"{plugin.package}:{plugin.name}"
        return self._found(spec, plugin.load(), name, plugin.package)

    def _found(self, spec: Spec, found: Any, name: str, package: str) -> Pass:
        if not callable(found):
            return attrs.evolve(self, package=package)._included(attrs.evolve(spec, name=name), found)
        remember(cls := pass_class(found), name)
        return self._instance(spec, cls)

    def _instance(self, spec: Spec, cls: type[Pass]) -> Pass:
        owner = f"the pass {spec.name!r}"
        if issubclass(cls, Group) and spec.children is None:
            raise UsageError(f"{owner} needs passes to run, as in {spec.name}(a,b)")
        if not issubclass(cls, Group) and spec.children is not None:
            raise UsageError(f"{owner} takes no passes; options go in braces, as in {spec.name}{{name=value}}")
        if issubclass(cls, Group) and "passes" in spec.options:
            raise UsageError(f"the passes of {spec.name!r} go in parentheses, as in {spec.name}(a,b)")
        inner = attrs.evolve(self, depth=self.depth + 1)
        ready = {} if spec.children is None else {"passes": list(map(inner.build, spec.children))}
        return options.structure(cls, spec.options, owner, **ready)

    def _included(self, spec: Spec, source: Any) -> Pass:
        """A named pipeline. Its options have the form `pass.option`, and override that option throughout."""
        key = str(source.resolve()) if isinstance(source, Path) else spec.name
        if key in self.including:
            raise UsageError(f"the pipeline {spec.name!r} includes itself")
        if spec.children is not None:
            raise UsageError(f"the pipeline {spec.name!r} takes no passes")
        folder = source.parent if isinstance(source, Path) else self.folder
        inner = _Loader(folder, (*self.including, key), self.package, self.depth + 1)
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
        item = {"name": SEQUENCE, "passes": item}
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        raise UsageError(f"each of 'passes' must be text, a list, or a table with a 'name', not {item!r}")
    name, children = item["name"], item.get("passes")
    if children is not None and not isinstance(children, list):
        raise UsageError(f"the 'passes' of {name!r} must be a list")
    given = {key: value for key, value in item.items() if key not in ("name", "passes")}
    return Spec(name, given, None if children is None else tuple(_spec_of(child, depth + 1) for child in children))


def _flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `a.b = 1` as a table inside a table."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        is_table = isinstance(value, dict) and "." not in name
        flat |= {f"{name}.{key}": item for key, item in value.items()} if is_table else {name: value}
    return flat


def _override(pipeline: Pass, dotted: str, value: Any, owner: str) -> Pass:
    target, _, option = dotted.rpartition(".")
    if not target:
        raise UsageError(f"an option of the pipeline {owner!r} is written PASS.OPTION, not {dotted!r}")
    seen: set[str] = set()

    def visit(pass_: Pass) -> Pass:
        names = {pass_.name, name_of(type(pass_))}
        seen.update(names)
        if isinstance(pass_, Group):
            pass_ = attrs.evolve(pass_, passes=map(visit, pass_.passes))
        if target not in names:
            return pass_
        present = {name: getattr(pass_, field.name) for name, field in options.options_of(type(pass_)).items()}
        return options.structure(type(pass_), {option: value}, f"the pass {target!r}", **present)

    changed = visit(pipeline)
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
