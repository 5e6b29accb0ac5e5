"""Generated stores in a real browser: a longer past and odder names than real runs have here."""

import pytest

from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.store import Store
from tests.report import scenes
from tests.report.browser import chromium
from tests.report.helpers import served
from tests.report.real.reader import Reader
from tests.store.samples import NASTY

pytestmark = pytest.mark.xdist_group("browser")

NIGHTLY, HOSTILE, EVENTFUL, GATE = 14, 15, 16, 17


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Store.open(str(tmp_path_factory.mktemp("store"))) as store:
        scenes.nightlies(store), scenes.hostile(store), scenes.eventful(store), scenes.gate(store)
        yield store


@pytest.fixture(scope="module")
def reader(filled):
    with served(filled.location) as address, chromium() as driver:
        yield Reader(driver, address)


def test_a_red_cell_is_two_clicks_from_its_cause(reader):
    reader.open().click("#grid td.bad:last-child a").click("#tests tbody tr:nth-child(2) a")
    assert scenes.MISALIGNED in reader.text(".message")
    assert reader.text(".log") == "traceback of t/test_mm.py::test_mm[000 x]"
    assert "--hardware B200" in reader.text(".command")
    assert len(reader.all("#past a.good")) == 29


def test_search_and_filters(reader):
    reader.open().follow(lambda: reader.find("[name=q]").send_keys("test_io\n"))
    assert len(reader.rows("tests")) == 1
    assert "No test matches" in reader.click("[name=outcome] [value=passed]").text()


def test_charts_are_drawn_and_answer_the_pointer(reader):
    from selenium.webdriver import ActionChains

    reader.open("benchmark", run=NIGHTLY, suite="speed", test=scenes.SPEED)
    assert reader.charts() == [True] * 3
    assert "H100 fp8 roof" in reader.texts(".key")[-1]
    ActionChains(reader.driver).move_to_element_with_offset(reader.find(".u-over"), 10, 0).perform()
    assert "us in run 8, 2023-11-07 0707070707" in reader.text(".readout")
    assert reader.follow(ActionChains(reader.driver).click().perform).text("h1").startswith("Run 8")


def test_names_and_logs_stay_text(reader):
    reader.open(run=HOSTILE).click("#tests a")
    markup = NASTY[NASTY.index("<img") :]
    assert markup in reader.find("h1").text
    assert markup in reader.find(".log").text
    assert reader.all("img") == []


@pytest.mark.parametrize(("run", "rows"), [(EVENTFUL, 420), (HOSTILE, 5), (GATE, 2)])
def test_the_html_report_stands_alone(reader, filled, tmp_path, run, rows):
    publish(filled, run, Outputs(html=tmp_path / "run.html"), console=False)
    assert reader.open_file(tmp_path / "run.html").all("[src], [href]") == []
    assert reader.charts() == [True] * (run == EVENTFUL)
    assert "FAIL" in reader.text("h1")
    assert len(reader.rows("tests")) == rows
    reader.find("[data-filters]").send_keys("timed" if run == HOSTILE else "speed passed")
    assert len(reader.rows("tests")) == 1
