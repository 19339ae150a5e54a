"""Remarks: the record of why a pass did, or did not do, something to a node."""

from __future__ import annotations

from collections.abc import Mapping

import attrs


@attrs.frozen
class Reason:
    """A kind of remark. `template` and `advice` are format strings over a remark's details."""

    code: str
    template: str
    advice: str = ""  # what the user could change


@attrs.frozen
class Remark:
    """One decision. A `node` of None means the whole body, and a `function` of None the top graph."""

    reason: Reason
    node: str | None = None
    function: str | None = None
    details: Mapping[str, object] = attrs.Factory(dict)

    @property
    def message(self) -> str:
        return self.reason.template.format_map(self.details)

    @property
    def advice(self) -> str:
        return self.reason.advice.format_map(self.details)
