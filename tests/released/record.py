"""Makes the files in 0.1.0/ by running the release on a small project. It takes some minutes.

python -m tests.released.record PYTHON_WITH_THE_RELEASE
"""

import gzip
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.gate.projects import CLOCK
from tests.projects import wait_until
from tests.released.stores import FOLDER, dialect, restore
from tests.store.servers import postgres, program

FILES = {
    ".gitignore": "__pycache__\n.pytest_cache\n",
    "clock.py": CLOCK,
    "conftest.py": """
        import types, clock
        from gpumatrix.runner import benchmark

        benchmark.time = types.SimpleNamespace(perf_counter=clock.read)
    """,
    "hardware_matrix.yaml": """
        version: 1
        suites:
          unit: {paths: [test_unit.py]}
          speed: {paths: [test_speed.py], kind: benchmark}
        profiles:
          nightly: {suites: [unit, speed]}
          quick: {suites: [unit]}
        rules:
          - {id: known, tests: "*::test_known", expect: fail, reason: Not ported.}
          - {id: stale, tests: "*::test_name[plain]", expect: fail, strict: false, reason: Old.}
    """,
    "test_speed.py": """
        import pytest, clock, state

        @pytest.mark.parametrize("name", ["accepted", "open", "steady"])
        def test_speed(gpu_benchmark, name):
            gpu_benchmark(lambda: clock.work(state.COSTS.get(name, 5)), flops=1e9, bytes=1e6)
    """,
    "test_unit.py": """
        import os, pathlib, time, pytest, state

        def test_product():
            assert not state.BROKEN, "größer als 1e-3"

        def test_known():
            assert False

        def test_flaky(record_property):
            record_property("seed", 7)
            mark = pathlib.Path(os.environ["NOTES"], "flaked")
            assert mark.exists() or mark.touch()

        @pytest.mark.parametrize("text", ["plain", "it's 100% <b>"])
        def test_name(text):
            pass

        def test_skipped():
            pytest.skip("needs gfx950")

        def test_crash():
            if state.BROKEN == "badly":
                os._exit(7)

        def test_waits():
            if state.BROKEN == "waiting":
                pathlib.Path(os.environ["NOTES"], "waiting").touch()
                time.sleep(300)
    """,
}
SLOW = {"accepted": 6, "open": 7}


def play(python, folder, store):
    """Fill a store. Gives the JSON documents that are not made from one."""
    root, notes = folder / "project", folder / "notes"
    root.mkdir(parents=True)
    notes.mkdir()
    env = os.environ | {"NOTES": str(notes), "GPUMATRIX_CACHE": str(folder / "cache")}
    env |= {"GPUMATRIX_STORE": store}

    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *who, *words], cwd=root, check=True, capture_output=True)

    def commit(broken=False, costs=SLOW):
        (root / "state.py").write_text(f"BROKEN, COSTS = {broken!r}, {costs}\n")
        git("add", ".")
        git("commit", "--allow-empty", "-m", "change")

    def start(*words):
        return subprocess.Popen([python, "-P", "-m", "gpumatrix", *words], cwd=root, env=env)

    def run(code, *words):
        assert start(*words).wait() == code, words

    for name, text in FILES.items():
        (root / name).write_text(textwrap.dedent(text))
    git("init", "-b", "main")
    for night in range(9):
        commit(costs=SLOW if night >= 4 else {})
        run(0, "run", "--profile=nightly")
    git("checkout", "-b", "topic")
    commit("badly", SLOW | {"steady": 6})
    run(1, "run", "--profile=quick")
    run(1, "gate", "--base=main", "--hardware=cpu")
    run(0, "bisect", "test_unit.py::test_product", "--good=main", "--json", notes / "bisect.json")
    commit("waiting")
    stopped = start("run", "--profile=quick", "--workers-per-device=1")
    wait_until((notes / "waiting").exists)
    stopped.send_signal(signal.SIGINT)
    stopped.wait()
    git("checkout", "main")
    run(3, "run", "--profile=quick", "--simulate=L4=1,B200=1", "--hardware=L4,B200,H100")
    commit(broken=True)
    (notes / "flaked").unlink()
    run(1, "run", "--profile=nightly")
    run(0, "history", "--accept=*[accepted]", "--reason=rounds correctly now")
    run(0, "prune", "--keep=8")
    run(0, "pool", "--json", notes / "pool.json")
    return {name: json.loads((notes / f"{name}.json").read_text()) for name in ("bisect", "pool")}


def dump(location):
    if dialect(location) == "sqlite":
        with closing(sqlite3.connect(Path(location, "history.db"))) as connection:
            return "\n".join(connection.iterdump())
    pg_dump = program("pg_dump", *Path("/usr/lib/postgresql").glob("*/bin"))
    script = subprocess.check_output([pg_dump, "--inserts", "--no-owner", location], text=True)
    script = re.sub(r"(?m)^(SET |SELECT pg_catalog.set_config|--|\\\w*restrict ).*\n", "", script)
    return script.replace("public.", "")  # so that it can go into any schema


def main(python):
    import psycopg

    def ask(*words):
        script = Path(__file__).with_name("observe.py")
        return json.loads(subprocess.check_output([python, "-P", script, *words]))

    def keep(name, content):
        text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
        places = {scratch: "/ci", sys.prefix: "/venv", str(Path(python).parents[2]): "/gpumatrix"}
        for private, public in (places | {socket.gethostname(): "node"}).items():
            text = re.sub(rf"(?<!\w){re.escape(private)}(?!\w)", public, text)
        packed = gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text.encode()
        (FOLDER / name).write_bytes(packed)

    with tempfile.TemporaryDirectory() as scratch, postgres("secret") as server:
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute("CREATE DATABASE written")
            connection.execute("CREATE DATABASE restored")

        def record(place):
            written = f"{place}/written"
            documents = play(python, Path(scratch, dialect(place)), written)
            keep("documents.json", documents)
            keep(f"{dialect(place)}.sql.gz", dump(written))
            restored = restore(f"{place}/restored")
            keep(f"{dialect(place)}.json.gz", ask("reports", restored) | ask("served", restored))

        with ThreadPoolExecutor() as threads:
            list(threads.map(record, [scratch, server]))
        keep("interface.json.gz", ask("interface"))


if __name__ == "__main__":
    main(sys.argv[1])
