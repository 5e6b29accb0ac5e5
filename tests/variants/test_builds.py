"""Targets that build never test each other's binaries."""

import os
import sysconfig
import venv

import pytest

from gpumatrix.engine.settings import JobSettings
from gpumatrix.errors import UsageError
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.model import Device, Facts, Target
from gpumatrix.model.messages import Launch, Source
from gpumatrix.node.agent.builds import Builds
from gpumatrix.node.process.commands import Completed

ELF = "\x7fELF"


class Node:
    """Its builds work like make: they leave an output alone that is newer than the source."""

    def __init__(self, folder):
        self.root, self.cache = folder / "project", folder / "cache"
        self.root.mkdir()
        (self.root / "kernel.cu").write_text("1")
        os.utime(self.root / "kernel.cu", (1000, 1000))
        self.ran = []

    def build(self, hardware, apart=True):
        builds = Builds(self.cache)  # as in a new run
        source = Source(str(self.root), str(self.root), build=hardware, apart=apart)
        target = Target("unit", "default", hardware)
        launch = Launch(target, source, (), None, {}, "make", Facts(hardware), 1, 1, None, "")

        def make():
            tree = builds.root_of(source)
            kernel, output = tree / "kernel.cu", tree / "kernel.so"
            stale = not output.exists() or output.stat().st_mtime <= kernel.stat().st_mtime
            if stale:
                output.write_text(f"{ELF} {hardware} {kernel.read_text()}")
            self.ran.append(f"{hardware} {'compiled' if stale else 'up to date'}")
            return Completed(0, "")

        assert builds.build(launch, self.root, make) is None
        return builds.root_of(source)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def built(tree):
    return (tree / "kernel.so").read_text().removeprefix(f"{ELF} ")


def test_a_copy_follows_the_checkout_and_builds_only_what_has_changed(node):
    (node.root / "old").mkdir()
    (node.root / "old/test_old.py").touch()
    trees = [node.build(name) for name in ("L4", "B200", "L4")]
    assert list(map(built, trees)) == ["L4 1", "B200 1", "L4 1"]
    assert not (node.root / "kernel.so").exists()
    (node.root / "old").rename(node.root / "new")
    tree = node.build("L4")
    assert [str(path.relative_to(tree)) for path in tree.rglob("*.py")] == ["new/test_old.py"]
    (node.root / "kernel.cu").write_text("2")
    os.utime(node.root / "kernel.cu", (5, 5))  # as from an archive
    assert built(node.build("L4")) == "L4 2"
    assert node.ran == ["L4 compiled", "B200 compiled", "L4 up to date", "L4 compiled"]


def test_what_a_test_has_changed_in_a_copy_is_put_back(node):
    (node.build("L4") / "kernel.cu").write_text("spoilt")
    assert (node.build("L4") / "kernel.cu").read_text() == "1"


def test_one_build_stays_in_the_checkout_until_another_would_find_its_files(node):
    assert node.build("L4", apart=False) == node.build("L4", apart=False) == node.root
    assert not list(node.cache.rglob("kernel.cu"))
    other = node.build("B200", apart=False)
    assert (built(node.root), built(other)) == ("L4 1", "B200 1")
    (node.root / "kernel.so").unlink()
    assert node.build("B200", apart=False) == node.root


def test_a_build_that_only_replaced_a_file_holds_the_checkout_too(node):
    (node.root / "kernel.so").write_text(f"{ELF} by hand")
    os.utime(node.root / "kernel.so", (5, 5))
    assert node.build("L4", apart=False) == node.root
    assert built(node.build("B200", apart=False)) == "B200 1"


def test_what_the_user_has_built_by_hand_is_not_taken_for_up_to_date(node):
    (node.root / "kernel.so").write_text(f"{ELF} H100 1")
    (node.root / "build").mkdir()
    (node.root / "build/CMakeCache.txt").write_text(str(node.root))
    tree = node.build("L4")
    assert built(tree) == built(node.build("L4")) == "L4 1"
    assert not (tree / "build").exists()
    assert node.ran == ["L4 compiled"]


def test_a_copy_sees_git_and_environments_and_keeps_its_links_inside(node):
    for name in (".git/HEAD", ".venv/pyvenv.cfg"):
        (node.root / name).parent.mkdir()
        (node.root / name).touch()
    (node.root / "lib.so").symlink_to(node.root / "kernel.so")
    tree = node.build("L4")
    assert (tree / ".git/HEAD").exists() and (tree / ".venv/pyvenv.cfg").exists()
    assert (tree / "lib.so").resolve() == tree / "kernel.so"


def settings(suites, *targets, checkout=None):
    matrix = parse_matrix(f"{{version: 1, variants: {{a: , b: }}, suites: {suites}}}")
    devices = [Device(name, name, node=name) for name in ("L4", "B200")]
    keys = [Target(*target.split()) for target in targets]
    return JobSettings(matrix, matrix.suites, matrix.variants, keys, devices, checkout=checkout)


@pytest.mark.parametrize(
    ("other", "apart"),
    [
        ("unit a B200", True),
        ("unit b L4", True),
        ("debug a L4", True),
        ("alike a L4", False),
        ("plain b B200", False),
    ],
)
def test_which_builds_could_collide(other, apart):
    suites = "{unit: {setup: make}, alike: {setup: make}, debug: {setup: make -g}, plain: }"
    assert settings(suites, "unit a L4", other).builds_apart == apart


def test_builds_that_install_into_one_environment_are_refused(tmp_path):
    suites = "{unit: {setup: pip install -e .}}"
    assert settings(suites, "unit a L4", "unit a B200").builds_apart  # on two nodes
    with pytest.raises(UsageError, match="install the project into the same environment"):
        settings(suites, "unit a L4", "unit a B200", checkout=tmp_path)


MATRIX = """
    version: 1
    variants: {only: {python: .venv/bin/python}}
    suites:
      unit:
        paths: [tests]
        setup: echo "ARCH = '$GPUMATRIX_HARDWARE'" > src/mylib/built.py; pwd >> $NOTES/built
"""
TEST = """
    import subprocess, sys
    from mylib.built import ARCH

    def test_here(hardware): assert ARCH == hardware

    def test_in_a_child(hardware):
        code = "from mylib.built import ARCH; print(ARCH, end='')"
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == hardware
"""


def test_an_editable_install_leads_each_hardware_to_its_own_build(project):
    files = {"hardware_matrix.yaml": MATRIX, "tests/test_a.py": TEST, "src/mylib/__init__.py": ""}
    project.write(files)
    venv.create(project.root / ".venv", symlinks=True)
    packages = sysconfig.get_path("purelib", vars={"base": project.root / ".venv"})
    with open(f"{packages}/editable.pth", "w") as file:
        print(project.root / "src", sysconfig.get_path("purelib"), sep="\n", file=file)
    ran = project.run("--simulate", "H100=1,B200=1")
    assert ran.code == 0 and len(ran.results) == 4, ran
    assert len(set(project.lines("built"))) == 2
    assert not (project.root / "src/mylib/built.py").exists()
