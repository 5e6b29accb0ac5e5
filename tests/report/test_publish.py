import json
import os
import random
import shlex
import subprocess
import time
import tracemalloc
from functools import partial
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import Run, Verdict
from gpumatrix.report import markdown
from gpumatrix.summary import wording
from tests.report.helpers import cli
from tests.report.scenes import MISALIGNED, eventful, hostile
from tests.store.samples import NASTY, add_run, result

KINDS = ("json", "junit", "markdown")


@pytest.fixture
def reports(tmp_path, capsys):
    def make(store, run):
        publish(store, run.id, Outputs(**{kind: tmp_path / "out" / kind for kind in KINDS}))
        texts = {kind: (tmp_path / "out" / kind).read_text() for kind in KINDS}
        return texts | {"terminal": capsys.readouterr().out}

    return make


def strict_json(text):
    found = json.loads(text, parse_constant=pytest.fail)
    json.dumps(found, ensure_ascii=False).encode()
    return found


def checked_junit(text):
    """The parsed report, once its totals are seen to agree with its cases."""
    root = ElementTree.fromstring(text)
    for node in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            assert int(node.get(total)) == len(node.findall(f".//{tag}"))
    return root


def test_the_terminal_tells_all_that_happened_and_ends_with_the_verdict(any_store, reports):
    text = reports(any_store, eventful(any_store))["terminal"]
    for expected in (
        f"412 tests, B200 only, one error\n    > {MISALIGNED}\n",
        "$ gpumatrix run --suite unit 't/test_mm.py::test_mm[000 x]' "
        "--hardware B200 -- -m 'not slow'",
        "1 test, all hardware (H100 and B200), crashed",
        "old-bug: 1 test passed on H100",
        "On H100, fails after t/test_state.py::test_seed\n    > KeyError: 'seed'",
        "t/test_state.py::test_seed t/test_state.py::test_victim --in-order --retries 0",
        "Bad card: box-H100:1\n    > 2 ECC errors",
        "1 test on H100\n    > no node has 2 H100",
        "ours  H100      100 us    1,300   500       66%",
        "  unit     nothing ran  1 crashed   412 failed\n",
        "compile on H100: compile-only for sm_100 (1 test)",
        "start-up 8.0 s (8%), tests 80.0 s (80%)",
    ):  # fmt: skip
        assert expected in text
    assert text.splitlines()[-1].startswith("FAIL: 412 failed, 2 crashed")
    assert "\x1b" not in text
    assert "SIMULATED" not in text


def test_a_rule_that_is_stale_in_part_is_told_once_with_its_parameters(store, reports):
    results = [
        result(f"t.py::t[{n}]", "xpassed" if n < 2 else "xfailed", rule="r", params={"n": str(n)})
        for n in range(5)
    ]
    text = reports(store, add_run(store, results))["terminal"]
    assert text.count("Stale rules") == 1
    assert "it is still needed for 3 results\n    > passes on H100: " in text


def test_json_keeps_the_contract(store, reports):
    found = strict_json(reports(store, eventful(store))["json"])
    assert (found["format"], found["verdict"], found["simulated"]) == (1, "fail", False)
    assert found["findings"] == []
    assert len(found["results"]) == 834
    by_name = {(r["test"].partition("::")[2], r["hardware"]): r for r in found["results"]}
    expected = {"outcome": "xfailed", "rule": "carveout", "duration": 0.5, "device": "box-B200:0"}
    assert by_name["test_sm", "B200"].items() >= expected.items()
    assert by_name["test_sm", "B200"]["versions"] == {"torch": "2.11.0", "driver": "580.1"}
    assert by_name["test_speed[4096]", "H100"]["measurements"][0]["tflops"] == pytest.approx(1300)
    attempts = by_name["test_victim", "H100"]["attempts"]
    assert [a["outcome"] for a in attempts] == ["failed", "passed"]
    assert [i["kind"] for i in found["incidents"]] == ["missing_hardware", "bad_card"]


def test_junit_keeps_hardware_apart(any_store, reports):
    root = checked_junit(reports(any_store, eventful(any_store))["junit"])
    cases = {(c.get("classname"), c.get("name")): c for c in root.iter("testcase")}
    assert len(cases) == 835
    assert len(cases["H100.t.test_mm", "test_mm[000 x]"]) == 0
    assert cases["B200.t.test_mm", "test_mm[000 x]"].find("failure").get("message") == MISALIGNED
    assert cases["H100.t.test_mm", "test_old"].find("failure").get("type") == "xpassed"
    assert cases["H100.t.test_io", "test_io"].find("error").get("type") == "crashed"
    assert cases["gpumatrix", "missing_hardware L4"].find("error") is not None


def test_every_report_of_a_simulated_run_says_so(store, reports):
    texts = reports(store, add_run(store, [result()], simulated=True))
    assert json.loads(texts.pop("json"))["simulated"] is True
    assert all("SIMULATED" in text for text in texts.values())
    assert texts["terminal"].splitlines()[-1].startswith("PASS (SIMULATED)")


def test_the_run_of_a_killed_driver_is_incomplete_everywhere(store, reports):
    run = add_run(store, [result()], verdict=None, finished=None)
    store.set_planned(run.id, "unit", "H100", 10)
    texts = reports(store, run)
    assert "INCOMPLETE: 1 passed, 9 unfinished; its driver died" in texts["terminal"]
    assert json.loads(texts["json"])["verdict"] == "incomplete"
    assert checked_junit(texts["junit"]).get("errors") == "1"
    assert texts["markdown"].startswith("## gpumatrix: INCOMPLETE")


def test_a_run_that_has_only_begun_has_reports(store, reports):
    texts = reports(store, store.begin_run(Run(started=time.time())))
    assert "INCOMPLETE: no results; still running" in texts["terminal"]
    assert json.loads(texts["json"])["results"] == []
    checked_junit(texts["junit"])


def soup(seed):
    pieces = [
        *NASTY.split(),
        *"\n\r\t\\'\"&|#",
        "\n\n",
        "~~~",
        "</details>",
        "[a](b)",
        "\n::error::",
    ]
    pieces += ["**a**", "![a](b)", "https://example.org", "\x85", "\ufffe", "é日本"]
    return "x" + "".join(random.Random(seed).choices(pieces, k=12))


@pytest.mark.parametrize("text", [NASTY, *map(soup, range(12))], ids=range(13))
@pytest.mark.slow
def test_any_text_stays_text(store, reports, text):
    texts = reports(store, hostile(store, text))
    assert len(strict_json(texts["json"])["results"]) == 5
    assert checked_junit(texts["junit"]).get("tests") == "6"
    lines = texts["terminal"].split("\n")
    assert all(line.isprintable() and not line.strip().startswith("::") for line in lines)
    tokens = MarkdownIt("commonmark").enable("table").parse(texts["markdown"])
    inline = [child for token in tokens for child in token.children or ()]
    assert not {"link_open", "image", "em_open"} & {token.type for token in inline}
    html = {t.content.strip() for t in [*tokens, *inline] if t.type.startswith("html")}
    assert {piece for piece in html if "<summary>" not in piece} == {"<br>", "</details>"}


@pytest.mark.parametrize(
    "test", ["a.py::t[it's $HOME; `x`]", "a\n\x1b\\n'.py", "\udcff.py", "é.py"]
)
def test_a_shell_reads_the_command_back_exactly(test):
    command = wording.reproduce(Run(), result(test))
    script = f"gpumatrix() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.check_output(["bash", "-c", script]).split(b"\0")
    assert list(map(os.fsdecode, words)) == ["run", test, "--hardware", "H100", ""]


def test_a_test_that_looks_like_a_flag_is_not_taken_for_one():
    assert shlex.split(wording.reproduce(Run(), result("-x.py::t")))[2] == "./-x.py::t"


def test_the_command_starts_from_the_projects_root_and_not_from_pytests():
    run = Run(request={"rootdirs": {"unit": "libs/a"}})
    polluted = result("t.py::t[../x]", polluter="u.py::u")
    assert shlex.split(wording.reproduce(run, polluted))[2:4] == [
        "libs/a/u.py::u",
        "libs/a/t.py::t[../x]",
    ]


@pytest.mark.parametrize(
    ("test", "argument"),
    [
        ("a.py::t #2", "a.py::t"),
        ("a.py::t[x-${TOKEN}]", "a.py::t"),
        ("ops/a.py", "ops/a.py"),
        ("ops/conftest.py", "ops"),
    ],
)
def test_the_command_names_only_what_pytest_can_find(test, argument):
    run = Run(request={"paths": ["ops"], "switches": {"TRITON_INTERPRET": "1"}})
    assert wording.reproduce(run, result(test)) == (
        f"env TRITON_INTERPRET=1 gpumatrix run {argument} --hardware H100"
    )


def test_summaries_stay_small(store, reports):
    long = ("é" * 400 + "\n") * 50
    results = [result(f"t{i}", "failed", message=f"{i} {long}", log=long) for i in range(40)]
    texts = reports(store, add_run(store, results))
    assert len(texts["markdown"].encode()) <= markdown.MOST_BYTES
    assert texts["markdown"].count("<details>") == texts["markdown"].count("</details>")
    assert "left out for length" in texts["markdown"]
    assert "and 30 more" in texts["terminal"]


@pytest.mark.slow
def test_files_are_streamed(store, tmp_path):
    run = add_run(store, [result(f"t{i}", "failed", log="x" * 8000) for i in range(4000)])
    tracemalloc.start()
    publish(store, run.id, Outputs(junit=tmp_path / "x"), console=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "x").stat().st_size / 2


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"json": "."}, "is a folder"),
        ({"junit": "file/deeper/x.xml"}, "file is not a folder"),
        ({"json": "x", "markdown": "./x"}, "--json and --markdown both name"),
        ({"json": "x" * 5000}, "too long"),
    ],
)
def test_impossible_outputs_are_refused_before_a_run(tmp_path, outputs, cause):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=cause):
        Outputs(**{kind: tmp_path / name for kind, name in outputs.items()}).check()
    assert os.listdir(tmp_path) == ["file"]


def test_one_failed_file_costs_no_other_report(store, tmp_path, capsys):
    (tmp_path / "file").touch()
    outputs = Outputs(json=tmp_path / "file" / "x", junit=tmp_path / "j.xml")
    with pytest.raises(GpumatrixError, match=r"cannot write .*\nhint: .*gpumatrix report 1"):
        publish(store, add_run(store, [result()]).id, outputs)
    checked_junit((tmp_path / "j.xml").read_text())
    assert "PASS" in capsys.readouterr().out


def test_the_command_shows_the_latest_run_or_a_chosen_one(store):
    report = partial(cli, "report", "--store", store.location)
    assert report() == (2, f"store {store.location}: no run yet\n")
    add_run(store, [result()], profile="nightly", verdict=Verdict.INCOMPLETE)
    add_run(store, [result(outcome="failed")])
    assert report()[1].startswith("Run 2, ")
    assert report("1")[1] == report("--profile", "nightly")[1] != report()[1]
    assert report("1", "--exit-code", "-q") == (3, "")
    assert [line.split()[0] for line in report("--list")[1].splitlines()] == ["run", "2", "1"]
    assert report("9")[0] == 2
