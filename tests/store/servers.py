"""Real servers for tests: on loopback, in folders of their own, ended by process id."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def program(name, *more_places):
    """The program's path. Without it a test is skipped, but under CI it fails."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, more_places)])
    if found := shutil.which(name, path=path):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(probe, seconds=90):
    """The first true value of ``probe()``; a server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := probe():
                return value
        except OSError as error:
            value = error
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.1)


@contextmanager
def running(command, stop=signal.SIGTERM, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def postgres(password):
    """A new PostgreSQL; gives its URL without a database."""
    places = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    binaries = Path(program("initdb", *places)).resolve().parent
    psycopg = pytest.importorskip("psycopg")
    # PostgreSQL refuses to run as root, and nobody else may enter pytest's folders.
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        create = "-D data -U tester -A password --pwfile password -E UTF8 --no-locale --no-sync"
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run([binaries / "initdb", *create.split()], check=True, **options)
        port = free_port()
        command = [binaries / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-k", ""]
        url = f"postgresql://tester:{password}@127.0.0.1:{port}"

        def answers():
            try:
                psycopg.connect(f"{url}/postgres").close()
            except psycopg.OperationalError:
                return False
            return True

        with running([*command, "-p", port], signal.SIGINT, stderr=subprocess.DEVNULL, **options):
            eventually(answers)
            yield url
