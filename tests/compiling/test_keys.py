"""Which trees share a kernel, and whether compiling ahead arrives at the test's own key."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.compiling.samples import FILES
from tests.projects import clean_environment

pytest.importorskip("triton")

KERNELS, HELPERS, SETTINGS = (f"library/{name}.py" for name in ("kernels", "helpers", "settings"))
SAME = {
    "copied": (KERNELS, "", ""),
    "moved": (KERNELS, "import triton\n", "# A comment.\n\nimport triton\n"),
    "callee moved": (HELPERS, "import triton\n", "\n\n\n\nimport triton\n"),
    "neighbour": (KERNELS, "tl.store(x, 1.0)", "tl.store(x, 2.0)"),
    "branch not taken": (HELPERS, "2.5", "3.5"),
}
CHANGED = {
    "body": (KERNELS, "+ STEP", "- STEP"),
    "callee": (HELPERS, "x * 2.0", "x * 4.0"),
    "new callee": (KERNELS, "scaled(tl", "halved(tl"),
    "global": (KERNELS, "constexpr(1)", "constexpr(2)"),
    "type of a global": (KERNELS, "constexpr(1)", "constexpr(1.0)"),
    "constant of a module": (SETTINGS, "constexpr(3)", "constexpr(4)"),
}
# The source alone does not tell these, so their tests compile them.
UNFORESEEN = {
    "other branch": ("library/__init__.py", "False", "True"),
    "computed": (SETTINGS, "constexpr(3)", "constexpr(len('seven'))"),
    "object": (SETTINGS, "constexpr(3)", "constexpr(range(3))"),
    "object copied": (SETTINGS, "constexpr(3)", "constexpr(range(3))"),
}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    trees = {"base": (KERNELS, "", ""), **SAME, **CHANGED, **UNFORESEEN}
    for tree, (edited, old, new) in trees.items():
        for name, text in FILES.items():
            path, plain = folder / tree / name, textwrap.dedent(text)
            path.parent.mkdir(parents=True, exist_ok=True)
            assert name != edited or old in plain
            path.write_text(plain.replace(old, new, 1) if name == edited else plain)
    program = Path(__file__).with_name("keys.py")
    command = [sys.executable, program, *(folder / tree for tree in trees)]
    env = {k: v for k, v in clean_environment().items() if not k.startswith("TRITON_")}
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("tree", SAME)
def test_a_kernel_that_did_not_change_is_shared(entries, tree):
    assert entries[tree]["test"] == entries[tree]["ahead"] == entries["base"]["test"]


def test_each_change_gives_another_kernel(entries):
    trees = ["base", *CHANGED, *UNFORESEEN]
    assert len({entries[tree]["test"] for tree in trees}) == len(trees)


@pytest.mark.parametrize("tree", CHANGED)
def test_a_changed_kernel_is_compiled_ahead_from_the_old_record(entries, tree):
    assert entries[tree]["ahead"] == entries[tree]["test"]


@pytest.mark.parametrize("tree", UNFORESEEN)
def test_a_wrong_guess_is_not_used(entries, tree):
    assert entries[tree]["ahead"] != entries[tree]["test"]


@pytest.mark.parametrize("mode", ["exact", "debug"])
def test_where_lines_matter_each_place_has_its_own_kernel(entries, mode):
    assert len({entries[tree][mode] for tree in ("base", "copied", "moved")}) == 3


def test_a_record_can_name_no_outside_file_and_no_code_to_run(entries):
    assert all(entry.startswith("refused") for entry in entries["unfit"].values()), entries["unfit"]


def test_a_record_serves_another_target(entries):
    assert entries["other target"].endswith("/shift.json")
    assert entries["other target"] != entries["base"]["test"]
