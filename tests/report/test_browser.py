"""The pages in a real browser."""

import pytest

from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.store import Store
from gpumatrix.web.rendering import url
from tests.report import scenes
from tests.report.browser import chromium, prefer
from tests.report.helpers import served
from tests.store.samples import NASTY
from tests.store.servers import eventually

pytestmark = pytest.mark.xdist_group("browser")

NIGHTLY, HOSTILE, EVENTFUL, GATE, NEWS, RUNNING = 14, 15, 16, 17, 21, 22

# The least WCAG contrast between any visible text and what lies behind it.
CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
  .map((c) => (c / 255 <= 0.03928 ? c / 255 / 12.92 : ((c / 255 + 0.055) / 1.055) ** 2.4))
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (e) => {
  const colour = getComputedStyle(e).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
};
const texts = [...document.body.querySelectorAll("*")].filter((e) =>
  e.offsetParent && [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()));
const ratios = texts.map((e) => light(getComputedStyle(e).color) / light(behind(e)));
return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), light(behind(document.body))];
"""
INKED = """
return [...document.querySelectorAll(".chart")].map((chart) => {
  const canvas = chart.querySelector("canvas");
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  return pixels.some((value) => value > 0);
});
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Store.open(str(tmp_path_factory.mktemp("store"))) as store:
        scenes.nightlies(store), scenes.hostile(store), scenes.eventful(store), scenes.gate(store)
        scenes.old_and_new(store, profile="weekly"), scenes.running(store, profile="weekly")
        yield store


@pytest.fixture(scope="module")
def base(filled):
    with served(filled.location) as address:
        yield f"{address}/"


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture
def browser(driver):
    yield driver
    assert driver.get_log("browser") == []


def find(browser, selector):
    return browser.find_element("css selector", selector)


def follow(browser, action):
    before = browser.current_url
    action()
    eventually(lambda: browser.current_url != before)
    eventually(lambda: browser.execute_script("return document.readyState") == "complete")


def visible_rows(browser):
    return browser.execute_script(
        "return document.querySelectorAll('#tests tbody tr:not([hidden])').length"
    )


def test_a_red_cell_is_two_clicks_from_its_cause(browser, base):
    browser.get(base)
    follow(browser, find(browser, "#grid td.bad:last-child a").click)
    follow(browser, find(browser, "#tests tbody tr:nth-child(2) a").click)
    assert scenes.MISALIGNED in find(browser, ".message").text
    assert find(browser, ".log").text == "traceback of t/test_mm.py::test_mm[000 x]"
    assert "--hardware B200" in find(browser, ".command").text
    assert len(browser.find_elements("css selector", "#past a.good")) == 29


def test_search_and_filters(browser, base):
    browser.get(base)
    follow(browser, lambda: find(browser, "[name=q]").send_keys("test_io\n"))
    assert visible_rows(browser) == 1
    follow(browser, find(browser, "[name=outcome] [value=passed]").click)
    assert "No test matches" in find(browser, "main").text


def test_new_failures_are_one_choice_away(browser, base):
    browser.get(base)
    follow(browser, browser.find_element("link text", "weekly").click)
    assert "test_z" in find(browser, "main .entry").text
    follow(browser, find(browser, "[name=new] [value='1']").click)
    assert visible_rows(browser) == 1
    assert find(browser, "#tests .new").text == "NEW"


def test_charts_are_drawn_and_answer_the_pointer(browser, base):
    from selenium.webdriver import ActionChains

    browser.get(base + url("benchmark", run=NIGHTLY, suite="speed", test=scenes.SPEED))
    assert browser.execute_script(INKED) == [True] * 3
    assert "H100 fp8 roof" in browser.find_elements("css selector", ".key")[-1].text
    ActionChains(browser).move_to_element_with_offset(find(browser, ".u-over"), 10, 0).perform()
    assert "us in run 8, 2023-11-07 0707070707" in find(browser, ".readout").text
    follow(browser, ActionChains(browser).click().perform)
    assert find(browser, "h1").text.startswith("Run 8")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_is_readable_and_fits_a_phone(browser, base, scheme):
    prefer(browser, scheme)
    phone = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    for page in (
        *map(url, ("", "benchmarks", "rules", "pool", "runs", "gates")),
        url("gate", run=GATE),
        url("", run=NEWS),
        url("pool", run=RUNNING),
        url("test", suite="unit", test="t/test_state.py::test_victim"),
        url("benchmark", suite="speed", test=scenes.SPEED),
    ):
        browser.get(base + page)
        contrast, background = browser.execute_script(CONTRAST)
        assert contrast >= 4.5, page
        assert (background > 0.5) == (scheme == "light")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 400, page
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_names_and_logs_stay_text(browser, base):
    browser.get(base + url("", run=HOSTILE))
    follow(browser, find(browser, "#tests a").click)
    markup = NASTY[NASTY.index("<img") :]
    assert markup in find(browser, "h1").text
    assert markup in find(browser, ".log").text
    assert browser.find_elements("css selector", "img") == []


@pytest.mark.parametrize(("run", "rows"), [(EVENTFUL, 420), (HOSTILE, 5), (GATE, 2)])
def test_the_html_report_stands_alone(browser, filled, tmp_path, run, rows):
    publish(filled, run, Outputs(html=tmp_path / "run.html"), console=False)
    browser.get((tmp_path / "run.html").as_uri())
    assert browser.find_elements("css selector", "[src], [href]") == []
    assert browser.execute_script(INKED) == [True] * (run == EVENTFUL)
    assert "FAIL" in find(browser, "h1").text
    assert visible_rows(browser) == rows
    find(browser, "[data-filters]").send_keys("timed" if run == HOSTILE else "speed passed")
    assert visible_rows(browser) == 1
