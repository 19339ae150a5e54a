import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "long",
    settings.get_profile("quick"),
    max_examples=int(os.environ.get("EXAMPLES", "2000")),
    derandomize=False,
    phases=set(Phase) - {Phase.explain},  # explaining a slow example holds back its report for minutes
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--public-graphs", type=Path, help="a folder of real TensorFlow files from other projects")
    parser.addoption("--zoo", type=Path, help="a folder of models written by benchmarks/zoo.py")
    parser.addoption("--other-tensorflow", action="append", default=[], help="a Python with another release of it")


def pytest_generate_tests(metafunc):
    """A test that takes `public_graph` or `zoo_model` runs once for each model in that option's folder."""
    if "other_tensorflow" in metafunc.fixturenames:
        metafunc.parametrize("other_tensorflow", metafunc.config.getoption("--other-tensorflow"))
    for argument, option in [("public_graph", "--public-graphs"), ("zoo_model", "--zoo")]:
        if argument in metafunc.fixturenames:
            folder = metafunc.config.getoption(option)
            cases = [pytest.param(path, id=path.name) for path in models_in(folder)] if folder else []
            metafunc.parametrize(argument, cases or [pytest.param(None, marks=pytest.mark.skip(f"needs {option}"))])


@pytest.fixture
def public_graphs(request):
    return request.config.getoption("--public-graphs") or pytest.skip("needs --public-graphs")


def models_in(folder):
    suffixes = {".pb", ".pbtxt", ".meta", ".gz"}
    return [path for path in sorted(folder.iterdir()) if path.suffix in suffixes or any(path.glob("saved_model.pb*"))]
