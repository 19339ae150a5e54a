"""`passman passes`."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import click

from passman import options, registry
from passman.cli.terminal import say
from passman.clusters import Settings
from passman.pipelines.adapting import as_pass, pass_class
from passman.syntax import value_to_text

_SECTIONS = {
    "Passes": registry.PASSES,
    "Pipelines": registry.PIPELINES,
    "Implementations": registry.IMPLEMENTATIONS,
    "Clusters": registry.CLUSTERS,
}
_SHARING_NAMES = (registry.PASSES, registry.PIPELINES)


@click.command(short_help="List the passes, pipelines and clusters, with their options.")
@click.argument("names", metavar="[NAME]...", nargs=-1)
def passes(names: tuple[str, ...]) -> None:
    """List the installed passes, pipelines, implementations and clusters, or those named, with their options."""
    installed = registry.plugins(*_SECTIONS.values())
    chosen = [
        plugin
        for name in names
        for plugin in installed.get(name) or [registry.find(name, "pass, pipeline or cluster", *_SECTIONS.values())]
    ]
    for title, group in _SECTIONS.items():
        plugins = [p for owners in registry.plugins(group).values() for p in owners if not names or p in chosen]
        if plugins:
            say(title, "bold underline")
        for plugin in plugins:
            _describe(plugin, group, in_full=bool(names))
        if group == registry.CLUSTERS and plugins:
            say("  Any cluster also takes:")
            _print_options(Settings)


def _describe(plugin: registry.Plugin, group: str, in_full: bool) -> None:
    rivals = _SHARING_NAMES if group in _SHARING_NAMES else (group,)
    others = [other.package for other in registry.plugins(*rivals)[plugin.name] if other != plugin]
    clash = f"; clashes with {', '.join(others)}, so write {plugin.package}:{plugin.name}" if others else ""
    say(f"  {plugin.name} ({plugin.package}{clash})", "bold")
    try:
        found = plugin.load()
        if group == registry.IMPLEMENTATIONS:
            _print_text(_summary(found.build, in_full), f"for {', '.join(sorted(found.ops))}")
        elif group == registry.CLUSTERS or callable(found):
            factory = found if group == registry.CLUSTERS else pass_class(found)
            _print_text(_summary(factory, in_full), *_needs(factory))
            _print_options(factory)
        else:
            text = found.read_text("utf-8-sig") if isinstance(found, Path) else found
            text = inspect.cleandoc(text) if isinstance(text, str) else str(as_pass(found))
            _print_text(text if in_full else textwrap.shorten(text.replace(",", ", "), 76, placeholder=" ..."))
    except Exception as error:  # whatever a plugin holds, the others must still be listed
        say(f"    broken: {error}", "red", hang=6)


def _summary(source: object, in_full: bool) -> str:
    text = inspect.cleandoc(source.__doc__ or "")
    return text if in_full else text.partition("\n")[0]


def _needs(factory: object) -> Iterator[str]:
    for needed in getattr(factory, "requires", ()):
        yield f"It needs a model that is {needed.name}, as after {needed.provider}."


def _print_text(*paragraphs: str) -> None:
    for text in filter(None, paragraphs):
        say(textwrap.indent(text, "    "), hang=6)


def _print_options(factory: Callable[..., Any]) -> None:
    for name, field in options.options_of(factory).items():
        if name not in ("passes", "settings"):  # neither is given in braces
            default = options.default_of(field)
            shown = name if default is attrs.NOTHING else f"{name}={value_to_text(default)}"
            say(f"      {shown}: {field.metadata.get('help') or options.describe(field.type)}", "dim", hang=8)
