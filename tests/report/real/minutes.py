"""Where the GPU minutes of the scene went."""

from gpumatrix.text import figure
from tests.report.real.scene import GATE


def test_the_gpu_minutes_are_those_that_the_runs_and_the_gate_reported(scene, reader):
    spent = {run: ran.report["run"]["gpu_seconds"] for run, ran in scene.ran.items()}
    gate = spent.pop(GATE)
    reader.open("minutes", by="run")
    assert "SIMULATED" in reader.text(".simulated")
    assert reader.text("#totals") == (
        f"Runs held {figure(sum(one['held'] for one in spent.values()) / 60)} minutes. "
        f"Gates held {figure(gate['held'] / 60)} minutes."
    )
    steps = {step: figure(seconds / 60) for step, seconds in gate["steps"].items()}
    assert steps.keys() >= {"head", "base", "timing"}
    assert dict(row.split()[:2] for row in reader.rows("gate-steps")) == steps
    assert {row.split()[0] for row in reader.rows("run-hardware")} == {"L4", "B200"}
    assert any("(next)" in row for row in reader.rows("run-suites"))
    assert gate["reuse_saved"] > 0
    assert f"about {figure(gate['reuse_saved'] / 60)} minutes" in reader.text("#gate-savings")
    assert reader.classes("#runs .stack rect") == ["tests", "idle"] * len(spent)
    assert reader.click("#gates .stack rect.idle").text("h1").startswith(f"Gate {GATE}")
