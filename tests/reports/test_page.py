"""The HTML report, used as a person would use it, in headless Chromium."""

import re
import shutil

import pytest
from reports import models
from reports.models import MARKUP
from sketches import placeholder
from support import EXAMPLE, build

import passman
from passman.cli.summary import print_summary
from passman.explaining import diagnose, display, explain
from passman.reports import as_json, write_report

webdriver = pytest.importorskip("selenium.webdriver")
ActionChains, Keys = webdriver.ActionChains, webdriver.Keys

COMPILE = "place,mark-for-compilation,encapsulate"
MOST_BOXES = 28


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ["headless=new", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1200"]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(60)
        yield browser


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return Array.from(document.querySelectorAll(arguments[0]), (each) => each.textContent)"
        return self.browser.execute_script(script, selector)

    def boxes(self):
        return self.texts(".box text:not(.soft)")

    def click(self, selector, text):
        self.browser.find_elements("css selector", selector)[self.texts(selector).index(text)].click()

    def search(self, query):
        self.find("#search").send_keys(Keys.CONTROL, "a", Keys.NULL, query)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def focus(self):
        return self.browser.switch_to.active_element

    def back(self):
        script = "addEventListener('popstate', () => arguments[0](), { once: true }); history.back()"
        self.browser.execute_async_script(script)

    def table(self, title):
        script = """
            const block = [...document.querySelectorAll('#diagnosis h2')].find((h) => h.textContent === arguments[0]);
            return [...block.parentNode.querySelectorAll('tr.row')].map((row) => [...row.cells].map((c) => c.innerText))
        """
        return self.browser.execute_script(script, title)


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report on a result. Whatever the test does then, the page may neither fail nor fetch anything."""

    def open_report(result):
        write_report(result, tmp_path / "report.html")
        browser.get((tmp_path / "report.html").as_uri())
        Page(browser).find("body[data-ready]")
        return Page(browser)

    yield open_report
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_search_gives_the_same_explanation_as_python(report):
    result = models.run(COMPILE, models.cut_in_two())
    page = report(result)
    page.search("sec*/?")
    assert sorted(page.texts(".hit .name")) == [f"second/{n}" for n in range(4)]
    page.search("second/2\n")
    [node] = explain(result, "second/2")
    assert page.texts("#answer dd p") == [line for _, lines in display.sections(node) for line in lines]
    assert page.texts(".box.chosen text:not(.soft)") == ["second/2"]


def test_clusters_are_collapsed_until_opened_and_coloured_by_device(report):
    page = report(models.run(COMPILE, models.cut_in_two(), "CPU:0", "GPU:0"))
    assert sorted(page.boxes()) == ["cluster_0", "cluster_1", "print", "x"]
    assert len(page.texts(".edge")) == 3
    faces = page.browser.find_elements("css selector", ".face")
    fills = {name: face.get_attribute("fill") for name, face in zip(page.boxes(), faces, strict=True)}
    assert fills["cluster_0"] == fills["cluster_1"] != fills["print"]
    page.click(".box text", "cluster_1")
    assert page.boxes() == [f"second/{n}" for n in range(4)]
    page.click("#crumbs button", "top graph")
    page.click("#diagnosis button", "print")
    assert "XLA has no CPU kernel for Print" in page.find("#answer").text


def test_what_the_step_does_not_need_shares_one_box(report):
    page = report(models.run("none", passman.ir.with_step(models.cut_in_two(), fetches=["first/1"])))
    assert sorted(page.boxes()) == ["first/0", "first/1", "outside the step", "x"]
    page.search("second/3\n")
    assert page.texts("#crumbs button") == ["top graph", "outside the step"]


def test_a_node_in_a_function_is_reached_through_its_call(report):
    page = report(models.run("place", models.nested_calls()))
    page.search("once\n")
    page.click("#answer dd button", "outer")
    assert page.boxes() == ["down"]


def test_passes_show_what_was_kept_and_undone(report):
    pipeline = 'place,best-of(sequence{title="compiling"}(mark-for-compilation,encapsulate))'
    page = report(passman.PassManager(pipeline, models.Opinionated(2.0)).run(models.cut_in_two()))
    assert page.texts(".pass.kept > :first-child") == ["place"]
    assert page.texts(".alternative > summary .pass > span") == ["compiling", "", "2.00 s", "undone"]
    assert "encapsulate" not in page.find("#pass-list").text
    page.find(".alternative > summary").click()
    assert "encapsulate" in page.find("#pass-list").text
    assert page.find("#timeline").text == "This cluster gives no timeline."


def test_the_timeline_zooms_and_leads_to_nodes(report):
    page = report(models.run(COMPILE, models.cut_in_two(shape=(512, 512))))
    assert len(page.texts("[clip-path] path")) == 2
    chart, ticks = page.find("#timeline .overlay"), page.texts("#timeline .tick")
    first_lane = 30 - chart.size["height"] // 2
    ActionChains(page.browser).move_to_element_with_offset(chart, -200, first_lane).click().perform()
    assert page.texts("#answer h3")[0].startswith("first/")
    ActionChains(page.browser).move_to_element(chart).click_and_hold().move_by_offset(60, 0).release().perform()
    assert page.texts("#timeline .tick") != ticks


@pytest.mark.parametrize("name", ["layer_{}/op", "n{}"])
def test_a_large_graph_never_shows_many_boxes(report, name):
    def make(edit):
        x = placeholder(edit)
        for number in range(1500):
            x = edit.add("Tanh", x, name=name.format(number))
        return x

    page = report(models.run("none", build(make)))
    assert 1 < len(page.boxes()) <= MOST_BOXES
    page.search(f"{name.format(777)}\n")
    assert len(page.boxes()) <= MOST_BOXES
    assert "777" in page.texts(".box.chosen text")[0]


def test_names_stay_text(report):
    page = report(models.run(COMPILE, models.awkward()))
    for query in ("print\n", "/0@\n", "unknown\n"):
        page.search(query)
        assert MARKUP in page.texts("#answer")[0]
        assert page.texts("img") == []
    assert MARKUP in page.texts("#diagnosis")[0]
    assert "\x1b" not in page.texts("main")[0]
    assert page.browser.title == "model: passman report"


def test_an_empty_model_and_a_vast_one_still_get_a_page(report, monkeypatch):
    assert report(models.run("default", passman.ir.Module())).boxes() == []
    monkeypatch.setattr(as_json, "MOST_EXPLAINED", 3)
    page = report(models.run(COMPILE, models.cut_in_two()))
    assert "passman explain" in page.find("#diagnosis").text
    assert page.texts("#timeline canvas")


@pytest.fixture(scope="module")
def example():
    return passman.PassManager().run(passman.read(EXAMPLE))


def test_the_figures_are_those_of_the_command_and_agree_with_each_other(report, example, capsys):
    page, [cluster] = report(example), diagnose(example).xla_clusters
    print_summary(example, [], verbose=False, can_measure=False)
    step, gain, *_, compiled = page.texts("#figures b")
    said = "".join(capsys.readouterr())
    assert f"{step.replace('→', '->')}, speed-up {gain[:-1]}" in said
    [[_, _, made_from, time, *_]] = page.table("XLA clusters")
    page.click("#crumbs button", "top graph")
    assert f"{made_from} nodes · {time}" in page.texts(".box text.soft")
    assert compiled.split()[0] == made_from == str(cluster.input_nodes)
    for column in [*list(zip(*page.table("Time by op"), strict=True))[2:4], page.texts(".pass .time")]:
        assert len({text.split()[-1] for text in column if text}) == 1


def test_every_alternative_has_a_row_and_a_reason(report):
    def crash(module):
        raise ValueError("out of luck")

    titled = {
        "slow": COMPILE,
        "twin": COMPILE,
        "idle": "place",
        "broken": crash,
        "versions": "version{margin=0.5}(place)",
    }
    pipeline = passman.BestOf([passman.Sequence([passes], title=title) for title, passes in titled.items()])
    page = report(passman.PassManager(pipeline, models.Opinionated(2.0)).run(models.cut_in_two()))
    assert page.texts(".alternative > summary .pass > :first-child") == list(titled)
    slow, twin, idle, broken, _ = page.texts(".alternative > summary .note")
    assert "100% slower" in slow and "same model as slow" in twin and "untouched" in idle and "out of luck" in broken
    assert any("gets no variant" in note for note in page.texts(".alternative .note"))


def test_the_workload_the_versions_and_the_ends_of_clusters_are_shown(report):
    page = report(models.versioned([64, 64], [8, 64]))
    steps = page.table("Workload and versions")
    assert [(row[0], row[-1]) for row in steps] == [(f"step(x:0=[{n},64])", "a compiled variant") for n in (64, 8)]
    assert "must run exactly once" in page.table("Where XLA clusters end")[0][-1]
    page.search("sum\n")
    assert re.search(r"runs as sum@passman_\w+_portable", page.find("#answer").text)


def test_a_call_leads_to_the_implementation_that_was_chosen(report):
    page = report(models.run("select-implementation", models.two_implementations(), "CPU:0", "GPU:0"))
    page.search("cell\n")
    assert "generic" not in page.texts("#answer dd button")
    page.click("#answer dd button", "fast")
    assert (page.boxes(), page.texts("#callers .name")) == (["Relu"], ["cell"])


def test_an_edge_through_a_hidden_node_is_drawn(report):
    def make(edit):
        handle = edit.add("VarHandleOp", dtype="float32", shape=[2])
        write = edit.add("AssignVariableOp", handle, placeholder(edit), name="write")
        return edit.add("Neg", edit.add("ReadVariableOp", handle, dtype="float32", controls=[write]), name="y")

    page = report(models.run("none", build(make)))
    assert (sorted(page.boxes()), len(page.texts(".edge")), len(page.texts(".edge.through"))) == (
        ["write", "x", "y"],
        2,
        1,
    )


def test_search_takes_substrings_globs_clusters_and_later_names_and_goes_on(report, example):
    page = report(example)

    def found(query):
        page.search(query)
        return int(page.texts("#answer .note")[0].split()[0])

    for pattern in ("block[01]/*/conv", "block[!0]/mix/con?", "cluster_0", "stem/conv__opt"):
        assert found(pattern) == len(explain(example, pattern)), pattern
    assert (found("IX/CON"), found("[z-a]"), found("(")) == (6, 0, 0)
    total = found("block")
    assert len(page.texts(".hit")) == 60 < total
    while (more := page.find("#answer .more")).is_displayed():
        more.click()
    assert len(set(page.texts(".hit .name"))) == total


def test_back_returns_to_the_same_place_and_a_function_lists_its_callers(report):
    page = report(models.run("place", models.nested_calls()))
    page.search("twice\n")
    page.click("#answer dd button", "outer")
    assert page.texts("#callers .name") == ["once", "twice"]
    page.back()
    assert page.texts(".box.chosen text:not(.soft)") == page.texts("#answer h3") == ["twice"]
    page.back()
    assert page.texts(".hit .name") == ["twice"]


def test_a_double_click_and_a_resize_keep_the_view(report, example):
    page = report(example)
    box = page.browser.find_elements("css selector", ".box")[page.boxes().index("block2/")]
    ActionChains(page.browser).double_click(box).perform()
    assert (page.texts("#crumbs button")[-1], page.texts("#answer h3")) == ("block2/", [])
    whole = page.texts("#timeline .tick")
    page.click("#time button", "zoom in")
    zoomed = page.texts("#timeline .tick")
    ActionChains(page.browser).double_click(page.find("#timeline .overlay")).perform()
    page.browser.execute_script("dispatchEvent(new Event('resize'))")
    assert page.texts("#timeline .tick") == zoomed != whole


def test_the_keyboard_reaches_everything_and_shows_where_it_is(report):
    page, reached = report(models.run(COMPILE, models.cut_in_two(shape=(512, 512)))), []
    while not reached or reached[-1].tag_name != "body":
        page.press(Keys.TAB)
        reached.append(page.focus())
        assert reached[-1].tag_name == "body" or reached[-1].value_of_css_property("outline-style") == "solid"
    controls = page.browser.find_elements("css selector", "button:not([hidden]), input, select, .box, #timeline svg")
    assert set(controls) <= set(reached)
    page.find("#timeline svg").send_keys(Keys.RIGHT, Keys.RIGHT, Keys.ENTER)
    assert page.texts("#answer h3") == ["first/1"]
    page.find("#crumbs button").send_keys(Keys.ENTER)
    page.press(Keys.TAB, Keys.SPACE, Keys.TAB, Keys.ENTER)  # from x into a cluster, and on from the chosen node
    assert page.focus().text.startswith("first/2") and page.texts("#crumbs button")[-1] == "cluster_0"
    page.press("/", "print", Keys.DOWN, Keys.ENTER)
    assert page.focus().text == "print"


@pytest.mark.parametrize("width", [1100, 700])
def test_nothing_is_cut_off_in_a_narrow_window(report, browser, width):
    script = """
        const spills = (each) => each.scrollWidth > each.clientWidth + 1;
        const parts = document.querySelectorAll('html, header, section, .bar, #pass-list, #answer, #diagnosis div');
        return [...parts].filter(spills).map((each) => each.outerHTML.slice(0, 80))
    """
    browser.set_window_size(width, 900)
    try:
        report(models.run(COMPILE, models.awkward())).search("print\n")
        assert browser.execute_script(script) == []
    finally:
        browser.set_window_size(1400, 1200)
