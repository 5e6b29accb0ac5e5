import os
import random

import pytest

from gpumatrix.model.files import File
from gpumatrix.node.process import files


def make(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_files_arrive_as_they_were(tmp_path):
    contents = {"a.bin": b"\0\xff", ".coverage": b"c", "deep/er/\udcff <b>.txt": b"", "b": b"x"}
    make(tmp_path / "node", contents)
    written = files.write(files.gather(tmp_path / "node", limit=4), tmp_path / "driver")
    assert {str(p.relative_to(tmp_path / "driver")): p.read_bytes() for p in written} == contents


def test_patterns_choose_files_and_whole_folders(tmp_path):
    make(tmp_path, dict.fromkeys(["d/a.pt", "d/a.txt", "d/e/b.pt", "logs/x/y", "top.pt"], b""))
    assert files.find(tmp_path, ["d/*.pt", "logs"]) == ["d/a.pt", "logs/x/y"]
    assert files.find(tmp_path, ["**/*.pt"]) == ["d/a.pt", "d/e/b.pt", "top.pt"]
    assert len(files.find(tmp_path, ["./"])) == 5
    assert files.find(tmp_path, ["d/**"]) == ["d/a.pt", "d/a.txt", "d/e/b.pt"]


@pytest.mark.parametrize("seed", range(10))
def test_each_file_comes_or_is_named_and_the_limit_holds(tmp_path, seed):
    chance = random.Random(seed)
    contents = {f"f{n}": bytes(chance.randrange(50)) for n in range(12)}
    make(tmp_path, contents)
    found = files.gather(tmp_path, limit=(limit := chance.randrange(300)))
    assert {file.name: file.size for file in found} == {n: len(d) for n, d in contents.items()}
    room = limit - sum(len(file.data or b"") for file in found)
    assert room >= 0
    assert all(file.size > room and "limit" in file.left_out for file in found if file.data is None)


def test_too_many_files_are_counted(tmp_path):
    make(tmp_path, {f"f{n}": b"x" for n in range(9)})
    *kept, rest = files.gather(tmp_path, limit=100, most=3)
    assert [file.data for file in kept] == [b"x"] * 3
    assert rest == File("f3", 6, None, "this and 5 others are over the limit of 3 files")


def test_nothing_leads_out_of_the_folder(tmp_path):
    make(tmp_path, {"private/key": b"secret", "tree/own": b"own"})
    tree = tmp_path / "tree"
    (tree / "file").symlink_to("../private/key")
    (tree / "folder").symlink_to("../private")
    (tree / "inside").symlink_to("own")
    (tree / "loop").symlink_to("loop")
    os.mkfifo(tree / "pipe")
    found = files.gather(tree, ["*", "*/*", "../private/*", "../private"], limit=100)
    assert {file.name: file.data for file in found if not file.left_out} == {
        "own": b"own",
        "inside": b"own",
    }
    assert {"file", "folder/key", "loop", "pipe"} <= {file.name for file in found}


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", "a\0"])
def test_a_name_that_leaves_the_folder_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="no name of a file inside"):
        files.write([File(name, 1, b"x")], tmp_path / "driver")
    assert not list(tmp_path.iterdir())
