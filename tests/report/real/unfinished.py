"""Runs that are running, were killed and resumed, or are pruned."""

import re

from gpumatrix.store import Store
from gpumatrix.summary import status, wording
from tests.report.helpers import cli
from tests.report.real.scene import FIRST_NIGHTLY, GATE, NIGHTLY, SMOKE


def test_a_running_run_shows_what_is_left_and_which_device_is_busy(reader_of, scene):
    reader = reader_of(scene.moments["running"]).open(run=SMOKE)
    assert reader.text("h1") == f"Run {SMOKE} · RUNNING"
    assert reader.rows("grid")[1] == "quick (stable) ✓ 6 passed ! 1 unfinished"
    assert reader.classes("#grid td") == ["bad", "warn"]
    assert reader.click("nav a", "Pool").texts(".doing") == ["running: test_mm.py::test_scale"]
    assert len(reader.all("#timeline rect.unended")) == 1
    reader.open("test", run=SMOKE, suite="quick", test="tests/test_mm.py::test_scale")
    assert re.fullmatch(r"! running on \S+ \(stable\), for .*", reader.text("#doing"))
    assert "not run" not in reader.text()


def test_a_run_whose_driver_was_killed_is_incomplete(reader_of, scene, monkeypatch):
    monkeypatch.setattr(status, "SILENCE_SECONDS", 0)
    reader = reader_of(scene.moments["running"]).open(run=SMOKE)
    assert reader.text("h1") == f"Run {SMOKE} ! INCOMPLETE"
    assert "its driver died; gpumatrix run --resume runs what is missing" in reader.text()
    assert reader.open("pool", run=SMOKE).texts(".doing") == ["cut short: test_mm.py::test_scale"]


def test_a_gate_is_running_while_it_runs_its_base(reader_of, scene):
    reader = reader_of(scene.moments["gate on its base"]).open("gates")
    assert reader.click("tbody a", f"Gate {GATE}").text("h1") == f"Gate {GATE} · RUNNING"
    assert "incomplete" not in reader.text().lower()
    assert "the gate is running the base" in reader.click("nav a", "Pool").text()


def test_a_resumed_run_has_the_figures_of_both_parts_and_not_of_the_pause(reader, scene):
    with Store.open(str(scene.store)) as store:
        run, devices = store.run(SMOKE), len(store.devices(SMOKE))
    ((stopped, resumed),) = run.pauses
    reader.open("pool", run=SMOKE)
    assert f"The {wording.duration(resumed - stopped)} in which the run waited" in reader.text()
    assert len(reader.rows("timeline")) == devices
    assert len(reader.all("#timeline a rect")) == len(scene.ran[SMOKE].results)
    assert reader.all(".doing") == []
    took = wording.duration(run.finished - run.started - (resumed - stopped))
    assert f"{took} ✕ 1 timeout ✓ 7 passed" in reader.open("runs").text("tbody tr")


def test_a_pruned_run_keeps_its_counts_and_makes_up_no_figures(reader, reader_of, scene, tmp_path):
    grid = reader.open(run=FIRST_NIGHTLY).rows("grid")
    location = scene.copy(tmp_path / "pruned")
    assert cli("prune", "--store", location, "--keep", 1)[0] == 0
    reader = reader_of(location).open(run=FIRST_NIGHTLY)
    assert reader.rows("grid") == grid
    assert reader.texts("h2")[-1] == "Tests"
    assert "was pruned" in reader.click("nav a", "Pool").text(".notice")
    assert reader.all("#timeline") == []
    assert "The runs before it were pruned" in reader.open(run=NIGHTLY).text("#news + p")
