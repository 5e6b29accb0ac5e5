"""Stored runs that several reports are tested on."""

import math
import random
import time
from dataclasses import replace

from gpumatrix.matrix.hardware import CATALOGUE
from gpumatrix.model import (
    Comparison,
    Device,
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Measurement,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.gpu_seconds import GpuSeconds, KernelSeconds
from gpumatrix.model.owners import Ownership
from gpumatrix.store import owner_queries
from gpumatrix.text import printable
from gpumatrix.workflows import history
from tests.store.samples import NASTY, T0, add_run, result

RULES = (
    {"id": "old-bug", "tests": ["t/test_mm.py::test_old*"], "when": {"family": ["hopper"]},
     "expect": "fail", "strict": True, "reason": "Fixed upstream?", "link": "https://example.org/1"},
    {"id": "carveout", "tests": ["t/test_sm.py::*"], "when": {"family": ["blackwell"]},
     "expect": "fail", "strict": True, "reason": "Blackwell ignores it.", "link": "javascript:x()"},
)  # fmt: skip
SPEED = "b/test_b.py::test_speed[4096]"
MISALIGNED = "RuntimeError: misaligned address"


def eventful(store, **more):
    """A run with one of everything."""
    first = result("t/test_state.py::test_victim", "failed", message="KeyError: 'seed'")
    second = result("t/test_state.py::test_victim", "flaky", polluter="t/test_state.py::test_seed")
    timed = Measurement(1e-4, "ours", flops=1.3e11, bytes=5e7, dtype="fp8", roofline=0.66)
    results = [
        *(result(f"t/test_mm.py::test_mm[{i:03} x]") for i in range(412)),
        *(
            result(f"t/test_mm.py::test_mm[{i:03} x]", "failed", "B200", message=MISALIGNED)
            for i in range(412)
        ),
        *(
            result("t/test_io.py::test_io", "crashed", h, message="SIGSEGV")
            for h in ("H100", "B200")
        ),
        result("t/test_mm.py::test_old", "xpassed", rule="old-bug", fails_run=True),
        result("t/test_sm.py::test_sm", "xfailed", "B200", rule="carveout"),
        result("t/test_mm.py::test_two", "not_run", message="no node has 2 H100", attempts=()),
        *(result("t/test_mm.py::test_never", "skipped", h) for h in ("H100", "B200")),
        replace(second, attempts=first.attempts + result().attempts),
        result(
            "c/test_c.py::test_c", suite="compile", properties={"label": "compile-only for sm_100"}
        ),
        result(SPEED, suite="speed", measurements=[timed]),
    ]
    incidents = [
        Incident(IncidentKind.MISSING_HARDWARE, "the pool has no L4", Verdict.INCOMPLETE, "L4"),
        Incident(IncidentKind.BAD_CARD, "2 ECC errors", hardware="H100", device="box-H100:1"),
    ]
    defaults = {
        "profile": "nightly",
        "hardware": ("L4", "H100", "B200"),
        "rules": RULES,
        "time_spent": {"queue": 2.0, "startup": 8.0, "tests": 80.0, "idle": 10.0},
        "gpu_seconds": GpuSeconds.divide(90, 80, [KernelSeconds("ops.matmul", 40, 20, 55)]),
        "request": {"reproduce": {"unit": ["--suite", "unit"]}, "pytest_args": ["-m", "not slow"]},
    }
    run = add_run(store, results, incidents, **defaults | more)
    cards = [("H100", 0), ("H100", 1), ("B200", 0)]
    store.add_devices(
        run.id, [Device(f"box-{h}:{i}", h, f"box-{h}", i, f"NVIDIA {h}") for h, i in cards]
    )
    return run


def hostile(store, text=NASTY, **more):
    """A run with the same text wherever a test or a user can put one."""
    timed = Measurement(1e-3, text, flops=1e9, flags=(text,), extra={text: float("nan")})
    common = {
        "hardware": text,
        "suite": printable(text),
        "message": text,
        "log": text,
        "params": {text: text},
    }
    results = [
        result(text, "failed", properties={"label": text}, device=text, torch=text, **common),
        result(f"{text}::flaky", "flaky", polluter=text, **common),
        result(f"{text}::stale", "xpassed", rule=text, fails_run=True, **common),
        result(f"{text}::left", "not_run", **common),
        result(f"{text}::timed", measurements=[timed], **common),
    ]
    incident = Incident(
        IncidentKind.BAD_CARD, text, Verdict.INCOMPLETE, text, text, text, text, text
    )
    rule = {"id": text, "tests": [text], "expect": "fail", "reason": text, "link": text}
    more.setdefault("gpu_seconds", GpuSeconds.divide(3, 2, [KernelSeconds(text, 1, 1, 1)]))
    return add_run(store, results, [incident], profile=text, branch=text, rules=(rule,), **more)


def nightlies(store, number=14, **more):
    """Steady nights, then six in which one benchmark is 10% slower on H100."""
    rng = random.Random(1)
    for night in range(number):
        results = [result("t/test_mm.py::test_mm[000 x]", hardware=h) for h in ("H100", "B200")]
        for hardware, seconds in (
            ("H100", 1.1e-4 if night >= number - 6 else 1e-4),
            ("B200", 5e-5),
        ):
            timed = Measurement(seconds * rng.gauss(1, 0.002), "ours", (), 1.3e11, 5e7, "fp8")
            timed = replace(timed, roofline=CATALOGUE[hardware].roofline(timed))
            results.append(result(SPEED, "passed", hardware, "speed", measurements=[timed]))
        when = {"started": T0 - (number - night) * 86400, "commit": f"{night:02}" * 20}
        run = add_run(store, results, **{"profile": "nightly"} | when | more)
    history.update(store, run.id)
    return run


def gate(store):
    """A gate that found one new failure and one slower benchmark."""
    results = [result("t/test_mm.py::test_new", "failed"), result(SPEED, suite="speed")]
    run = add_run(store, results, kind=RunKind.GATE, profile="nightly", base_commit="ba5e" * 10)
    where = SPEED, "H100", "speed"
    store.add_findings(
        run.id,
        [
            Finding(FindingKind.SLOWER, *where, "5% slower"),
            Finding(FindingKind.NEW_FAILURE, results[0].test, "H100", "unit", "1 != 2"),
        ],
    )
    store.add_comparisons(
        run.id,
        [
            Comparison(*where, "ours", "slower", 1.05, 1.04, 1.06, 1e-4, 1.05e-4, 6),
            Comparison(*where, "torch", "inconclusive", 1.0, 0.0, math.inf, 1e-4, 1e-4, 1),
        ],
    )
    return run


def two_variants(store, **more):
    """Seven tests fail everywhere. The rest goes wrong, and is slower, in the variant "next"."""
    port, results = "t/test_mm.py::test_port", []
    for variant, slowness in (("default", 1), ("next", 2)):
        for hardware, seconds in (("H100", 1e-4), ("B200", 5e-5)):
            where = {"hardware": hardware, "variant": variant}
            results += [result(f"t/test_io.py::test_io[{i}]", "failed", **where) for i in range(7)]
            timed = [Measurement(seconds * slowness, "ours", (), 1.3e11, 5e7, "fp8")]
            label = {"label": "warm"}
            results.append(
                result(SPEED, suite="speed", measurements=timed, properties=label, **where)
            )
    stale = {"rule": "old-bug", "fails_run": True}
    results += [
        *(result(port, hardware=hardware) for hardware in ("H100", "B200")),
        result(port, "failed", variant="next", message="not ported"),
        result(port, "flaky", "B200", variant="next"),
        result("t/test_mm.py::test_old", "xpassed", "B200", variant="next", **stale),
    ]
    target = Target("unit", "next", "H100")
    incident = Incident.on(target, IncidentKind.SETUP_FAILED, "make: 2", Verdict.INCOMPLETE)
    defaults = {"profile": "nightly", "variants": ("default", "next"), "rules": RULES}
    return add_run(store, results, [incident], **defaults | more)


def old_and_new(store, **more):
    """Four nights. 120 tests have failed since the second, and one more fails in the last."""
    for night, last in enumerate(("passed", "flaky", "passed", "failed")):
        old = "failed" if night else "passed"
        results = [
            result(f"t/test_a.py::test_a[{i}]", old, message=f"Error{i % 12}" * bool(night))
            for i in range(120)
        ]
        results.append(result("t/test_z.py::test_z"))
        message = "off by one" if last == "failed" else ""
        results.append(result("t/test_z.py::test_z", last, "B200", message=message))
        run = add_run(store, results, commit=f"{night:02}" * 20, **more)
    owner_queries.add_owners(store, run.id, [Ownership("unit", "t/test_z.py", "@kernels")])
    return run


def running(store, **more):
    """A run that began 80 seconds ago. One test has ended, and the second is at work."""
    now = time.time()
    doing = ["box-H100:0", "unit", "default", "t/test_mm.py::test_long", now - 50, now]
    unended = {"verdict": None, "finished": None, "request": {"activities": [doing]}}
    done = [result(started=now - 60, duration=10)]
    run = add_run(store, done, started=now - 80, heartbeat=now, **unended | more)
    store.set_planned(run.id, "unit", "H100", 2)
    store.add_devices(run.id, [Device("box-H100:0", "H100", "box-H100", 0, "NVIDIA H100")])
    return run
