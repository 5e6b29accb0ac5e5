import pytest

from gpumatrix.matrix import Matrix
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.model import Measurement
from tests.cards import card as gpu


@pytest.mark.parametrize(
    ("device_name", "arch", "name", "family"),
    [
        ("NVIDIA H100 80GB HBM3", "sm_90", "H100", "hopper"),
        ("NVIDIA H100-PCIE-80GB", "sm_90", "H100", "hopper"),
        ("NVIDIA L4", "sm_89", "L4", "ada"),
        ("NVIDIA L40S", "sm_89", "L40S", "ada"),
        ("NVIDIA GH200 480GB", "sm_90", "GH200-480GB", "hopper"),
        ("NVIDIA GeForce RTX 5090", "sm_120", "GeForce-RTX-5090", "blackwell"),
        ("AMD Instinct MI300X VF", "gfx942", "MI300", "cdna3"),
        ("AMD Instinct MI355X", "gfx950", "MI355X", "cdna4"),
        ("NVIDIA Z1", "sm_200", "Z1", None),
    ],
)
def test_cards_are_identified_by_whole_words(device_name, arch, name, family):
    card = gpu(device_name.split()[0].lower(), device_name, 0, arch=arch, driver="570.86")
    found = Matrix().identify(card).facts(card)
    assert (found.hardware, found.family, found.driver) == (name, family, "570.86")
    assert (found.capability is None) == (card.vendor == "amd")


def test_the_files_closer_name_wins():
    matrix = parse_matrix("version: 1\nhardware: {H100-PCIe: {}, A100: }")
    names = ["NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA A100-SXM4-80GB"]
    found = [matrix.identify(gpu("nvidia", name, 0)).name for name in names]
    assert found == ["H100-PCIe", "H100", "A100"]
    assert matrix.identify(None).name == "cpu"


def test_names_are_found_in_any_spelling():
    spellings = ["h100", " NVIDIA H100", "mi300x", "CPU", "H10", ""]
    expected = ["H100", "H100", "MI300", "cpu", None, None]
    assert [Matrix().hardware_name(text) for text in spellings] == expected


def test_the_roofline_is_the_lower_roof():
    h100 = Matrix().hardware["H100"]
    assert h100.roofline(Measurement(2.0, flops=1979e12, bytes=1, dtype="fp8")) == 0.5
    assert h100.roofline(Measurement(4.0, flops=1, bytes=3.35e12, dtype="fp8")) == 0.25
    assert h100.roofline(Measurement(1.0, flops=1e15, bytes=1)) is None
    assert Matrix().hardware["cpu"].roofline(Measurement(1.0, bytes=1e9)) is None
