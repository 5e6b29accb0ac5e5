"""Kinds of hardware, and the built-in catalogue of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpumatrix.model import Device, Facts, Measurement

VENDORS = ("nvidia", "amd", "intel")

#: Each family's architectures.
FAMILIES = {
    "pascal": ("sm_60", "sm_61", "sm_62"),
    "volta": ("sm_70", "sm_72"),
    "turing": ("sm_75",),
    "ampere": ("sm_80", "sm_86", "sm_87"),
    "ada": ("sm_89",),
    "hopper": ("sm_90",),
    "blackwell": ("sm_100", "sm_103", "sm_110", "sm_120", "sm_121"),
    "cdna1": ("gfx908",),
    "cdna2": ("gfx90a",),
    "cdna3": ("gfx940", "gfx941", "gfx942"),
    "cdna4": ("gfx950",),
    "rdna2": ("gfx1030", "gfx1031", "gfx1032"),
    "rdna3": ("gfx1100", "gfx1101", "gfx1102"),
    "rdna4": ("gfx1200", "gfx1201"),
    "xe-hpc": ("pvc",),
    "xe-hpg": ("dg2",),
    "xe2": ("bmg", "lnl"),
}
_FAMILY_OF = {arch: family for family, archs in FAMILIES.items() for arch in archs}
# How the name of a MIG slice or of an AMD partition ends.
_PART = re.compile(r"(.+?) (MIG \S+|[CDQT]PX)")


def family_of(arch: str | None) -> str | None:
    return _FAMILY_OF.get(arch or "")


def vendor_of(arch: str | None) -> str | None:
    if not arch:
        return None
    return "nvidia" if arch.startswith("sm_") else "amd" if arch.startswith("gfx") else "intel"


def capability_of(arch: str | None) -> str | None:
    """NVIDIA only: torch gives an MI300X the capability 9.4, which no rule about Hopper means."""
    match = re.fullmatch(r"sm_(\d+)(\d)", arch or "")
    return f"{match[1]}.{match[2]}" if match else None


def words(name: str) -> tuple[str, ...]:
    """A name without its case and punctuation."""
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def own_name(device_name: str) -> str:
    """ "NVIDIA GeForce RTX 4090" is "GeForce-RTX-4090": fit for a flag, a label and a key."""
    plain = re.sub(r"(?i)\((R|TM)\)", "", device_name)
    bare = re.sub(r"(?i)^\s*(nvidia|amd|intel)[\s-]+(instinct[\s-]+)?", "", plain)
    return "-".join(re.findall(r"[A-Za-z0-9.]+", bare)) or "GPU"


def split_part(device_name: str) -> tuple[str, str]:
    """The whole card's name, and "MIG 1g.10gb" or "CPX" if the device is a part of that card."""
    found = _PART.fullmatch(device_name)
    return (found[1], found[2]) if found else (device_name, "")


@dataclass(frozen=True, slots=True)
class Hardware:
    name: str
    vendor: str | None = None
    family: str | None = None
    arch: str | None = None
    device_names: tuple[str, ...] = ()  # whole words of the driver's name for the card
    ray_accelerator: str | None = None  # Ray's label ray.io/accelerator-type
    peak_tflops: Mapping[str, float] = field(default_factory=dict)  # dense, by data type
    bandwidth_tbps: float | None = None
    shared_memory_kib: int | None = None  # the most that one block can have
    python: str | None = None  # the interpreter of test processes
    env: Mapping[str, str] = field(default_factory=dict)
    canary: str | None = None  # a shell command that succeeds on a sound card
    workers: int | None = None  # test processes to a device

    @property
    def capability(self) -> str | None:
        return capability_of(self.arch)

    def facts(self, card: Device | None = None) -> Facts:
        """What rules know of this hardware. The card's own word wins over the catalogue's."""
        card = card if card and card.is_gpu else None
        arch = (card and card.arch) or self.arch
        family = self.family if arch == self.arch else family_of(arch)
        return Facts(
            hardware=self.name,
            vendor=card.vendor if card else self.vendor,
            family=family or self.family,
            arch=arch,
            capability=capability_of(arch),
            driver=card.driver if card else None,
        )

    def roofline(self, measurement: Measurement) -> float | None:
        """The least time that the work could take here, over the time that it took."""
        least = []
        if measurement.flops:
            peak = self.peak_tflops.get(measurement.dtype or "")
            if not peak:  # the memory roof alone would make a compute-bound kernel look poor
                return None
            least.append(measurement.flops / (peak * 1e12))
        if measurement.bytes and self.bandwidth_tbps:
            least.append(measurement.bytes / (self.bandwidth_tbps * 1e12))
        return max(least) / measurement.seconds if least and measurement.seconds > 0 else None

    def recognises(self, device_name: str) -> int:
        """The number of words in the longest of ``device_names`` that the card's name holds.

        For a part of a card, only a name that ends with that part counts.
        """
        part = words(split_part(device_name)[1])
        card = f" {' '.join(words(device_name))} "
        known = (words(name) for name in self.device_names)
        known = (name for name in known if name[len(name) - len(part) :] == part)
        return max((len(name) for name in known if f" {' '.join(name)} " in card), default=0)


def _gpu(
    name: str,
    arch: str,
    peaks: Mapping[str, float],
    bandwidth: float,
    shared: int,
    device_names: tuple[str, ...] = (),
    ray_accelerator: str | None = None,
) -> Hardware:
    return Hardware(
        name=name,
        vendor=vendor_of(arch),
        family=family_of(arch),
        arch=arch,
        device_names=device_names or (name,),
        ray_accelerator=ray_accelerator or name,
        peak_tflops={**peaks, "fp16": peaks["bf16"], "int8": peaks["fp8"]},
        bandwidth_tbps=bandwidth,
        shared_memory_kib=shared,
    )


def _intel(name: str, arch: str, device_name: str, ray_accelerator: str) -> Hardware:
    """Without peaks: a Max 1550 is one device or two, as its node's owner chooses."""
    return Hardware(name, "intel", family_of(arch), arch, (device_name,), ray_accelerator)


# Peaks are those of the SXM and OAM boards.
_HOPPER = {"fp8": 1979, "bf16": 989, "tf32": 495, "fp32": 67}
_BLACKWELL = {"fp4": 9000, "fp8": 4500, "bf16": 2250, "tf32": 1100, "fp32": 75}
CATALOGUE = {
    hardware.name: hardware
    for hardware in (
        _gpu("L4", "sm_89", {"fp8": 242, "bf16": 121, "tf32": 60, "fp32": 30}, 0.3, 99),
        _gpu("H100", "sm_90", _HOPPER, 3.35, 227),
        _gpu("H200", "sm_90", _HOPPER, 4.8, 227),
        _gpu("B200", "sm_100", _BLACKWELL, 8, 227),
        _gpu(
            "MI300",
            "gfx942",
            {"fp8": 2615, "bf16": 1307, "tf32": 654, "fp32": 163},
            5.3,
            64,
            device_names=("MI300X", "MI300A", "MI300"),
            ray_accelerator="AMD-Instinct-MI300X-OAM",
        ),
        _intel("Max-1100", "pvc", "Max 1100", "Intel-GPU-Max-1100"),
        _intel("Max-1550", "pvc", "Max 1550", "Intel-GPU-Max-1550"),
        _intel("B580", "bmg", "B580", "Intel-GPU-B580-Graphics"),
        Hardware("cpu"),
    )
}
