import subprocess
import sys
from pathlib import Path

import pytest

from tests.compiling.samples import FILES

pytest.importorskip("triton")


def run_together(project, *arguments):
    project.write(FILES)
    env = {k: v for k, v in project.env.items() if not k.startswith("TRITON_")}
    env |= {"PWD": str(project.root), "TRITON_CACHE_DIR": str(project.notes / "triton")}
    env["PYTHONPATH"] = f"{project.root}:{env.get('PYTHONPATH', '')}"
    command = [sys.executable, Path(__file__).with_name("once.py"), project.notes, *arguments]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_processes_make_each_thing_once_and_a_failure_frees_the_others(project):
    assert not run_together(project, "3").strip()
    assert project.lines("compiled") == ["shift 4"]
    assert sorted(project.lines("built")) == ["broken"] * 3 + ["launcher"]
    assert project.lines("launchers") == ["early"] + ["late"] * 3


def test_a_triton_whose_hooks_differ_is_named_and_left_alone(project):
    said = run_together(project, "1", "differs")
    assert said.splitlines() == ["compiling each kernel only once", "compiling kernels ahead"]
    assert project.lines("compiled") == ["shift 4"]
    assert not list(project.notes.glob("triton/*/__seal__*"))
