"""`passman passes`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

from passman import options, registry
from passman.cli.terminal import say
from passman.clusters import Settings
from passman.ir import PassmanError
from passman.pipelines.adapting import pass_class
from passman.pipelines.printing import value_to_text

_SECTIONS = {"Passes": registry.PASSES, "Pipelines": registry.PIPELINES, "Clusters": registry.CLUSTERS}


@click.command()
@click.argument("names", nargs=-1)
def passes(names: tuple[str, ...]) -> None:
    """List the installed passes, pipelines and clusters, or those named, with their options."""
    for name in names:
        if name not in registry.plugins(*_SECTIONS.values()):
            registry.find(name, "pass, pipeline or cluster", *_SECTIONS.values())
    for title, group in _SECTIONS.items():
        plugins = [p for name, owners in registry.plugins(group).items() for p in owners if not names or name in names]
        if plugins:
            say(title, "bold underline")
        for plugin in plugins:
            _describe(plugin, group, in_full=bool(names))
        if group == registry.CLUSTERS and plugins:
            say("  Any cluster also takes:")
            _print_options(Settings)


def _describe(plugin: registry.Plugin, group: str, in_full: bool) -> None:
    rivals = (group,) if group == registry.CLUSTERS else (registry.PASSES, registry.PIPELINES)
    others = [other.package for other in registry.plugins(*rivals)[plugin.name] if other != plugin]
    clash = f"; clashes with {', '.join(others)}, so write {plugin.package}:{plugin.name}" if others else ""
    say(f"  {plugin.name} ({plugin.package}{clash})", "bold")
    try:
        found = plugin.load()
        if callable(found):
            factory = found if group == registry.CLUSTERS else pass_class(found)
            text = inspect.cleandoc(factory.__doc__ or "")
            say("\n".join(f"    {line}" for line in text.splitlines()[: None if in_full else 1]))
            _print_options(factory)
        else:
            text = found.read_text() if isinstance(found, Path) else str(found)
            words = " ".join(text.split())
            say(f"    {text if in_full else words if len(words) < 100 else words[:97] + '...'}")
    except (PassmanError, OSError, NameError) as error:
        say(f"    broken: {error}", "red")


def _print_options(factory: Callable[..., Any]) -> None:
    for name, field in options.options_of(factory).items():
        if name != "passes":
            default = "" if field.default is attrs.NOTHING else f"={value_to_text(_default(field))}"
            say(f"      {name}{default}: {field.metadata.get('help') or options.describe(field.type)}", "dim")


def _default(field: attrs.Attribute[Any]) -> object:
    factory = getattr(field.default, "factory", None)
    return factory() if factory and not getattr(field.default, "takes_self", False) else field.default
