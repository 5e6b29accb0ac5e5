"""Small pytest projects, and the real command line run on them."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.forking import Fork

PATIENCE = 240
#: Loading all installed plugins would double what each test process costs.
ONLY_XDIST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p xdist"}
GPUMATRIX = [sys.executable, "-P", "-m", "gpumatrix"]
_OUTER = ("PYTEST_", "GPUMATRIX_", "GITHUB_", "PYTHONDONTWRITEBYTECODE")


def clean_environment():
    """Without what belongs to the pytest and the CI that run these tests."""
    return {k: v for k, v in os.environ.items() if not k.startswith(_OUTER)}


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Ran:
    code: int
    out: str
    err: str
    report: dict | None

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"

    @property
    def results(self):
        assert self.report is not None, self
        return self.report["results"]

    def outcomes(self, hardware=None):
        """By the test's name without its file."""
        chosen = [r for r in self.results if hardware in (None, r["hardware"])]
        outcomes = {r["test"].split("::", 1)[-1]: r["outcome"] for r in chosen}
        assert len(outcomes) == len(chosen), "a test has two results"
        return outcomes

    def result(self, name, hardware=None):
        (found,) = (
            r
            for r in self.results
            if r["test"].split("::", 1)[-1] == name and hardware in (None, r["hardware"])
        )
        return found

    def incidents(self, kind):
        return [incident for incident in self.report["incidents"] if incident["kind"] == kind]


class Running:
    def __init__(self, command, root, env, report, forked=False):
        self._report = report
        self._logs = [report.with_suffix(suffix) for suffix in (".out", ".err")]
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            place = {"cwd": root, "env": env, "stdout": out, "stderr": err}
            if forked:
                self.process = Fork(command[len(GPUMATRIX) :], **place)
            else:
                self.process = subprocess.Popen(
                    command, **place, stdin=subprocess.DEVNULL, start_new_session=True
                )

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def wait(self):
        try:
            code = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        report = json.loads(self._report.read_text()) if self._report.exists() else None
        return Ran(code, *(log.read_text() for log in self._logs), report)


class Project:
    """Its tests may leave notes in ``$NOTES``, a folder outside the project."""

    def __init__(self, folder: Path):
        self.root, self.notes = folder / "project", folder / "notes"
        self.root.mkdir(parents=True)
        self.notes.mkdir()
        self.env = clean_environment()
        self.env |= {"GPUMATRIX_CACHE": str(folder / "cache"), "NOTES": str(self.notes)}
        #: Added to each `run`.
        self.options = []
        #: Whether commands may be spared their imports; see tests/forking.py.
        self.may_fork = False
        self._started = []

    def write(self, files):
        """``NOTES`` in a Python file is that folder, also on nodes with another environment."""
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = textwrap.dedent(text).replace("$NOTES", str(self.notes))
            if name.endswith(".py") and "NOTES" in text:
                text = f"import pathlib; NOTES = pathlib.Path({str(self.notes)!r})\n{text}"
            path.write_text(text)
        return self

    def lines(self, note):
        path = self.notes / note
        return path.read_text().splitlines() if path.exists() else []

    def join(self, cluster):
        self.env |= cluster.environment
        self.options = ["--address", cluster.address]
        self.may_fork = True
        return self

    def start(self, *arguments, command="run", prefix=()):
        report = self.notes.parent / f"report-{len(self._started)}.json"
        options = (
            [*self.options, "--json", str(report)] if command in ("run", "gate", "pool") else []
        )
        line = list(map(str, [*prefix, *GPUMATRIX, command, *options, *arguments]))
        forked = self.may_fork and not prefix and "PYTHONPATH" not in self.env
        self._started.append(Running(line, self.root, self.env, report, forked))
        return self._started[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def close(self):
        for running in self._started:
            running.process.kill()
            running.process.wait()
