import base64
import io
import os
import random
import signal
import subprocess
import sys
import threading
import zipfile

import pytest

from gpumatrix.cli.cache import Action, cache
from gpumatrix.errors import UsageError
from gpumatrix.node.agent.caches import parse_size
from gpumatrix.plugin.kernel_archive import pack, unpack
from gpumatrix.plugin.kernel_cache import Entry, Sealed, entries, take_core, trim


def name_of(number):
    return base64.b32encode(number.to_bytes(32, "big")).decode().rstrip("=") + "/add.json"


def content(number):
    return Sealed({"add.cubin": random.Random(number).randbytes(2000), "add.json": b"{}"}, 1.5)


def filled(folder, number):
    """The entry with the highest number was used last."""
    made = [Entry(folder, name_of(n)) for n in range(number)]
    for n, entry in enumerate(made):
        assert entry.put(content(n))
        os.utime(entry.seal, (n, n))
    return made


def damaged(data, rng):
    place = rng.randrange(len(data))
    flipped = data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]
    return rng.choice([flipped, data[:place], data + b"\0"])


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_entry_is_not_read_and_can_be_replaced(tmp_path, seed):
    rng = random.Random(seed)
    (entry,) = filled(tmp_path, 1)
    path = rng.choice([entry.seal, entry.folder / "add.cubin", entry.folder / "add.json"])
    if seed % 4:
        path.write_bytes(damaged(path.read_bytes(), rng))
    else:
        path.unlink()
        path.mkdir()
    assert entry.read() is None
    assert entry.put(content(0))
    assert entry.read() == content(0)


def test_a_sound_entry_in_the_place_of_another_is_not_read(tmp_path):
    (entry,) = filled(tmp_path, 1)
    other = Entry(tmp_path, name_of(1))
    entry.folder.rename(other.folder)
    assert other.read() is None


def test_a_killed_holder_frees_an_entry(tmp_path):
    code = (
        "import pathlib, sys; from gpumatrix.plugin.kernel_cache import Entry; "
        "Entry(pathlib.Path(sys.argv[1]), sys.argv[2]).lock(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", code, tmp_path, name_of(0)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        waiter = threading.Thread(target=filled, args=(tmp_path, 1))
        waiter.start()
        waiter.join(0.1)
        assert waiter.is_alive()
        holder.send_signal(signal.SIGKILL)
        waiter.join()
    assert Entry(tmp_path, name_of(0)).read() == content(0)


def test_a_node_has_as_many_places_as_cores(tmp_path):
    first, second, third = (take_core(tmp_path, 2) for _ in range(3))
    assert third is None
    os.close(first)
    os.close(take_core(tmp_path, 2))
    os.close(second)


def test_trimming_removes_the_oldest_and_spares_what_is_in_use_or_not_ours(tmp_path):
    filled(tmp_path, 5)
    (tmp_path / "plain").mkdir()
    assert trim(tmp_path, limit=5000, spare_after=2) == 2
    assert [entry.name for _, entry in entries(tmp_path)] == [name_of(n) for n in (4, 3, 2)]
    assert (tmp_path / "plain").exists()


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_archive_gives_sound_entries_or_none(tmp_path, seed):
    file = io.BytesIO()
    pack(filled(tmp_path / "from", 2), file, 1 << 20)
    try:
        tally = unpack(io.BytesIO(damaged(file.getvalue(), random.Random(seed))), tmp_path / "to")
    except ValueError:
        assert not entries(tmp_path / "to")
    else:
        found = {entry.name: entry.read() for _, entry in entries(tmp_path / "to")}
        assert len(found) == tally.done
        assert all(found.get(name_of(n), content(n)) == content(n) for n in range(2))


def test_an_archive_writes_nothing_outside_the_cache(tmp_path):
    file = io.BytesIO()
    pack([], file, 1 << 20)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("../outside", b"")
    assert unpack(file, tmp_path / "cache").damaged == 1
    with pytest.raises(ValueError, match="names no entry"):
        Entry(tmp_path / "cache", name_of(0)).put(Sealed({"add.json": b"", "../../out": b""}, 0))
    assert not list(tmp_path.iterdir())


def test_a_job_saves_the_latest_within_its_limit_and_another_restores_them(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    filled(tmp_path / "one/triton", 5)
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "one"))
    cache(Action.SAVE, tmp_path / "new/kernels.zip", "5K")
    assert (tmp_path / "new/kernels.zip").stat().st_size <= 5 << 10
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path / "two"))
    cache(Action.RESTORE, tmp_path / "new/kernels.zip")
    restored = {entry.name: entry.read() for _, entry in entries(tmp_path / "two/triton")}
    assert restored == {name_of(n): content(n) for n in (3, 4)}
    assert "Left out 3 beyond --max-size.\nRestored 2 compiled kernels" in capsys.readouterr().out


@pytest.mark.parametrize(("data", "cause"), [(None, "No such file"), (b"PK", "cut short")])
def test_restoring_from_a_bad_file_only_warns(tmp_path, monkeypatch, capsys, data, cause):
    monkeypatch.setenv("GPUMATRIX_CACHE", str(tmp_path))
    if data:
        (tmp_path / "kernels.zip").write_bytes(data)
    cache(Action.RESTORE, tmp_path / "kernels.zip")
    assert cause in capsys.readouterr().err


def test_sizes_are_read_as_people_type_them():
    assert {parse_size(text, "X") for text in ("1.5G", "1536 MiB", " 1.5gb")} == {3 << 29}
    for text in ("500", "-1G", "0K", "big", ""):
        with pytest.raises(UsageError, match="X: cannot read the size"):
            parse_size(text, "X")
