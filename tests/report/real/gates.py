"""What the author of a change reads when its gate blocks."""

from tests.report.real.scene import GATE, NIGHTLY


def test_a_blocked_gate_begins_with_what_to_do_next(reader):
    assert reader.open("gate").text("h1") == f"Gate {GATE} ✕ FAIL"
    assert reader.texts("h2")[:4] == ["What to do next", "New failures", "Slower", "No longer run"]
    mend, win_back = reader.texts("#next h3")
    assert "new failures" in mend
    assert "slowdown" in win_back
    assert "test_mm.py::test_scale --hardware L4 --variant stable" in reader.text(".entry.bad")
    assert f"results reused from run {NIGHTLY}; gpumatrix why TEST" in reader.text(".notes")


def test_no_page_of_a_gate_contradicts_its_slower_finding(reader):
    reader.open("gate", run=GATE)
    assert reader.rows("grid")[1] == "speed (stable) ✓ 3 passed ✕ slower: 1"
    assert reader.classes("#grid td") == ["bad", "bad"]
    assert "test_mm[512] ours L4 (stable) ✕ slower" in reader.rows("comparisons")[0]
    reader.click("#comparisons a", "test_mm[512]")
    assert reader.text(".about a") == f"Gate {GATE}"
    assert reader.classes("article") == ["entry bad"]
    assert reader.click(".attempt a", "ours").rows("sides")[0].endswith("% slower")
    first = reader.click("nav a", "Benchmarks").rows("benchmarks")[0]
    assert "test_mm[512]" in first
    assert first.endswith("% slower")


def test_a_gates_findings_lead_its_tests_and_a_reused_result_links_to_its_run(reader):
    rows = reader.open(run=GATE).texts("#tests td:last-child")
    assert rows[0] == "✕ failed ✕ new failure"
    assert set(rows[1:4]) == {
        "✓ passed ✕ slower",
        "✕ crashed ! broken on base",
        "· skipped ! no longer run",
    }
    reader.click("#tests a", "test_padding")
    assert reader.text(".entry h2") == "L4 (stable) ✓ passed reused"
    assert reader.click(".entry a", f"run {NIGHTLY}").text(".about a") == f"Run {NIGHTLY}"
