"""The HTML report, used as a person would use it, in headless Chromium."""

import shutil

import pytest
from reports import models
from reports.models import MARKUP
from sketches import placeholder
from support import build

import passman
from passman.explaining import display, explain
from passman.reports import as_json, write_report

COMPILE = "place,mark-for-compilation,encapsulate"
MOST_BOXES = 28


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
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
        self.find("#search").clear()
        self.find("#search").send_keys(query)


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
    page.search("sec*/")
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
    assert page.texts("summary .pass > span") == ["compiling", "", "2 s", "undone"]
    assert "encapsulate" not in page.find("#pass-list").text
    page.find("summary").click()
    assert "encapsulate" in page.find("#pass-list").text
    assert page.find("#timeline").text == "This cluster gives no timeline."


def test_the_timeline_zooms_and_leads_to_nodes(report):
    from selenium.webdriver import ActionChains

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
