"""What a pass is."""

from __future__ import annotations

import abc
import re
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from passman.clusters import Cost
from passman.ir import Editor, Module
from passman.options import default_of
from passman.properties import Property
from passman.syntax import value_to_text

if TYPE_CHECKING:
    from passman.context import Context

_names: dict[type[Pass], str] = {}


@attrs.frozen
class Pass(abc.ABC):
    """A frozen record of options with one method. The first line of its docstring is its summary."""

    name: ClassVar[str]  # by default the class's name, as in `fold-constants` for FoldConstants
    requires: ClassVar[tuple[Property, ...]] = ()
    provides: ClassVar[tuple[Property, ...]] = ()
    is_required: ClassVar[bool] = False  # the model may not run without it, so it is never undone
    is_idempotent: ClassVar[bool] = False  # a claim that a second run changes nothing, which fuzzing checks

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", cls.__name__).strip("-").lower()

    @abc.abstractmethod
    def run(self, module: Module, context: Context) -> Module:
        """The transformed module. To say that nothing changed, return `module` itself."""

    def feedback(self, before: Cost, after: Cost) -> None:  # noqa: B027
        """Told what the cluster thought of this pass's change."""

    def __str__(self) -> str:
        """Inline text that parses back."""
        return value_to_text(name_of(type(self))) + self._options_text()

    def _options_text(self, *skipped: str) -> str:
        fields = (field for field in attrs.fields(type(self)) if field.init and field.name not in skipped)
        values = {field.alias: value for field in fields if (value := getattr(self, field.name)) != default_of(field)}
        return value_to_text(values) if values else ""


@attrs.frozen
class BodyPass(Pass):
    """A pass that edits the top graph and each function body alike."""

    @abc.abstractmethod
    def edit(self, edit: Editor, context: Context) -> None:
        """Look at `edit.body`, and tell `edit` what to change."""

    def run(self, module: Module, context: Context) -> Module:
        return module.rewrite(lambda edit: self.edit(edit, context.inside(edit.body.name)))


def option(default: Any, help: str) -> Any:
    """A keyword-only attrs field with a line of help, which `passman passes` shows."""
    return attrs.field(default=default, kw_only=True, metadata={"help": help})


def remember(cls: type[Pass], name: str) -> None:
    """Note the name under which a pass was found, so that a printed pipeline finds it again."""
    _names[cls] = name


def name_of(cls: type[Pass]) -> str:
    return _names.get(cls, cls.name)
