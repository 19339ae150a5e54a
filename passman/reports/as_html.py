"""The HTML report: one file that holds its styles, its scripts and its data."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
import string
from importlib import resources

from passman.reports.page_data import page_data
from passman.results import Result

_LIBRARIES = ("d3", "dagre")
_SCRIPTS = ("common", "overview", "timeline", "groups", "graph", "inspector", "explorer", "main")


def result_to_html(result: Result) -> str:
    """What comes from the model is packed as base64, and the scripts only ever set it as text."""
    data = page_data(result)
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=5, mtime=0)
    scripts = [f"/*\n{_read(f'vendor/{name}.LICENSE')}*/\n{_read(f'vendor/{name}.min.js')}" for name in _LIBRARIES]
    scripts.append("\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)]))
    return string.Template(_read("page.html")).substitute(
        title=html.escape(data["title"]),
        allowed_scripts=" ".join(f"'sha256-{_base64(hashlib.sha256(s.encode()).digest())}'" for s in scripts),
        style=_read("page.css"),
        data=_base64(packed),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _read(name: str) -> str:
    return resources.files("passman.reports").joinpath(f"page/{name}").read_text("utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
