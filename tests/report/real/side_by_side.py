"""A kernel over its shapes, and two runs beside each other."""

import pytest

from tests.report.real.scene import FIRST_NIGHTLY, NIGHTLY, SMOKE

KERNEL = {"suite": "speed", "test": "speed/test_speed.py::test_mm"}


def figures(reader, selector):
    return [float(text.rstrip("x%")) for text in reader.texts(selector)]


def near(values):
    """The scene's clock has some noise."""
    return pytest.approx(values, rel=0.02)


def test_a_kernel_is_shown_over_its_shapes_beside_torch(reader):
    from selenium.webdriver import ActionChains

    reader.open("benchmarks", run=FIRST_NIGHTLY).click("#kernels a", "test_mm")
    assert reader.text("h2").startswith("Speed-up over torch")
    assert reader.texts("#means td b")[::2] == [
        f"{hardware} ({variant})" for hardware in ("B200", "L4") for variant in ("next", "stable")
    ]
    assert figures(reader, "#means .count") == near([1.25 / 0.9, 1.25] * 2)
    assert reader.texts("#figures td:first-child")[::4] == ["64", "512", "4096"]
    assert reader.charts() == [True, True]
    assert len(reader.all(".key span")) == 8 + 4
    ActionChains(reader.driver).move_to_element(reader.all(".u-over")[1]).perform()
    assert reader.texts(".readout")[1].endswith("ours, 512")


def test_the_reader_sorts_the_shapes_and_chooses_the_reference(reader):
    reader.open("kernel", run=NIGHTLY, hardware="L4", variant="stable", **KERNEL)
    reader.click("#figures th:last-child a", "ours")
    assert figures(reader, "#figures td:last-child") == near([1.25 / 1.2, 1.25, 1.25])
    reader.click("[name=against] option", "ours")
    assert reader.rows("means")[0].startswith("torch on L4 (stable)")
    assert figures(reader, "#means .count") == near([1.2 ** (1 / 3) / 1.25])


def test_a_nightly_is_compared_with_the_one_before(reader, scene):
    reader.open("", run=NIGHTLY).click("main a", "Compare with the run before")
    assert reader.text("h1") == f"Run {NIGHTLY} against run {FIRST_NIGHTLY}"
    assert reader.all("#cautions") == []
    assert reader.rows("setups")[-1].endswith(scene.commits["Use larger tiles"][:10])
    assert [row.split("::")[1].split()[0] for row in reader.rows("newly_failing")] == [
        "test_crash",
        "test_padding",
        "test_rounding",
    ]
    assert len(reader.rows("still_failing")) == 3
    # Two runs are too few to know the noise.
    for row in reader.rows("speed")[:4]:
        assert "test_mm[4096] ours" in row
        assert row.endswith("noise unknown")
    assert figures(reader, "#speed b")[:4] == pytest.approx([20] * 4, abs=2)
    assert reader.rows("speed")[4].endswith("under the threshold")
    assert reader.rows("gpu-time")[0].startswith("Devices held")


def test_any_two_runs_are_picked_from_the_list(reader):
    reader.open("runs")
    reader.find(f"[name=a][value='{FIRST_NIGHTLY}']").click()
    reader.find(f"[name=b][value='{SMOKE}']").click()
    reader.click("#pick button")
    assert "did not cover the same suites, hardware and variants" in reader.text("#cautions")
    assert "Profile nightly smoke" in reader.rows("setups")
    assert "test_hang" in reader.rows("failing_untried")[0]
    assert "No benchmark has a time in both runs" in reader.text("#paces")
