"""What the engineer on duty asks in the morning: what is new, since when, and whose it is."""

from gpumatrix.web import run_pages
from tests.report.real.project import SHAPES
from tests.report.real.scene import FIRST_NIGHTLY, NIGHTLY, SMOKE


def test_pages_open_on_the_nightly_though_another_profile_ran_last(reader):
    assert reader.open().text("h1") == f"Run {NIGHTLY} ✕ FAIL"
    assert reader.text("#profiles .end").startswith(f"Latest: run {SMOKE}, smoke")
    assert reader.click("nav a", "Pool").text(".about a") == f"Run {NIGHTLY}"


def test_what_is_new_comes_first_with_its_commits_and_its_owner(reader, scene):
    assert reader.open().text("h2") == "Since the run before"
    commits = "..".join(scene.commits[name][:10] for name in ("First", "Use larger tiles"))
    past = f"passed in run {FIRST_NIGHTLY} commits {commits} flaky in 0 of 2 runs"
    rounding, crash = reader.texts("#news ~ .entry")[:2]
    assert "test_rounding on B200 (next) NEW" in rounding
    assert "test_rounding on L4 (next) NEW" in rounding
    assert f"{past} owned by @kernels" in rounding
    assert "test_crash on L4 (stable) NEW" in crash
    assert f"{past} owned by @runtime" in crash

    rows = reader.rows("tests")
    assert [row.count("NEW") for row in rows[:4]] == [1, 2, 0, 0]
    assert f"since run {FIRST_NIGHTLY}, 2 runs in a row" in rows[2]
    reader.find(".legend summary").click()
    assert "NEW It did not go wrong in this way in the last run" in reader.text(".legend")

    assert reader.click("[name=new] option", "new failures only").rows("tests") == rows[:2]
    assert reader.click("[name=variant] option", "next").rows("tests") == rows[1:2]


def test_on_a_phone_no_outcome_hides_beyond_the_edge(reader):
    reader.open(run=NIGHTLY).show("phone-light")
    script = """return [...document.querySelectorAll("nav a, #grid td, #tests td")].map((e) =>
        [e.getBoundingClientRect().right, getComputedStyle(e, "::before").content])"""
    edges, labels = zip(*reader.driver.execute_script(script), strict=True)
    assert max(edges) <= 390
    assert {'"L4 "', '"B200 "'} < set(labels)


def test_a_failure_leads_to_its_log_and_to_runs_beyond_the_strip(reader_of, scene, monkeypatch):
    monkeypatch.setattr(run_pages, "_RECENT", 1)  # as if the strip's 30 runs were full
    reader = reader_of(str(scene.store)).open(new=1).click("#tests a", "test_crash")
    assert "Owned by @runtime" in reader.text(".about")
    assert reader.text(".entry h2").startswith("L4 (stable) ✕ crashed NEW")
    assert "last words of the crash" in reader.text(".log")
    assert reader.classes("#past a") == ["good", "good", "good", "bad"]
    assert reader.click("#strip-pager a", "Earlier runs").classes("#past a") == ["good"] * 4


def test_the_html_report_has_the_logs_of_a_crash_and_of_a_timeout(reader, scene):
    for run, words in ((NIGHTLY, "last words of the crash"), (SMOKE, "last words of the hang")):
        reader.open_file(scene.html_report(run)).find("#tests summary").click()
        assert words in reader.text("#tests .log")


def test_a_rule_is_stale_also_on_the_page_of_a_profile_that_lacks_its_hardware(reader):
    assert reader.open("rules").text(".entry h2") == "blackwell-pads ! stale"
    assert "1 xpassed on B200 (next) ✕ 1 xpassed on B200 (stable)" in reader.text(".entry")
    assert reader.click("#profiles a", "smoke").text(".entry h2") == "blackwell-pads ! stale"
    assert reader.text(".about a") == f"Run {SMOKE}"
    rows = reader.click(".entry dd a", f"run {NIGHTLY}, nightly").rows("tests")
    assert [row.split()[0] for row in rows] == ["tests/test_mm.py::test_padding"] * 2


def test_benchmarks_are_held_against_the_baseline_of_the_run_that_is_shown(reader):
    chosen = {"q": "ours", "hardware": "L4", "variant": "stable"}
    reader.open("benchmarks", run=SMOKE, **chosen)
    assert f"measured nothing, so these are the times of run {NIGHTLY}" in reader.text()
    assert reader.charts() == [True]
    names = reader.texts("#benchmarks a.id")
    assert names == [f"test_speed.py::test_mm[{m}]" for m in SHAPES]
    changes = reader.texts("#benchmarks td:last-child")
    assert [round(float(change.strip("%")), -1) for change in changes] == [0, 0, 20]
    assert "baseline" not in reader.open("benchmarks", run=FIRST_NIGHTLY, **chosen).text("thead")
