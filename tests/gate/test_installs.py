import json

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix import Suite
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
