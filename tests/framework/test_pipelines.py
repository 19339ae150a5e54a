import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passman import BestOf, KeepIfCheaper, Repeat, Sequence, UsageError, pipeline, registry
from passman.passes.cut import Cut
from passman.passes.prune import Prune

KINDS = """
import enum
from pathlib import Path
from typing import Literal

class Mode(enum.Enum):
    NONE = "none"
    ALL = "all"

def _helper(): ...

def kinds(
    module, count=1, rate=0.5, on=False, text="", untyped=(), anything=None, mode=Mode.ALL,
    names: tuple[str, ...] | None = None, side: Literal["1", "2"] = "1", file: Path | None = None,
    sizes: dict[str, int] = {}, either: int | str = 0,
):
    return module
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


TOML = """
format_version = 1
passes = ["prune{sinks}", { name = "repeat", max-rounds = 3, passes = [["prune", "cut{outputs=y}"], "prune"] }]
"""


def test_python_inline_text_and_toml_say_the_same():
    expected = Sequence([Prune(sinks=True), Repeat([[Prune, Cut(outputs=("y",))], "prune"], max_rounds=3)])
    assert pipeline("prune{sinks},\n repeat{max_rounds=3}( (prune, cut{outputs=[y]}), prune, )") == expected
    assert pipeline(save("a, b.toml", TOML)) == expected
    assert pipeline(Path(save("windows.toml", "\ufeff" + TOML.replace("\n", "\r\n")))) == expected


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("count=-3", -3),
        ("rate=2", 2.0),
        ("rate=1e-3", 0.001),
        ("on", True),
        ("text=007", "007"),
        ("text=true", "true"),
        ("text='a, b'", "a, b"),
        ("untyped=abc", ("abc",)),
        ("anything=[1,x]", [1, "x"]),
        ("names=abc", ("abc",)),
        ("names=[nan,1e3]", ("nan", "1e3")),
        ("names=none", None),
        ("side=2", "2"),
        ("file=1", Path("1")),
        ("sizes={a=1}", {"a": 1}),
        ("either=a", "a"),
    ],
)
def test_an_option_is_read_as_its_type_says_and_prints_back(option, expected):
    found = pipeline(f"{save('kinds.py', KINDS)}:kinds{{{option},mode=none}}")
    value = getattr(found, option.partition("=")[0])
    assert (value, type(value), found.mode.name) == (expected, type(expected), "NONE")
    assert pipeline(str(found)) == found


leaves = st.builds(Prune, sinks=st.booleans()) | st.builds(
    Cut, inputs=st.lists(st.text(), max_size=2).map(tuple), signature=st.text()
)
pipelines = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(Sequence, st.lists(inner, max_size=3), title=st.text(max_size=2)),
        st.builds(Repeat, st.lists(inner, max_size=2), max_rounds=st.integers(1, 20)),
        st.builds(KeepIfCheaper, st.lists(inner, max_size=2), margin=st.floats(0, 1)),
        st.builds(BestOf, st.lists(inner, max_size=2), confirm=st.booleans()),
    ),
    max_leaves=5,
)


@given(pipelines)
def test_a_pipeline_prints_as_text_that_parses_back(passes):
    assert pipeline(str(passes)) == passes


@pytest.mark.parametrize("name", registry.plugins(registry.PIPELINES))
def test_a_named_pipeline_prints_as_text_that_parses_back(name):
    assert pipeline(str(pipeline(name))) == pipeline(name)


PIECES = "prune cut repeat none best-of sinks outputs passes margin prune.sinks a.toml a.py 1 1e999"
PIECES += " , , = ( ) { } [ ] ' \" \\ :"
mutated = st.builds(
    lambda text, at, piece: text[: at % len(text)] + piece + text[at % len(text) + 1 :],
    pipelines.map(str),
    st.integers(0, 200),
    st.sampled_from(PIECES.split()) | st.text(max_size=1),
)


@given(st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=2), max_size=8).map("".join) | mutated)
def test_any_text_is_a_pipeline_or_a_clean_error(text):
    try:
        found = pipeline(text)
    except UsageError:
        return
    assert str(pipeline(str(found))) == str(found)


def test_an_include_is_found_beside_its_file_and_can_be_overridden():
    save("team/base.toml", 'passes = ["prune", "repeat(prune, mine.py)"]')
    save("team/mine.py", "def mine(module, level=1): return module")
    save("team/top.toml", '[[passes]]\nname = "base.toml"\nprune.sinks = true\nmine.level = 2')
    first, loop = pipeline("team/top.toml{repeat.max_rounds=2}").passes[0].passes
    assert (first, loop.passes[0], loop.passes[1].level, loop.max_rounds) == (
        Prune(sinks=True),
        Prune(sinks=True),
        2,
        2,
    )


def test_an_override_reaches_into_a_named_pipeline_and_keeps_the_other_options():
    text = str(pipeline("default{mark-for-compilation.min_size=7}"))
    assert text.replace("min_size=7,", "") == str(pipeline("default")) != text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected the name of a pass"),
        ("prnue", "there is no pass 'prnue'; did you mean 'prune'?"),
        ("prune{sink}", "the pass 'prune' has no option 'sink'; did you mean 'sinks'?"),
        ("prune{sinks=yes}", "'sinks' must be true or false, not 'yes'"),
        ("repeat{max_rounds=2.5}()", "'max_rounds' must be a whole number, not 2.5"),
        ("place{write=some}", "'write' must be one of all, unmet"),
        ("prune{sinks,sinks}", "'sinks' is given twice"),
        ("prune cut", "expected ',' at column 7, not 'cut'"),
        ("repeat(prune", "expected ',' or ')' at column 13, not the end"),
        ("repeat", "needs passes to run"),
        ("repeat{passes=prune}()", "go in parentheses"),
        ("prune(sinks)", "options go in braces"),
        ("none(prune)", "takes no passes"),
        ("default{sinks}", "is written PASS.OPTION"),
        ("default{prnue.sinks}", "has no pass 'prnue'; did you mean 'prune'?"),
        ("default{prune.sink}", "has no option 'sink'"),
        ("absent.toml", "absent.toml: No such file"),
        ("a\0.toml", "there is no pass"),
        pytest.param("prune," * 100 + "absent.py", "absent.py: there is no such file", id="long"),
        pytest.param("(" * 5000, "at most 32 levels", id="deep"),
    ],
)
def test_a_mistake_in_text_is_explained(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        pipeline(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format_version = 2\npasses = []", "its format_version is 2"),
        ("pases = []", "unknown key 'pases'; did you mean 'passes'?"),
        ("", "no list called 'passes'"),
        ("passes = [", "not valid TOML"),
        ("passes = []".encode("utf-16"), "not valid TOML in UTF-8"),
        ("passes = [1]", "must be text, a list, or a table with a 'name'"),
        ('[[passes]]\nname = "prune"\nsinks = "true"', "'sinks' must be true or false"),
        ('[[passes]]\nname = "repeat"\npasses = "prune"', "the 'passes' of 'repeat' must be a list"),
        ('passes = ["other.toml"]', "other.toml: the pipeline 'p.toml' includes itself"),
        pytest.param("passes = " + "[" * 100 + "]" * 100, "nest more than 32 deep", id="deep"),
    ],
)
def test_a_mistake_in_a_file_names_the_file_and_the_key(text, message):
    save("other.toml", 'passes = ["p.toml"]')
    with pytest.raises(UsageError, match=f"^p.toml: .*{re.escape(message)}"):
        pipeline(save("p.toml", text))


def test_nesting_is_limited_across_includes():
    for n in range(30):
        save(f"{n}.toml", f'passes = ["{"(" * 30}{n + 1}.toml{")" * 30}"]')
    with pytest.raises(UsageError, match="nest more than 32 deep"):
        pipeline("0.toml")


@pytest.mark.parametrize(
    ("code", "suffix", "error", "message"),
    [
        ("def a(module): ...\ndef b(module): ...", "", UsageError, "defines a, b; name one"),
        ("import os", "", UsageError, "defines no pass"),
        ("def mine(module): ...", ":mien", UsageError, "does not define 'mien'; did you mean 'mine'"),
        ("def mine(module, size: 'Absent' = 1): ...", "", UsageError, "name 'Absent' is not defined"),
        ("\n1 / 0", "", registry.PluginError, "local.py, line 2: ZeroDivisionError"),
        ("def (", "", registry.PluginError, "SyntaxError.*line 1"),
    ],
)
def test_a_mistake_in_a_local_pass_is_explained(code, suffix, error, message):
    with pytest.raises(error, match=message):
        pipeline(save("local.py", code) + suffix)
