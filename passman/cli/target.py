"""The options that say which model to read, what one step of it is, and which hardware it is meant for."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import click

from passman import ir, registry
from passman.clusters import Cluster
from passman.ir.calls import check_calls
from passman.ir.formats.containers import tags_of
from passman.ir.formats.requests import read_requests
from passman.ir.steps import STEP, public_signatures
from passman.ir.workload import with_workload
from passman.wording import some

_FEED = re.compile(r"(?P<name>[^=]+?)(?:=\s*[\[(]?(?P<dims>[^=\[\]()]*)[\])]?)?")


@attrs.frozen
class Target:
    path: Path
    cluster_text: str | None = None
    devices: str | None = None
    feeds: tuple[str, ...] = ()
    fetches: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()
    requests: tuple[Path, ...] = ()
    tags: str | None = None
    ops: tuple[Path, ...] = ()

    def cluster(self) -> Cluster:
        if self.devices and self.cluster_text:
            raise ir.UsageError("give --devices or --cluster, not both; a cluster file lists its own devices")
        if self.devices:
            from passman.clusters.virtual import VirtualCluster

            return VirtualCluster(name for name in self.devices.split(",") if name.strip())
        return registry.load_cluster(self.cluster_text or "virtual")

    def guesses(self, module: ir.Module) -> list[str]:
        """Which step was taken, if neither the user nor the model says. `module` is what the next method gave."""
        is_declared = STEP in module.graph.signatures and not (self.feeds or self.requests)
        if self.fetches or is_declared or public_signatures(module.graph):
            return []
        roots = some([repr(name) for name in dict.fromkeys(ir.step(module).roots)], 3) or "nothing"
        return [f"the model has no signature, so a step runs {roots}; choose with --fetch"]

    @contextlib.contextmanager
    def module(self, *, to_run: bool = True) -> Iterator[ir.Module]:
        """The model, verified and with its workload declared. A fault found in it later is put down to its file."""
        feeds = _parse_feeds(self.feeds)
        custom_ops = [op for path in self.ops for op in ir.read_ops(path)]
        tags = [tag.strip() for tag in self.tags.split(",")] if self.tags else None
        module = ir.read(self.path, tags=tags, custom_ops=custom_ops)
        try:
            if tags and set(tags) != set(tags_of(module)):
                raise ir.UsageError(f"{self.path} is no SavedModel, so --tags has nothing to choose from")
            ir.verify(module)
            if to_run:
                check_calls(module)
            yield self._declared(module, feeds)
        except ir.ModelError as error:
            error.file = error.file or self.path
            raise
        except ir.PassmanError as error:
            error.args = (f"{self.path}: {error}",) if not isinstance(error, ir.UsageError) else error.args
            raise

    def _declared(self, module: ir.Module, feeds: list[dict[str, ir.Shape]]) -> ir.Module:
        is_declared = feeds or self.fetches or self.signatures
        declared = with_workload(module, feeds, self.fetches, self.signatures) if is_declared else module
        # A measured cluster's `inputs` are a request too, and so give their shapes to the workload.
        inputs = getattr(self.cluster(), "inputs", None) if self.cluster_text and not self.requests else None
        paths = [inputs] if isinstance(inputs, Path) else self.requests
        requests = [request for path in paths for request in read_requests(path, declared)]
        return with_workload(module, feeds, self.fetches, self.signatures, requests) if requests else declared


_MODEL = [
    click.argument("path", metavar="MODEL", type=click.Path(path_type=Path)),
    click.option("--tags", metavar="TAG,...", help="Which MetaGraph of a SavedModel. Default: the only one, or serve."),
    click.option(
        "--ops",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Declare custom ops, as a text OpList.",
    ),
]
_TARGET = [
    click.option(
        "--cluster",
        "cluster_text",
        metavar="NAME|FILE.toml",
        help="What prices the model. Default: a simulated generic CPU. `local` and grpc://HOST:PORT measure it.",
    ),
    click.option("--devices", metavar="CPU:0,GPU:0", help="Simulate these devices. GPU:0=h100 chooses a profile."),
    click.option(
        "--feed",
        "feeds",
        multiple=True,
        metavar="NAME=1,224,224,3",
        help="An input, and its usual shape. Repeat for more inputs, or for more shapes of one.",
    ),
    click.option(
        "--fetch", "fetches", multiple=True, metavar="NAME", help="An output, or a node to run. Repeat for more."
    ),
    click.option(
        "--signature",
        "signatures",
        multiple=True,
        metavar="NAME",
        help="A signature that is called. Repeat for more. Default: serving_default.",
    ),
    click.option(
        "--requests",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Real requests: an .npz file, a TFRecord of examples, or Serving's warm-up file. Repeat for more.",
    ),
]


def _taking(options: list[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapped(**given: Any) -> None:
            ours = {name: given.pop(name) for name in attrs.fields_dict(Target) if name in given}
            command(Target(**ours), **given)

        return functools.reduce(lambda function, option: option(function), reversed(options), wrapped)

    return decorate


# Each gives a command a `Target` as its first argument.
takes_model, takes_target = _taking(_MODEL), _taking(_TARGET + _MODEL)


def _parse_feeds(texts: tuple[str, ...]) -> list[dict[str, ir.Shape]]:
    """The n-th mention of each name makes the n-th set of shapes. A name that is mentioned once holds for all."""
    mentions = defaultdict[str, list[ir.Shape]](list)
    for name, shape in map(_parse_feed, texts):
        mentions[name].append(shape)
    repeated = {name: len(shapes) for name, shapes in mentions.items() if len(shapes) > 1}
    if len(set(repeated.values())) > 1:
        counts = ", ".join(f"{name!r} {count} shapes" for name, count in repeated.items())
        raise ir.UsageError(f"--feed gives {counts}; give each name one shape, or as many as the others")
    count = max(map(len, mentions.values()), default=0)
    return [{name: shapes[n % len(shapes)] for name, shapes in mentions.items()} for n in range(count)]


def _parse_feed(text: str) -> tuple[str, ir.Shape]:
    match = _FEED.fullmatch(text)
    if match and match["dims"] is None and "=" not in text:
        return match["name"], ir.Shape()
    dims = ((match and match["dims"]) or "").strip().removesuffix(",")
    sizes = re.split(r"\s*[,x]\s*", dims) if dims else []
    if not match or match["dims"] is None or not all(re.fullmatch(r"[0-9]{1,12}|-1|\?|None", size) for size in sizes):
        raise ir.UsageError(f"malformed --feed {text!r}; write it like input=1,224,224,3")
    return match["name"].strip(), ir.Shape(int(size) if size.isdigit() else None for size in sizes)
