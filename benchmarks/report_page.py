"""How quickly an HTML report responds, in headless Chromium.

    python benchmarks/report_page.py REPORT.html

Each action is timed inside the page, from its event to the end of the browser's layout.
"""

import shutil
import statistics
import sys
from pathlib import Path

from selenium import webdriver

ROUNDS = 30

# The nth round searches for a digit, picks a hit, and then opens the outermost level and its first box.
ACTIONS = {
    "search": "search.value = String(n % 10); search.dispatchEvent(new Event('input'))",
    "explain a node and show it": "[...all('.hit')].at(n % all('.hit').length).click()",
    "go to the outermost level": "all('#crumbs button')[0].click()",
    "open a box": "all('.box')[n % all('.box').length].dispatchEvent(new Event('click'))",
}
TIMED = """
const n = arguments[0], all = (selector) => document.querySelectorAll(selector), search = all('#search')[0];
const start = performance.now();
{action};
document.body.getBoundingClientRect();
return performance.now() - start;
"""


def main(report: Path) -> None:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless=new", "no-sandbox", "window-size=1400,1200"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.implicitly_wait(60)
        browser.get(report.resolve().as_uri())
        browser.find_element("css selector", "body[data-ready]")
        ready = browser.execute_script("return performance.now()")
        print(f"{report.stat().st_size / 1e6:.1f} MB, ready in {ready:.0f} ms")
        times = {name: [] for name in ACTIONS}
        for n in range(ROUNDS):
            for name, action in ACTIONS.items():
                times[name].append(browser.execute_script(TIMED.format(action=action), n))
    for name, found in times.items():
        print(f"{name}: median {statistics.median(found):.0f} ms, slowest {max(found):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
