"""Nightlies after the merge of a change with an entry in ``accepted_slowdowns``."""

from contextlib import closing

import pytest

from gpumatrix.matrix.load import parse_matrix
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Run, Verdict
from gpumatrix.report import history as report
from gpumatrix.web.app import WebApp
from gpumatrix.web.rendering import url
from gpumatrix.workflows import history
from tests.history.nights import BENCHMARK, scrape, timed

ENTRIES = parse_matrix("""
version: 1
accepted_slowdowns: {tests: '*', when: {hardware: H100}, up_to: 20%, reason: Rounds <b>well</b>.}
""").accepted_slowdowns


def nights(store, seconds, entries, number=4):
    for _ in range(number):
        run = store.begin_run(Run(verdict=Verdict.PASS, suites=("s",)))
        store.record(run.id, [timed(seconds), timed(seconds, on="L4")])
        history.update(store, run.id, None, entries)
    return run.id


def alerts(store):
    figures = scrape(store)
    return [name for name in ("H100", "L4") if figures.one("open_regressions", hardware=name)]


@pytest.mark.parametrize("later", [ENTRIES, ()], ids=["kept", "deleted"])
def test_the_entry_accepts_its_own_step_and_no_later_one(store, later):
    nights(store, 1.0, ())
    nights(store, 1.08, ENTRIES, 1)
    nights(store, 1.08, None, 1)  # merged without its matrix
    last = nights(store, 1.08, later)
    assert alerts(store) == ["L4"]
    told = report.text(history.summarize(store, last))
    assert "H100: +8.0% at run 5\n    accepted +8.0%: Rounds <b>well</b>." in told
    with closing(WebApp(store.location, Exporter())) as pages:
        page = pages.get(url("benchmark", suite="s", test=BENCHMARK)[1:]).body.decode()
    assert page.count("Rounds &lt;b&gt;well&lt;/b&gt;.") == 2  # the chart and the table

    nights(store, 1.08 * 1.05, later)
    assert alerts(store) == ["H100", "L4"]
    [closed] = history.accept(store, ["*"], hardware=["H100"])
    assert closed.ratio == pytest.approx(1.05)
    nights(store, 1.08 * 1.05, later, 1)
    assert alerts(store) == ["L4"]
