"""The log that each run leaves."""

import logging
import os
import re

import pytest

from gpumatrix.engine import run_log
from gpumatrix.engine.run_log import RunLog
from gpumatrix.errors import UsageError

log = logging.getLogger("gpumatrix.test")


def test_the_log_tells_where_a_test_went_and_why(joined):
    joined.write({"test_a.py": "def test_good(): pass\ndef test_bad(): assert 0\n"})
    ran = joined.run("--hardware", "L4", "-v")
    text = (joined.root / ".gpumatrix/logs/1.log").read_text()
    first, retry = re.findall(r"worker (\d+) is given \d+ \((.*)\): .*test_a.py::test_bad", text)
    devices = [re.search(rf"worker {n} starts on (\S+)", text)[1] for n, _ in (first, retry)]
    assert devices == [attempt["device"] for attempt in ran.result("test_bad")["attempts"]]
    assert retry[1] == f"a retry, if possible not on {devices[0]}"
    assert "node mixed has joined" in text  # from before the run had its number
    assert "[mixed] a fork server for suite default on L4" in text
    assert "starts on" in ran.err and "is given" not in ran.err


def test_a_programs_own_log_gets_only_its_levels(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    caplog.handler.setLevel(logging.NOTSET)
    with RunLog() as file:
        log.debug("detail")
        file.write_for_run(tmp_path, 7)
        log.info("step")
    log.info("afterwards")
    assert caplog.messages == ["step", "afterwards"]
    lines = (tmp_path / "7.log").read_text().splitlines()
    assert [line.rpartition(" ")[2] for line in lines] == ["detail", "step"]


def test_a_tests_text_cannot_pass_for_a_line(tmp_path):
    with RunLog() as file:
        file.write_for_run(tmp_path, 1)
        log.info("failed: %s", "x\n2026 forged\x1b[2J\udc80")
    assert (tmp_path / "1.log").read_text().endswith("x\n    2026 forged\\x1b[2J\\udc80\n")


def test_only_the_latest_logs_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(run_log, "KEPT_LOGS", 1)
    for name in ("1.log", "mine.log"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    with RunLog() as file:
        file.write_for_run(tmp_path, 2)
    assert sorted(path.name for path in tmp_path.glob("*.log")) == ["2.log", "mine.log"]


def test_a_log_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with RunLog() as file:
        file.write_for_run(tmp_path / "file", 1)  # the run goes on without it
        with pytest.raises(UsageError, match=r"--log .*file/run\.log"):
            file.write_to_named(tmp_path / "file/run.log")
