import pytest
from formats import samples

pytest.register_assert_rewrite("cli.running")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder. It holds the GraphDef `model.pb` and the SavedModel `saved`."""
    monkeypatch.chdir(tmp_path)
    samples.store(samples.message("GraphDef"), tmp_path / "model.pb")
    samples.saved_model(tmp_path / "saved")
    return tmp_path
