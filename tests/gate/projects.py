"""A project that is a git repository, and the real gate and bisect run on it."""

import json

import pytest

from tests.gate.repositories import Repo

# Kernels are stood in for by a clock that the test's own code advances, so that a loaded machine
# changes no time. Each process has noise of its own.
CLOCK = """
    import random, time

    now, pace = 0.0, random.SystemRandom().uniform(0.998, 1.002)

    def work(milliseconds):
        global now
        now += milliseconds * pace / 1000

    def read():
        return now
"""
USE_THE_CLOCK = """
    import types, clock
    from gpumatrix.plugin import benchmark

    benchmark.time = types.SimpleNamespace(perf_counter=clock.read)
"""


class GitProject(Repo):
    def __init__(self, project):
        super().__init__(project.root)
        self.project = project
        self.write({".gitignore": "__pycache__\n.pytest_cache\n*.so\n"})

    def write(self, files):
        self.project.write({name: text for name, text in files.items() if text is not None})
        super().write({name: None for name, text in files.items() if text is None})

    def gate(self, *arguments, hardware="cpu"):
        """Without reruns unless they are asked for: steady results count at face value."""
        options = ["--base=main", f"--hardware={hardware}", "--rerun-budget=0"]
        return self.project.run(*options, *arguments, command="gate")

    def branch(self, base, change):
        self.commit(base, "base")
        self.git("checkout", "-q", "-b", "topic")
        self.commit(change)

    def bisect(self, *arguments):
        report = self.project.notes / "bisect.json"
        options = [*self.project.options, "--hardware=cpu", "--json", report]
        ran = self.project.run(*options, *arguments, command="bisect")
        ran.report = json.loads(report.read_text()) if report.exists() else None
        return ran


def findings(ran, hardware=None):
    """By the test's name without its file."""
    assert ran.report is not None, ran
    chosen = [each for each in ran.report["findings"] if hardware in (None, each["hardware"])]
    return {each["test"].split("::", 1)[-1]: each["kind"] for each in chosen}


@pytest.fixture
def repo(joined):
    return GitProject(joined)
