"""Short ways to make records and whole stored runs."""

from dataclasses import replace

from gpumatrix.model import BAD_OUTCOMES, Attempt, Facts, Outcome, Result, Run, Verdict

NASTY = "nul\0 esc\x1b[31m lone\ud800 ]]> <img src=x onerror=alert(1)> [bold]x[/nope] `|*_ ```"
T0 = 1_700_000_000.0


def result(test="t.py::test_a", outcome="passed", hardware="H100", suite="unit", **more):
    outcome = Outcome(outcome)
    bad = outcome in BAD_OUTCOMES
    message = more.pop("message", "AssertionError: 1 != 2" if bad else "")
    duration = more.pop("duration", 0.5)
    attempt = Attempt(
        outcome,
        duration=duration,
        started=more.pop("started", T0 + 1),
        device=more.pop("device", f"box-{hardware}:0"),
        facts=Facts(hardware, torch=more.pop("torch", "2.11.0"), driver="580.1"),
        message=message,
        log=more.pop("log", f"traceback of {test}" if bad else ""),
        measurements=tuple(more.pop("measurements", ())),
        properties=more.pop("properties", {}),
    )
    more = {"fails_run": bad, "cause": message if bad else "", "attempts": (attempt,)} | more
    return Result(test, suite, hardware, outcome, message=message, duration=duration, **more)


def add_run(store, results, incidents=(), **more):
    """Store a finished run of these results."""
    started = more.pop("started", T0)
    failed = any(r.fails_run for r in results)
    suites = tuple(dict.fromkeys(r.suite for r in results))
    defaults = Run(
        started=started,
        heartbeat=started + 60,
        finished=started + 60,
        verdict=Verdict.FAIL if failed else Verdict.PASS,
        hardware=tuple(dict.fromkeys(r.hardware for r in results)),
        suites=suites,
        commit="c0ffee" * 6 + "c0ff",
        branch="main",
        request={"reproduce": {suite: [] for suite in suites}, "pytest_args": []},
    )
    run = store.begin_run(replace(defaults, **more))
    store.record(run.id, results)
    store.add_incidents(run.id, incidents)
    return run
