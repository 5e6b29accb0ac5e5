"""The private Ray keeps to this machine and leaves nothing behind."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpumatrix.pool import ray_release
from tests.projects import wait_until

NO_NETWORK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_no_address_but_loopback_is_bound_or_called(project):
    if not shutil.which("strace") or subprocess.run([*NO_NETWORK, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs strace, ip and network namespaces"
        )
    trace = project.notes / "trace"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", trace]
    project.write({"test_a.py": "def test_a(): pass"})
    assert project.run("--simulate", "L4=1,B200=1", prefix=[*NO_NETWORK, *strace]).code == 0
    text = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', text))
    assert addresses
    assert addresses <= LOOPBACK
    assert "htons(53)" not in text


@pytest.mark.skipif(not ray_release.installed().has_tokens, reason="this Ray has no tokens")
def test_it_needs_its_token_and_leaves_no_file(project):
    test = """
    import time
    def test_a():
        (NOTES / "running").touch()
        while not (NOTES / "go").exists():
            time.sleep(0.05)
    """
    project.env["HOME"] = str(home := project.notes / "home")
    home.mkdir()
    running = project.write({"test_a.py": test}).start()
    wait_until((project.notes / "running").exists)
    processes = psutil.Process(running.process.pid).children(recursive=True)
    (server,) = (process for process in processes if process.name() == "gcs_server")
    (port,) = (c.laddr.port for c in server.net_connections() if c.status == "LISTEN")
    folder, token = Path(server.cwd()), server.environ()["RAY_AUTH_TOKEN"]
    mode = folder.stat().st_mode & 0o777
    stranger = subprocess.run(
        [sys.executable, "-m", "gpumatrix", "pool", "--address", f"127.0.0.1:{port}"],
        env={**project.env, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64},
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    (project.notes / "go").touch()
    ran = running.wait()
    assert (ran.code, stranger.returncode) == (0, 3)
    assert "token" in stranger.stderr.partition("hint:")[0].lower()
    assert token not in f"{ran} {ran.report}"
    assert mode == 0o700
    assert not folder.exists()
    assert not list(home.iterdir())
    assert not list((project.notes.parent / "cache/tmp").glob("*/"))
