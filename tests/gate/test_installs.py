import json

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix import Suite
from gpumatrix.model.messages import Source
from gpumatrix.node.agent.host import of_own_commit
from gpumatrix.workflows.gate.installs import copied_installs, refuse_installing_setup


@pytest.mark.parametrize(
    ("setup", "refused"),
    [
        ("pip install .", True),
        ("uv pip install --no-build-isolation -e . && true", True),
        ("python setup.py develop", True),
        ("pip install -r ./requirements.txt", False),
        ("pip install ninja && cmake --build .", False),
        ("pip install --target build/site .", False),
        ("python setup.py build_ext --inplace", False),
    ],
)
def test_a_setup_must_not_install_the_project(setup, refused):
    try:
        refuse_installing_setup([Suite("s", setup=setup)])
    except UsageError:
        assert refused
    else:
        assert not refused


@pytest.mark.parametrize(("file", "copied"), [("pkg/native.so", True), ("finder.py", False)])
def test_an_editable_install_may_keep_its_extension_elsewhere(tmp_path, monkeypatch, file, copied):
    info = tmp_path / "site" / "pkg-1.dist-info"
    info.mkdir(parents=True)
    (info.parent / "pkg").mkdir()
    (info.parent / file).touch()
    (info / "METADATA").write_text("Name: pkg\nVersion: 1\n")
    (info / "RECORD").write_text(f"{file},,\n")
    origin = {"url": (tmp_path / "my project").as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(info.parent)
    assert [each.name for each in copied_installs(tmp_path / "my project")] == ["pkg"] * copied
    assert copied_installs(tmp_path / "other") == []


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ("{head}/py/kernels/", "{node}/kernels/"),
        ("-I{head}/include -O2", "-I{base}/include -O2"),
        ("{head}/.venv/bin:{head}/include", "{head}/.venv/bin:{base}/include"),
        ("{head}-data /mnt{head}", "{head}-data /mnt{head}"),
    ],
)
def test_a_variable_leads_the_base_to_its_own_files_if_it_has_them(tmp_path, given, seen):
    places = {name: str(tmp_path / f"my {name}") for name in ("head", "base", "node")}
    for folder in ("my base/py", "my base/include", "my node/kernels"):
        (tmp_path / folder).mkdir(parents=True)
    source = Source(f"{places['base']}/py", f"{places['head']}/py", repository=places["head"])
    env = {"X": given.format(**places), "HOME": places["head"]}
    assert of_own_commit(env, source, places["node"]) == env | {"X": seen.format(**places)}
