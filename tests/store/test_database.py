"""Crowds, full disks, locks, damage and passwords."""

import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from sqlalchemy import update

from gpumatrix.errors import GpumatrixError, StoreError, UsageError
from gpumatrix.model import Outcome, Run
from gpumatrix.store import Store, tables
from tests.store.fixtures import PASSWORD
from tests.store.samples import add_run, result
from tests.store.servers import free_port

PRELUDE = """
import random, sys
from gpumatrix.errors import StoreError
from gpumatrix.model import Run
from gpumatrix.store import Store
from tests.store.samples import result
"""


def python(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)


def assert_sound(store, run_id):
    """Sums agree with rows, and no batch of 50 is there in part."""
    stored = list(store.results(run_id))
    assert len(stored) == store.counts(run_id)["unit", "H100"].total()
    assert len(stored) % 50 == 0
    assert all(len(r.attempts) == 1 for r in stored)
    with store.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
    return len(stored)


def test_several_processes_create_and_fill_one_store_at_once(location):
    code = """
print(flush=True); input()
with Store.open(sys.argv[1]) as store:
    run = store.begin_run(Run())
    names = random.sample(range(300), 300)
    for i in range(0, 300, 30):
        store.record(run.id, [result(f"t{n}") for n in names[i : i + 30]])
"""
    writers = [python(code, location) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0] * 4
    with Store.open(location) as store:
        counts = [store.counts(run.id) for run in store.runs()]
    assert counts == [{("unit", "H100"): {Outcome.PASSED: 300}}] * 4


FILL = """
store = Store.open(sys.argv[1])
run = store.begin_run(Run())
for batch in range(10**6):
    try:
        store.record(run.id, [result(f"t{batch}-{i}", log="x" * 2000) for i in range(50)])
    except StoreError as error:
        print(batch * 50, error)
        break
    if batch == 3:
        print(flush=True)
"""


def test_a_full_disk_is_a_clear_error_and_loses_nothing_stored(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))"
    output, _ = python(limit + FILL, str(tmp_path)).communicate()
    stored, _, message = output.strip().partition(" ")
    assert message.startswith(f"store {tmp_path}: ")
    assert "full" in message
    with Store.open(str(tmp_path)) as store:
        assert assert_sound(store, 1) == int(stored) > 0


def test_a_killed_writer_leaves_a_sound_store(tmp_path):
    writer = python(FILL, str(tmp_path))
    writer.stdout.readline()
    writer.send_signal(signal.SIGKILL)
    writer.communicate()
    with Store.open(str(tmp_path)) as store:
        assert assert_sound(store, 1) >= 200


def test_a_locked_store_is_a_clear_error_and_can_still_be_read(location):
    with Store.open(location) as holder, Store.open(location, lock_timeout=0.1) as store:
        run = add_run(store, [result("a")])
        with holder.writing() as connection:
            connection.execute(update(tables.runs).values(changes=5))
            with pytest.raises(StoreError, match=r"lock.*\nhint: another"):
                store.record(run.id, [result("b")])
            assert [r.test for r in store.results(run.id)] == ["a"]
        store.record(run.id, [result("b")])
        assert [r.test for r in store.results(run.id)] == ["a", "b"]


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 5000, lambda data: data[:9000]])
def test_a_damaged_file_is_a_clear_error_and_is_left_alone(tmp_path, damage):
    with Store.open(str(tmp_path)) as store:
        add_run(store, [result()])
    file = tmp_path / "history.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    with pytest.raises(StoreError, match="hint: restore it"), Store.open(str(tmp_path)) as store:
        store.begin_run(Run())
    assert file.read_bytes() == damaged


def test_a_batch_that_fails_half_way_leaves_nothing(any_store):
    run = add_run(any_store, [result("a")])
    with any_store.writing() as connection:
        tables.attempts.drop(connection)
    with pytest.raises(StoreError, match="attempts"):
        any_store.record(run.id, [result("b")])
    assert [r.test for r in any_store.results(run.id, with_attempts=False)] == ["a"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to read as another user")
def test_a_user_who_may_not_write_sees_each_new_run():
    code = """
import os
Store.open(sys.argv[1]).close()  # imports all that it needs while it still may
os.setuid(65534)
store = Store.open(sys.argv[1], create=False)
for _ in range(3):
    print(len(store.runs()), flush=True); input()
"""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        reader = python(code, folder)

        def seen():
            print(file=reader.stdin, flush=True)
            return reader.stdout.readline()

        assert reader.stdout.readline() == "0\n"
        with Store.open(folder) as store:
            store.begin_run(Run())
            assert seen() == "1\n"
            store.begin_run(Run())
        assert seen() == "2\n"
        reader.communicate("\n")


def test_a_file_in_the_folders_place_is_a_clear_error(tmp_path):
    (tmp_path / "x").touch()
    with pytest.raises(StoreError, match="x: not a folder"):
        Store.open(str(tmp_path / "x"))


def test_the_folder_ignores_itself_but_never_the_users_files(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "a.py").touch()
    for name in ("new place #1?%20", "mine"):
        Store.open(str(tmp_path / name)).close()
        assert (tmp_path / name / "history.db").exists()
    status = subprocess.check_output(["git", "status", "-s", "-uall"], cwd=tmp_path, text=True)
    assert "mine/a.py" in status
    assert "new place" not in status


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:sesame@127.0.0.1:{port}/db",
        "postgres://me:open@sesame@127.0.0.1:{port}/db",
        "postgresql://me:sesame/x@sesame@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?user=me&password=sesame",
        "postgresql://me:sesame@127.0.0.1:port/db",
        "postgresql:/me:sesame@127.0.0.1:{port}/db",
        "host=127.0.0.1 password=sesame",
        "mysql://me:sesame@127.0.0.1:{port}/db",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises(GpumatrixError, match=r"\*\*\*") as caught:
        Store.open(url.format(port=free_port()))
    assert "sesame" not in "".join(traceback.format_exception(caught.value))


def test_a_real_server_never_gets_its_password_shown(postgres_url):
    with Store.open(postgres_url) as store, pytest.raises(UsageError) as unknown:
        store.run(1)
    with pytest.raises(StoreError, match="authentication failed") as refused:
        Store.open(postgres_url.replace(PASSWORD, PASSWORD + "x"))
    assert PASSWORD not in f"{store.location} {unknown.value} {refused.value}"
