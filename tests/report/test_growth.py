"""Work is counted in SQLite's own instructions, which no load on the machine changes."""

from collections import Counter

import pytest
from sqlalchemy import Pool, event

from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Measurement, Outcome
from gpumatrix.store import Store
from gpumatrix.web.app import WebApp
from gpumatrix.workflows import history
from tests.store.samples import add_run, result

TARGETS = (
    "/metrics",
    "/",
    "/?q=t1",
    "/test?suite=unit&test=t1",
    "/?new=1",
    "/benchmarks",
    "/rules",
    "/pool",
    "/runs",
    "/compare?a=1&b=2",
    "/kernel?suite=unit&test=speed",
)


@pytest.fixture
def work():
    counter = Counter()

    def watch(connection, *_):
        connection.set_progress_handler(lambda: counter.update(["steps"]), 100)

    def measure(action):
        counter.clear()
        action()
        return counter["steps"]

    event.listen(Pool, "checkout", watch)
    yield measure
    event.remove(Pool, "checkout", watch)


@pytest.mark.slow
def test_scrapes_and_pages_read_no_more_as_runs_pile_up(store, work):
    night = [result(f"t{i}", "passed" if i % 50 else "failed") for i in range(200)]
    night.append(result("speed", measurements=[Measurement(1e-3)]))

    def cost_after(nights):
        for _ in range(nights):
            run = add_run(store, night, profile="nightly")
        history.update(store, run.id)
        site = WebApp(store.location, Exporter())
        cost = {target: work(lambda t=target: site.get(t)) for target in TARGETS}
        site.close()
        return cost

    before, after = cost_after(55), cost_after(55)
    assert min(before.values()) > 0
    # To find the profiles, an index of the runs is read: some twenty instructions a run.
    assert {target: cost for target, cost in after.items() if cost > before[target] + 12} == {}


def test_failures_are_found_without_reading_the_passes(tmp_path, work):
    with Store.open(str(tmp_path)) as store:
        run = add_run(store, [result(f"t{i}", "passed" if i else "failed") for i in range(5000)])
        bad = [Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED]
        assert work(lambda: list(store.results(run.id, outcomes=bad))) < 10
        assert work(lambda: list(store.results(run.id, suite="unit", test="t7"))) < 10
        assert work(lambda: store.record(run.id, [result("t7"), result("new")])) < 20
