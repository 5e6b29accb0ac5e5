"""Nightlies written straight into a store."""

from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Attempt, Measurement, Outcome, Result, Run, Verdict
from gpumatrix.workflows import history
from tests.matrix.samples import facts
from tests.report.helpers import Figures

BENCHMARK = "b.py::test_mm[4096]"


def result(test, outcome="passed", on="H100", **fields):
    return Result(test, "s", on, Outcome(outcome), **fields)


def timed(seconds, on="H100", torch="2.9", test=BENCHMARK, **fields):
    measured = (Measurement(seconds),)
    attempt = Attempt(Outcome.PASSED, facts=facts(on, torch=torch), measurements=measured)
    return result(test, on=on, attempts=(attempt,), **fields)


def night(store, *results, gate=None, **fields):
    run = store.begin_run(Run(**{"verdict": Verdict.PASS, "suites": ("s",), **fields}))
    store.record(run.id, results)
    history.update(store, run.id, gate)
    return run.id


def scrape(store):
    return Figures(Exporter().scrape(store).decode())
