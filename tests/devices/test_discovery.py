"""Cards as stand-ins for NVML and amdsmi describe them."""

import sys
import textwrap
from types import SimpleNamespace

import pytest

from gpumatrix.devices.discovery import discover, with_mask
from gpumatrix.model import Device

NVML = """
NAMES = ["NVIDIA L4", "NVIDIA H100 80GB HBM3", "NVIDIA L40S", "NVIDIA H100 80GB HBM3"]
NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC = 1, 0
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return len(NAMES)
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(handle): return NAMES[handle]
def nvmlDeviceGetUUID(handle): return f"GPU-stand-in-{handle}"
def nvmlDeviceGetCudaComputeCapability(handle): return (9, 0) if handle % 2 else (8, 9)
def nvmlSystemGetDriverVersion(): return "580.1"
def nvmlDeviceGetComputeMode(handle): return 0
def nvmlDeviceGetTotalEccErrors(handle, kind, span): return 2 if handle == 3 else 0
"""


@pytest.fixture
def nvidia(monkeypatch):
    names = {}
    exec(NVML, names)
    monkeypatch.setitem(sys.modules, "pynvml", SimpleNamespace(**names))


@pytest.mark.parametrize(
    ("mask", "visible"),
    [(None, [0, 1, 2, 3]), ("", []), ("2,0", [2, 0]), ("1,-1,2", [1]), ("GPU-stand-in-3", [3])],
)
def test_nvidias_mask(nvidia, mask, visible):
    cards = discover({} if mask is None else {"CUDA_VISIBLE_DEVICES": mask})
    assert [card.index for card in cards] == visible


@pytest.mark.parametrize("vendor", ["nvidia"])
def test_a_mask_shows_exactly_its_cards_whatever_was_set_before(request, vendor):
    request.getfixturevalue(vendor)
    before = {"ROCR_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
    chosen = discover({})[2:]
    assert discover(with_mask(before, chosen)) == chosen
    assert discover(with_mask(before, [])) == []
    assert all(isinstance(card, Device) for card in chosen)


def test_a_run_on_a_node_with_three_kinds_of_card(project):
    """Each test sees its own card; the one with ECC errors is left out; a blind torch is named."""
    (project.notes / "pynvml.py").write_text(NVML)
    (project.notes / "torch.py").write_text(
        textwrap.dedent("""
        from types import SimpleNamespace as S
        __version__, version = "2.11.0+cpu", S(cuda=None, hip=None)
        cuda = S(is_available=lambda: False, is_initialized=lambda: False)
        """)
    )
    project.env["PYTHONPATH"] = str(project.notes)
    tests = """
    import os, pytest

    def test_mask(hardware):
        masks = {"L4": ["0"], "H100": ["1", "3"], "L40S": ["2"]}
        assert os.environ["CUDA_VISIBLE_DEVICES"] in masks[hardware]

    def test_kernel(hardware):
        if hardware == "L4":
            import torch
            pytest.skip("no GPU")
    """
    ran = project.write({"test_a.py": tests}).run()
    assert {r["hardware"] for r in ran.results if r["outcome"] == "passed"} == {
        "L4",
        "H100",
        "L40S",
    }
    assert ran.result("test_mask", "L40S")["versions"]["driver"] == "580.1"
    assert "2 uncorrected ECC errors" in ran.incidents("bad_card")[0]["message"]
    assert "built without GPU support" in ran.incidents("invisible_device")[0]["message"]
    assert ran.code == 3
