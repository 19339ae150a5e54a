"""What a pass may require of its input."""

from collections.abc import Callable

import attrs

from passman.ir import Module


@attrs.frozen
class Property:
    """Something that a pass may need to be true of its input, such as being placed."""

    name: str
    holds: Callable[[Module], bool]
    provider: str  # the name of a pass that makes it true
