"""Where the GPU minutes went: the sums, their page and their metrics."""

import html
import random
import re
import time
from contextlib import closing
from dataclasses import replace

import pytest

from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Device, RunKind
from gpumatrix.model.gpu_seconds import GpuSeconds, KernelSeconds
from gpumatrix.store import pruning, spending_queries
from gpumatrix.summary.spending import Spending
from gpumatrix.web.app import WebApp
from tests.report import scenes
from tests.report.helpers import Figures
from tests.store.samples import T0, add_run, result

DAY = 86400
NIGHT = replace(
    GpuSeconds.divide(600, 480, [KernelSeconds("ops.matmul", 120, 60, 90)]),
    hardware={"H100": 420, "B200": 180},
)
GATE = replace(
    GpuSeconds.divide(300, 240, []),
    hardware={"H100": 300},
    steps={"head": 120, "base": 60, "reruns": 30, "timing": 90},
    reuse_saved=1200,
)


def add_week(store, last=T0):
    """Runs from before the breakdown and after it, gates, and what must not count."""
    tests = [result(duration=120), result(hardware="B200", variant="next", duration=60)]
    add_run(store, tests, profile="nightly", started=last - 40 * DAY, gpu_seconds=NIGHT)
    add_run(store, tests, profile="nightly", started=last - 3 * DAY)
    spent = {"queue": 900.0, "startup": 60.0, "tests": 180.0}
    add_run(store, tests, profile="nightly", started=last - 2 * DAY, time_spent=spent)
    add_run(store, tests, profile="nightly", started=last, gpu_seconds=NIGHT)
    add_run(store, tests[:1], kind=RunKind.GATE, started=last, gpu_seconds=GATE)
    older = replace(GATE, hardware={}, steps={}, reuse_saved=None)
    add_run(store, tests[:1], kind=RunKind.GATE, started=last, gpu_seconds=older)
    add_run(store, tests, kind=RunKind.PROBE, started=last, gpu_seconds=GATE)
    add_run(store, tests, simulated=True, started=last, gpu_seconds=NIGHT + NIGHT)


def page(location, query=""):
    with closing(WebApp(location, Exporter())) as site:
        return site.get(f"/minutes?{query}").body.decode()


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(markup, name):
    body = markup.split(f'id="{name}"')[1].split("<tbody>")[1].split("</tbody>")[0]
    return [words(row) for row in re.findall(r"<tr>.*?</tr>", body, re.DOTALL)]


def test_the_page_divides_runs_and_gates_as_far_as_they_recorded(any_store, location):
    add_week(any_store)
    pruning.prune(any_store, [3, 4, 5])
    shown = page(location)
    assert "14.0 minutes in 2 runs, 7.00 on average. 1 run recorded no time" in words(shown)
    assert rows(shown, "run-bars") == [
        "2023-11-14 1 10.0 5.00 2.00 1.00 2.00",
        "2023-11-12 1 4.00 4.00",
        "2023-11-11 1 ?",
    ]
    assert rows(shown, "run-hardware") == [
        "H100 7.00 50%",
        "not broken down 4.00 29%",
        "B200 3.00 21%",
    ]
    assert rows(shown, "run-suites") == ["unit 6.00 67%", "unit (next) 3.00 33%"]
    assert rows(shown, "run-kernels") == ["ops.matmul 2.00 1.00 1.50"]
    assert "would save about 1.50 minutes, in the 1 run that recorded it" in words(shown)
    assert "10.0 minutes in 2 gates" in words(shown)
    assert rows(shown, "gate-steps")[:3] == [
        "not broken down 5.00 50%",
        "head 2.00 20%",
        "timing 1.50 15%",
    ]
    assert rows(shown, "gate-hardware") == ["H100 10.0 100%"]
    assert "Reuse saved about 20.0 minutes, in the 1 gate that recorded it" in words(shown)
    assert "SIMULATED" not in shown


def test_the_period_the_unit_the_profile_and_simulated_runs_can_be_chosen(store):
    assert "No runs yet" in page(store.location)
    add_week(store)
    weeks = rows(page(store.location, "days=365"), "run-bars")
    assert [row.split()[:3] for row in weeks] == [
        ["2023-11-08", "3", "14.0"],
        ["2023-10-04", "1", "10.0"],
    ]
    assert rows(page(store.location, "by=run&days=1"), "run-bars")[0].startswith("run 4 1 10.0")
    assert 'id="gates"' not in page(store.location, "profile=nightly:partial")
    for query in ("simulated=1", "profile=default:simulated"):
        shown = page(store.location, query)
        assert "SIMULATED" in shown and "20.0 minutes in 1 run," in words(shown)
    assert "No run or gate" in page(store.location, "profile=%00")
    assert "not from 1 to 730" in page(store.location, "days=0")


def test_what_users_named_stays_text(store):
    scenes.hostile(store), add_run(store, [result()], gpu_seconds=GpuSeconds())
    shown = page(store.location)
    assert "<img" not in shown and "&lt;img" in rows(shown.replace("&", "&amp;"), "run-kernels")[0]


def test_the_metrics_have_the_last_24_hours_of_real_runs_that_are_over(store):
    exporter, now = Exporter(simulated=True), time.time()
    assert Figures(exporter.scrape(store).decode()).all("daily_gpu_held_seconds") == [0, 0]
    add_week(store, now - 3600)
    scenes.running(store, gpu_seconds=NIGHT)
    killed = {"verdict": None, "finished": None, "time_spent": {"tests": 7.0}}
    add_run(store, [result(duration=0)], started=now - 7200, **killed)
    one = Figures(exporter.scrape(store).decode()).one
    assert [one("daily_gpu_held_seconds", kind=kind) for kind in ("run", "gate")] == [607, 600]
    assert one("daily_gpu_time_seconds", kind="run", use="not_broken_down") == 7
    assert one("daily_gpu_hardware_seconds", kind="run", hardware="H100") == 427
    assert one("daily_gpu_step_seconds", step="timing") == 90
    assert one("daily_gpu_saving_seconds", saving="reuse_saved") == 1200
    assert one("daily_kernel_time_seconds", kernel="ops.matmul") == 180
    assert one("daily_test_time_seconds", kind="run", variant="next") == 60


def test_every_division_adds_up_to_the_held_time(store):
    rng, held = random.Random(17), 0.0
    for _ in range(30):
        seconds = sum(rng.choices([NIGHT, GATE, GpuSeconds.divide(9, 5, [])], k=3), GpuSeconds())
        old, hardware = rng.random() < 0.3, ("L4", "H100")[: rng.randint(1, 2)]
        stored = {"time_spent": {"tests": seconds.held}} if old else {"gpu_seconds": seconds}
        add_run(store, [], hardware=hardware, **stored)
        held += seconds.held
    sums = Spending(spending_queries.costs(store, spending_queries.Period(0)))
    for parts in (sums.uses, sums.hardware, sums.steps):
        assert sum(parts.values()) == pytest.approx(held)


def test_reuse_saves_what_the_tests_took_of_their_device(any_store):
    source = add_run(
        any_store, [result(t, duration=s) for t, s in (("a", 40), ("b", 8), ("c", 99))]
    )
    any_store.add_devices(source.id, [Device("box:0", "H100", "box", workers=4)])
    taken = [result(test, duration=0, reused=source.id) for test in "ab"]
    gate = add_run(any_store, [*taken, result("c")], kind=RunKind.GATE)
    assert spending_queries.reuse_saved(any_store, gate.id) == 12
