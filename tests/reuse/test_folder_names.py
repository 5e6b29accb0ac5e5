"""No name of a folder may hide a change from reuse."""

import pytest

from gpumatrix.plugin.packages import is_packaged
from tests.reuse.recording import RecordedTree

LIBRARY = "def one(): return 1"
EDIT = ("1", "2")


def project(path):
    """``path`` holds the module ``lib`` and a data file."""
    tests = """
        import lib, os
        def test_code(): assert lib.one() == 1
        def test_data(): open(os.path.join(os.path.dirname(lib.__file__), "data.csv")).close()
        def test_other(): pass
    """
    return {"conftest.py": f"import sys; sys.path.insert(0, {str(path)!r})", "test_a.py": tests}


def with_library(folder, path):
    files = {f"{path}/lib.py": LIBRARY, f"{path}/data.csv": "1"}
    folder.mkdir(parents=True, exist_ok=True)
    return RecordedTree(folder, project(folder / "project" / path) | files)


@pytest.mark.parametrize(("above", "inside"), [("ml-packages", "src"), ("a", "own-packages")])
def test_a_project_is_followed_in_a_folder_that_only_sounds_installed(tmp_path, above, inside):
    tree = with_library(tmp_path / above, inside)
    assert tree.names(tree.select({f"{inside}/lib.py": EDIT})) == {"code"}
    assert tree.names(tree.select({f"{inside}/data.csv": EDIT})) == {"data"}


@pytest.mark.parametrize(("above", "inside"), [("site-packages", "src"), ("a", "dist-packages")])
def test_a_change_among_installed_packages_selects_all(tmp_path, above, inside):
    tree = with_library(tmp_path / above, inside)
    assert tree.names(tree.select({f"{inside}/lib.py": EDIT})) == "all"


def test_a_project_is_followed_that_is_installed_by_a_link(tmp_path):
    (packages := tmp_path / "env/site-packages").mkdir(parents=True)
    (packages / "lib").symlink_to(tmp_path / "project/src/lib")
    files = {"src/lib/__init__.py": "from lib.ops import one", "src/lib/ops.py": LIBRARY}
    tree = RecordedTree(tmp_path, project(packages) | files | {"src/lib/data.csv": "1"})
    assert tree.names(tree.select({"src/lib/ops.py": EDIT})) == {"code"}
    assert tree.names(tree.select({"src/lib/data.csv": EDIT})) == "all"
    assert tree.names(tree.select({"src/lib/new.py": ""})) == set()


@pytest.mark.parametrize("name", ["triton", "triton-kernels", "coverage", "ml-packages"])
def test_a_checkout_beside_the_project_counts_under_any_name(tmp_path, name):
    (checkout := tmp_path / "others" / name).mkdir(parents=True)
    (checkout / "lib.py").write_text(LIBRARY)
    (checkout / "data.csv").write_text("1")
    tree = RecordedTree(tmp_path, project(checkout))
    assert tree.names(tree.select({})) == set()
    for file, expected in (("lib.py", "all"), ("data.csv", {"data"})):
        outside = {one.path: {one.name} for one in tree.recording.inputs}
        outside[str(checkout / file)] = {"another state"}
        assert tree.names(tree.select({}, outside=outside)) == expected


def test_only_a_whole_name_is_that_of_a_folder_of_packages():
    assert all(map(is_packaged, ["site-packages", "/a/dist-packages/b.py", "site-packages/b"]))
    assert not any(map(is_packaged, ["/ml-packages/a", "/my-site-packages", "site-packages.md"]))
