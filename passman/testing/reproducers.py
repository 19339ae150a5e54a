"""Write a failure as a pytest file."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from passman import ir, registry
from passman.base import Pass, name_of
from passman.evaluation import Array
from passman.ir.formats.staging import staged
from passman.pipelines.combinators import Group
from passman.syntax import value_to_text
from passman.testing.checks import CHECKS, CLUSTER
from passman.testing.failure import Failure

_MOST_INLINE = 200  # elements of all inputs together. More go into a file beside the test
_NOT_FINITE, _SPELT = re.compile("inf|nan"), r'float("\g<0>")'


def write(failure: Failure, path: Path) -> None:
    inputs, arrays = failure.inputs, dict[str, Array]()
    feeds = inputs.for_step(failure.module) if inputs.limits and failure.check == "answers" else inputs.feeds
    given = {"feeds": feeds, "variables": inputs.variables}
    is_inline = sum(np.size(array) for each in given.values() for array in each.values()) <= _MOST_INLINE
    source = _source(failure.pass_)
    arguments = [_spelling(failure.pass_, source, path.resolve().parent), "MODULE"]
    arguments += (f"{name}={_arrays(each, None if is_inline else arrays)}" for name, each in given.items() if each)
    if failure.check != "valid":
        arguments.append(f"skip={[name for name in CHECKS[1:] if name != failure.check]}")
    if isinstance(failure.cluster, str) and failure.cluster != CLUSTER:
        arguments.append(f"cluster={failure.cluster!r}")
    arguments += [f"tolerance={failure.standard.tolerance}"] * (failure.standard.tolerance is not None)
    arguments += ["strict=True"] * failure.standard.is_strict
    lines = [
        f'"""{_quoted(f"The pass {failure.pass_.name!r} {failure.cause}")}."""\n',
        *(["from pathlib import Path\n"] if arrays or source else []),
        *(["import numpy as np\n"] if arrays or "np.zeros" in "".join(arguments) else []),
        "from passman.testing import check\n",
        *(["HERE = Path(__file__).resolve().parent.as_posix()"] if source else []),
        f'MODULE = """\\\n{_quoted(ir.to_text(failure.module, sort=False))}"""',
        *(['ARRAYS = np.load(Path(__file__).with_suffix(".npz"))'] if arrays else []),
        f"\n\ndef test_{re.sub(r'[^0-9A-Za-z]+', '_', failure.pass_.name)}_{failure.check}():",
        "    check(",
        *(f"        {argument}," for argument in arguments),
        "    )\n",
    ]
    with staged(path) as draft:
        draft.write_text("\n".join(lines), "utf-8")
        if arrays:
            with staged(path.with_suffix(".npz")) as beside, beside.open("wb") as stream:
                np.savez_compressed(stream, allow_pickle=False, **arrays)


def _arrays(given: Mapping[str, Array], stored: dict[str, Array] | None) -> str:
    """Python for these arrays. If there is a `stored`, numbers go there."""
    entries = []
    for name, array in given.items():
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype.kind == "V" else array  # NumPy cannot store bfloat16
        if stored is not None and array.dtype != object:
            stored[key := f"array_{len(stored)}"] = array
            entries.append(f"{name!r}: ARRAYS[{key!r}]")
        elif not array.size:
            entries.append(f"{name!r}: np.zeros({array.shape})")
        else:
            text = repr(array.tolist())
            entries.append(f"{name!r}: {text if array.dtype == object else _NOT_FINITE.sub(_SPELT, text)}")
    return "{" + ", ".join(entries) + "}"


def _quoted(text: str) -> str:
    """Text from a model must not end the string literal that holds it."""
    text = text.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _source(pass_: Pass) -> tuple[str, str] | None:
    """The file of a pass that is not installed, and its name there."""
    cls, name = type(pass_), name_of(type(pass_))
    file, _, member = name.rpartition(":")
    if file.endswith(".py"):
        return file, member
    defined_in = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if isinstance(pass_, Group) or name != cls.name or name in registry.plugins(registry.PASSES) or not defined_in:
        return None
    return defined_in, cls.__name__


def _spelling(pass_: Pass, source: tuple[str, str] | None, folder: Path) -> str:
    """Python for the pass as a pipeline. Its file is named from the test's `folder`, so that the two can move."""
    if source is None:
        return repr(str(pass_))
    file, member = source
    relative = Path(os.path.relpath(Path(file).resolve(), folder)).as_posix()
    options = str(pass_).removeprefix(value_to_text(name_of(type(pass_))))
    rest = json.dumps(f"/{relative}:{member}", ensure_ascii=False)[1:] + options
    return "f" + repr('"{HERE}' + rest.replace("{", "{{").replace("}", "}}"))
