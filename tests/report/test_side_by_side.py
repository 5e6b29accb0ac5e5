"""/kernel and /compare, on stored runs that a real one would take too long to make."""

import html
import json
import random
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from gpumatrix.analysis.run_differences import Ending, Shift, Transition
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Device, Measurement, Outcome
from gpumatrix.model.autotune import Autotune
from gpumatrix.store import compare_queries, pruning
from gpumatrix.store.compare_queries import Sides
from gpumatrix.web.app import WebApp
from gpumatrix.web.rendering import url
from gpumatrix.workflows import history
from tests.report import scenes
from tests.store.samples import NASTY, add_run, result

MM = "b[0]/test_b.py::test_mm"


def get(location, path, status=200, **query):
    with closing(WebApp(location, Exporter())) as site:
        response = site.get(url(path, **query)[1:])
    assert response.status == status, response.body
    return response.body.decode()


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup.replace("<wbr>", ""))).split())


def rows(page, table):
    body = re.search(rf'id="{table}">.*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    return [words(row) for row in body.split("</tr>")[:-1]]


def charts(page):
    return [json.loads(html.unescape(one)) for one in re.findall(r'data-chart="(.*?)"', page)]


def sweep(sizes):
    return [
        result(
            f"{MM}[{m}]",
            params={"m": str(m)},
            measurements=[Measurement(1, "ours", bytes=m * 1e9), Measurement(m, "torch", bytes=1)],
        )
        for m in sizes
    ]


def test_a_kernel_owns_up_to_the_shapes_without_a_time(any_store, location):
    neighbour = result(f"{MM}_backward", measurements=[Measurement(1)])
    run = add_run(any_store, [*sweep([16, 4]), result(f"{MM}[64]", "crashed"), neighbour])
    page = get(location, "kernel", suite="unit", test=f"{MM}[4]")
    assert rows(page, "means") == ["ours on H100 8.00x 2 of 2 shapes 4.00x m=4 16.0x m=16"]
    assert "1 result gave no time, and no figure here includes them: ✕ 1 crashed" in words(page)
    assert [one["unit"] for one in charts(page)] == ["GB/s", "x"]
    pruning.prune(any_store, [run.id])
    assert rows(get(location, "kernel", suite="unit", test=MM), "figures") == rows(page, "figures")


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("test_mm_fp8_M_{m}_kind_fp8", {"M": "{m}", "kind": "fp8"}),
        ("test_mm_fp8_shape{m}", {"shape": "({m}, 1)"}),
        ("test_mm_fp8_{m}_cuda_bfloat16", {"M": "{m}", "dtype": "torch.bfloat16"}),
        ("test_mm_fp8_cuda_float{m}", {"device": "cuda:0", "dtype": "torch.float{m}"}),
    ],
)
def test_the_cases_that_torch_names_are_one_kernel(store, name, params):
    def case(m, outcome="passed", **more):
        values = {key: value.format(m=m) for key, value in params.items()}
        return result(f"t.py::T::{name.format(m=m)}", outcome, params=values, **more)

    times = [case(m, measurements=[Measurement(m)]) for m in (16, 32)]
    add_run(store, [*times, case(64, "crashed")])
    assert "over their shapes: t.py::T::test_mm_fp8 2" in words(get(store.location, "benchmarks"))
    for test in ("t.py::T::test_mm_fp8", times[0].test):
        page = get(store.location, "kernel", suite="unit", test=test)
        assert len(rows(page, "figures")) == 2
        assert "1 result gave no time" in words(page)


@pytest.mark.parametrize("shapes", [1, 2000])
def test_the_chart_has_every_shape_and_the_table_a_page_of_them(store, shapes):
    add_run(store, sweep(range(1, shapes + 1)))
    page = get(store.location, "kernel", suite="unit", test=MM, sort=5, down=1, show="time")
    assert charts(page)[1]["lines"][0]["values"] == list(range(1, shapes + 1))
    shown = [int(row.split()[0]) for row in rows(page, "figures")]
    assert shown == list(range(shapes, 0, -1))[:100]


def test_wrong_addresses_get_a_reason(store):
    add_run(store, sweep([1]))
    kernel = {"suite": "unit", "test": MM}
    for path, query, status, reason in [
        ("kernel", {}, 404, "needs a suite and a test"),
        ("kernel", kernel | {"test": "t"}, 404, "run 1 has no time for t in suite 'unit'"),
        ("kernel", kernel | {"against": "cublas"}, 404, "against is 'cublas'"),
        ("kernel", kernel | {"show": "watts"}, 404, "use one of tflops, gbps, time"),
        ("kernel", kernel | {"hardware": "L4"}, 200, "No shape matches"),
        ("kernel", kernel | {"sort": 99, "page": 99}, 200, "1 shape"),
        ("compare", {}, 200, "Give the numbers of two runs"),
        ("compare", {"a": 1}, 200, "Give the numbers of two runs"),
        ("compare", {"b": 1}, 200, "No earlier run is like run 1"),
        ("compare", {"a": 1, "b": 1}, 200, "A and B are both run 1"),
        ("compare", {"a": 1, "b": 9}, 404, "there is no run 9"),
        ("compare", {"a": "last", "b": 1}, 404, "a is 'last', not a number"),
        ("compare", {"show": "all"}, 404, "show is 'all'; use one of newly_failing"),
    ]:
        assert reason in words(get(store.location, path, status, **query))


def test_users_text_stays_text(store):
    scenes.hostile(store), scenes.hostile(store, NASTY + "2")
    timed = [Measurement(1, NASTY, flags=(NASTY,)), Measurement(2, "torch")]
    cases = [
        result(f"{NASTY}::t[{n}]", params={NASTY: NASTY * n}, measurements=timed) for n in (1, 2)
    ]
    add_run(store, cases), add_run(store, cases)
    for page in (
        get(store.location, "compare", a=1, b=2),
        get(store.location, "compare", a=3, b=4, q=NASTY),
        get(store.location, "kernel", run=3, suite="unit", test=f"{NASTY}::t"),
    ):
        assert "&lt;img" in page
        assert not re.search("<img|\0|\x1b", page)


@pytest.mark.parametrize(
    ("a", "b", "shift"),
    [
        ("passed", "failed!", Shift.NEWLY_FAILING),
        ("xfailed", "xpassed!", Shift.NEWLY_FAILING),
        ("not_run", "failed!", Shift.FAILING_UNTRIED),
        (None, "crashed!", Shift.FAILING_UNTRIED),
        ("failed!", "crashed!", Shift.FAILING_DIFFERENTLY),
        ("failed!", "failed!", Shift.STILL_FAILING),
        ("failed!", "passed", Shift.FIXED),
        ("failed!", "skipped", Shift.NO_LONGER_RUN),
        ("failed!", "xfailed", Shift.OTHER),
        ("failed!", "flaky", Shift.OTHER),
        ("failed!", None, Shift.ONLY_IN_A),
        (None, "passed", Shift.ONLY_IN_B),
    ],
)
def test_only_a_pass_fixes_a_failure(a, b, shift):
    endings = (text and Ending(Outcome(text.rstrip("!")), "!" in text) for text in (a, b))
    assert Transition(*endings).shift is shift


def test_the_database_finds_what_a_loop_would(any_store):
    rng = random.Random(1)
    runs = [
        {
            (one := result(f"t{n}", outcome, hardware, variant=variant, cause=cause)).key: one
            for n in range(40)
            for hardware in ("H100", "B200")
            for variant in ("default", "next")
            for outcome, cause in [(rng.choice(["passed", "failed", "skipped"]), rng.choice("xy"))]
            if rng.random() < 0.8
        }
        for _ in "ab"
    ]
    expected = {}
    for key in runs[0].keys() | runs[1].keys():
        a, b = (run.get(key) for run in runs)
        ends = [one and Ending(one.outcome, one.fails_run) for one in (a, b)]
        failing = a and b and a.fails_run and b.fails_run
        if failing or ends[0] != ends[1]:
            expected[key] = Transition(*ends, not failing or a.cause == b.cause)
    sides = Sides(*(add_run(any_store, list(run.values())).id for run in runs))
    extents = compare_queries.transitions(any_store, sides)
    assert {one.transition: one.results for one in extents} == Counter(expected.values())
    found = compare_queries.shifted(any_store, sides, extents, 1000)
    assert {one.key: one.transition for one in found} == expected
    assert len(compare_queries.shifted(any_store, sides, extents, 30)) == 30
    searched = compare_queries.transitions(any_store, replace(sides, q="T39"))
    assert sum(one.results for one in searched) == sum(key.test == "t39" for key in expected)


def test_a_change_of_time_is_called_only_beyond_its_noise(any_store, location):
    def night(**seconds):
        timed = [
            Measurement(s, name, flags=("throttled",) * (s == 3)) for name, s in seconds.items()
        ]
        return add_run(any_store, [result("t", measurements=timed)])

    for number in range(8):
        before = night(steady=1, better=1, jumpy=1 + number % 2 * 0.3, hot=1, slight=1)
    history.update(any_store, before.id)
    a = night(steady=1, better=1, jumpy=1, hot=1, slight=1, young=1, gone=1)
    b = night(steady=1.1, better=0.5, jumpy=1.3, hot=3, slight=1.028, young=2)
    page = get(location, "compare", b=b.id)
    assert f"Run {b.id} against run {a.id}" in page
    assert [(row.split()[1], re.split("[✓✕!·] ", row)[1]) for row in rows(page, "speed")] == [
        ("steady", "slower"),
        ("hot", "throttled"),
        ("young", "noise unknown"),
        ("jumpy", "within noise"),
        ("slight", "under the threshold"),
        ("better", "faster"),
    ]
    assert "Only A has a time for 1 benchmark." in page
    pairs, total = compare_queries.time_pairs(any_store, Sides(a.id, b.id), 1)
    assert ([pair.key.name for pair in pairs], total) == (["hot"], 6)


def test_it_says_when_runs_are_not_comparable(store):
    def run(hardware="H100", card="H100 SXM", outcome="passed", torch="2.11.0", **more):
        timed = result("t", hardware=hardware, measurements=[Measurement(1)], torch=torch)
        made = add_run(store, [timed, result("u", outcome, hardware, torch=torch)], **more)
        store.add_devices(made.id, [Device("box:0", hardware, "box", name=card)])
        return get(store.location, "compare", a=1, b=made.id)

    run()
    page = run(torch="2.12.0", branch="topic")
    assert "not fully comparable" not in page
    assert rows(page, "setups")[3:] == ["Branch main topic", "torch 2.11.0 2.12.0"]
    page = run(simulated=True)
    assert "B is simulated and the other is real" in page
    assert "SIMULATED" in page
    assert 'id="speed"' not in page
    assert "A ran with autotune full and B with first" in run(autotune=Autotune.FIRST)
    assert rows(run(card="H100 PCIe"), "speed")[0].endswith("other card")
    page = run("B200", "B200", "failed")
    assert "A ran on H100 and B on B200" in page
    assert len(rows(page, "newly_failing")) == len(rows(page, "speed")) == 1
    assert "B was stopped before its end" in run(interrupted=True)
    pruning.prune(store, [1])
    page = run()
    assert "Run 1 was pruned" in page
    assert "No outcome differs" not in page
    assert len(rows(page, "speed")) == 1
