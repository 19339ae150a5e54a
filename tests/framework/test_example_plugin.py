import os
import subprocess
import sys
from pathlib import Path

from support import install

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_example_plugin_installs_and_passes_its_own_tests(tmp_path):
    path = [str(install(PLUGIN, tmp_path / "site-packages")), os.environ.get("PYTHONPATH")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", PLUGIN],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 passed" in done.stdout
