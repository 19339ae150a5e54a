"""Every page of the manual runs as written, top to bottom, in a scratch folder that holds a copy of examples/.

- A `python` block is executed. The blocks of a page share their variables.
- In a `console` block, each `$ passman`, `$ pytest` and `$ pip install ./FOLDER` line is run and must succeed, unless
  it ends in `# fails`. Other lines, and the output shown, are for the reader.
- A block opened with `title="FILE"` after its language is saved under that name instead.
- A block opened with `notest` after its language is left alone: it needs something that the tests do not have.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))) if page.exists()]
BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NO_TENSORFLOW = 77


def steps_of(text):
    for block in BLOCK.finditer(text):
        language, info, code = block.groups()
        line = text.count("\n", 0, block.start()) + 1
        if title := re.search(r'title="([^"]+)"', info):
            yield "save", line, [title[1], code]
        elif "notest" in info.split():
            continue
        elif language == "python":
            yield "execute", line, code
        elif language == "console":
            for command in re.findall(r"^\$ ((?:passman|pytest|pip install \./).*)", code.replace("\\\n", " "), re.M):
                yield "command", line, command


def run_page(text, folder):
    """Each page gets one process of its own, since it may install plugins."""
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    steps = json.dumps(list(steps_of(text)))
    return subprocess.run([sys.executable, __file__], input=steps, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs_as_written(page, tmp_path):
    done = run_page(page.read_text("utf-8"), tmp_path)
    if done.returncode == NO_TENSORFLOW:
        pytest.skip("the page needs TensorFlow")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    links = re.findall(r"\]\((?![a-z]+:)([^)#\s]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("block", ["python\nassert 1 == 2", "console\n$ passman show absent.pb"])
def test_a_wrong_page_is_caught(block, tmp_path):
    done = run_page(f"A page.\n```{block}\n```\n", tmp_path)
    assert done.returncode == 1
    assert "the block on line 2" in done.stderr


# What follows runs in the page's own process.


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "pip":
        status = install(arguments[1])
    elif program == "pytest" or not {"|", ">"}.isdisjoint(arguments):
        python = f"{shlex.quote(sys.executable)} -m "
        status = subprocess.run(["bash", "-o", "pipefail", "-c", python + line]).returncode
    else:
        status = run_passman(arguments)
    assert bool(status) == line.endswith("# fails"), f"`{line}` gave the exit status {status}"


def run_passman(arguments):
    from passman.cli import main

    try:
        return main(arguments, "passman")
    except SystemExit as stop:
        return stop.code


def install(folder):
    import support

    from passman import registry

    target = support.install(Path(folder), Path("site-packages").resolve())
    sys.path.append(str(target))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(target)]))
    for cached in (registry.plugins, registry._entry_points):
        cached.cache_clear()
    return 0


def follow(steps):
    variables = {"__name__": "__main__"}
    for kind, line, content in steps:
        try:
            if kind == "save":
                Path(content[0]).parent.mkdir(parents=True, exist_ok=True)
                Path(content[0]).write_text(content[1], "utf-8")
            elif kind == "execute":
                exec(compile("\n" * line + content, "the page", "exec"), variables)
            else:
                run_command(content)
        except Exception as error:
            if getattr(error, "name", None) == "tensorflow":
                sys.exit(NO_TENSORFLOW)
            sys.exit(f"{traceback.format_exc()}\nin the block on line {line}")


if __name__ == "__main__":
    sys.path.append(str(Path.cwd()))
    follow(json.load(sys.stdin))
