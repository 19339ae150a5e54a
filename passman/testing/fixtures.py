"""pytest fixtures. To have them, put `pytest_plugins = ["passman.testing.fixtures"]` in conftest.py or a test file."""

from __future__ import annotations

import re
from collections.abc import Callable

import pytest

from passman.ir import Module
from passman.manager import PassManager
from passman.pipelines import PassLike
from passman.results import Result
from passman.testing.checks import CLUSTER, as_module
from passman.testing.golden import assert_golden

__all__ = ["golden", "run_passes"]


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> Callable[[Module], None]:
    """`assert_golden`, with the file golden/TEST_FILE/TEST.pmir beside the test."""
    owner = f"{request.cls.__name__}." if request.cls else ""
    name = re.sub(r"[^\w.-]+", "-", owner + request.node.name).strip("-")
    return lambda module: assert_golden(module, request.path.parent / "golden" / request.path.stem / f"{name}.pmir")


@pytest.fixture
def run_passes() -> Callable[[PassLike, Module | str], Result]:
    """Run a pipeline on a module or its text, for a simulated CPU and GPU. The result has the remarks too."""
    return lambda passes, module: PassManager(passes, CLUSTER, price=False).run(as_module(module))
