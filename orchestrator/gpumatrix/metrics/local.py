"""The files of ``dashboards/``, and a Prometheus on this machine that uses them."""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

import gpumatrix
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.node.process.reaper import die_with_parent

DASHBOARDS = Path(gpumatrix.__file__).with_name("dashboards")
#: With a token, Prometheus asks for this user, whose password is the token.
USER = "gpumatrix"
_START_SECONDS = 120
_BCRYPT_BYTES = 72  # it reads no more of a password


def copy_dashboards(target: Path) -> None:
    sources = [file for folder in DASHBOARDS.iterdir() for file in folder.rglob("*.*")]
    copies = {target / source.relative_to(DASHBOARDS): source.read_bytes() for source in sources}
    try:
        for copy, content in copies.items():
            if copy.exists() and copy.read_bytes() != content:
                raise UsageError(
                    f"{copy} exists and differs; nothing was copied", "name a new folder"
                )
        for copy, content in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    except OSError as error:
        raise UsageError(f"--dashboards {target}: {error.strerror}") from None


def find_prometheus() -> str:
    if found := shutil.which("prometheus"):
        return found
    raise UsageError(
        "--prometheus: no `prometheus` on PATH",
        "`apt install prometheus`, `brew install prometheus`, or https://prometheus.io/download/",
    )


def default_data_folder(store: str) -> Path:
    """One for each store, since two Prometheus servers cannot share a folder."""
    if "://" not in store:
        return Path(store).expanduser() / "prometheus"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "gpumatrix" / f"prometheus-{hashlib.sha256(store.encode()).hexdigest()[:12]}"


def configuration(target: str, token: str | None, interval: float) -> str:
    """The shipped configuration, pointed at one exporter, and quick to show its first figures."""
    config = yaml.safe_load((DASHBOARDS / "prometheus" / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(
        ["scrape_interval", "evaluation_interval"], f"{interval * 1000:.0f}ms"
    )
    config["rule_files"] = ["rules.yml"]
    job = config["scrape_configs"][0]
    job["static_configs"] = [{"targets": [target]}]
    if token:
        job["authorization"] = {"credentials": token}
    return yaml.safe_dump(config)


def web_configuration(token: str | None) -> str:
    """What Prometheus has scraped is as private as ``/metrics``."""
    if not token:
        return "{}"
    import bcrypt

    hashed = bcrypt.hashpw(os.fsencode(token)[:_BCRYPT_BYTES], bcrypt.gensalt(10))
    return yaml.safe_dump({"basic_auth_users": {USER: hashed.decode()}})


@contextmanager
def prometheus(
    target: str, token: str | None, port: int, data: Path, interval: float
) -> Iterator[None]:
    """Run Prometheus on loopback. Call it from the main thread, which it cannot outlive."""
    with tempfile.TemporaryDirectory(prefix="gpumatrix-prometheus-") as name:
        folder = Path(name)
        (folder / "prometheus.yml").write_text(configuration(target, token, interval))
        (folder / "web.yml").write_text(web_configuration(token))
        shutil.copy(DASHBOARDS / "prometheus" / "rules.yml", folder)
        command = [
            find_prometheus(),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--web.config.file={folder / 'web.yml'}",
            f"--web.listen-address=127.0.0.1:{port}",
            f"--storage.tsdb.path={data}",
            "--storage.tsdb.retention.time=400d",
        ]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=_end_with_parent)
        try:
            _wait_until_ready(process, folder / "log")
            yield
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def _end_with_parent() -> None:
    if sys.platform == "linux":
        die_with_parent(signal.SIGTERM)


def _wait_until_ready(process: subprocess.Popen[bytes], log: Path) -> None:
    # Its log, not its port: another Prometheus may be answering there.
    deadline = time.monotonic() + _START_SECONDS
    while "Server is ready" not in log.read_text(errors="replace"):
        if process.poll() is not None or time.monotonic() > deadline:
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            hint = "--prometheus-port and --prometheus-data choose another port and folder"
            raise GpumatrixError(f"Prometheus did not start: {last}", hint)
        time.sleep(0.05)
