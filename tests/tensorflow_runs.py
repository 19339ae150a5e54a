"""Run a module's step in this process, for tests that ask TensorFlow what a graph means."""

import contextlib

import pytest

from passman.clusters import Settings
from passman.clusters.measured.pool import session_options
from passman.comparing.inputs import complete
from passman.comparing.programs import program_of


def run_step(module, feeds=None, **settings):
    """The outputs of one step in a fresh session, by key. `feeds` go by key too, and those left out are made up."""
    pytest.importorskip("tensorflow")
    from passman.comparing.sessions import Session, as_array

    arrays = complete(module, {key: as_array(value) for key, value in (feeds or {}).items()}).arrays
    with contextlib.closing(Session(program_of(module, arrays), session_options(Settings(**settings)))) as session:
        return {key: as_array(value) for key, value in session.step()[1].items()}
