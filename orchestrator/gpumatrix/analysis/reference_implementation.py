"""Which of a benchmark's implementations the others are held against, going by their names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

#: Words that name a reference. The earliest that a benchmark uses wins.
_REFERENCE_WORDS = (
    *("reference", "ref", "baseline", "eager", "torch", "pytorch", "aten"),
    *("cublas", "cublaslt", "cudnn", "hipblas", "hipblaslt", "rocblas", "onednn", "sdpa"),
    *("numpy", "scipy", "native", "naive"),
)
#: With those, the words that tell apart the functions which time one kernel.
_OWN_WORDS = {"ours", "custom", "fused", "triton", "cuda", "cutlass", "cute", "compile", "compiled"}
_COMPILED = {"compile", "compiled", "inductor"}
_DTYPE = re.compile(r"\b(torch|numpy)\.(b?float|q?u?int\d|bool|complex|channels_last|strided)")


class Reference(NamedTuple):
    """The times that have this value in this dimension, such as "torch" in "provider"."""

    dimension: str
    value: str

    def __str__(self) -> str:
        return f"{self.dimension}={self.value}"


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    """Both "cuBLAS" and "TorchSoftmax" give the word that a reader sees in them."""
    parts = re.findall(r"[A-Za-z]+", name) + re.findall(r"[A-Z][a-z]+", name)
    return frozenset() if _DTYPE.search(name) else frozenset(part.lower() for part in parts)


def names_a_reference(name: str) -> bool:
    return not _words(name).isdisjoint(_REFERENCE_WORDS)


def by_name(values: Mapping[str, Sequence[str]]) -> Reference | None:
    """The likeliest reference among each dimension's values; of equals, the first.

    A word that all values of a dimension have says nothing. ``use_torch=True`` counts as "torch",
    and a compiled form comes after all others.
    """
    ranked = []
    for dimension, names in values.items():
        words = {name: _words(dimension if name == "True" else name) for name in names}
        common = frozenset.intersection(*words.values())
        for name, own in words.items():
            if ranks := [n for n, word in enumerate(_REFERENCE_WORDS) if word in own - common]:
                ranked.append(((bool(own & _COMPILED), ranks[0]), Reference(dimension, name)))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def companions(function: str, among: Collection[str]) -> set[str]:
    """The function, and those that time the same kernel if one of them is named as a reference.

    ``test_softmax_torch`` goes with ``test_softmax`` and with ``test_triton_softmax``.
    """

    def kernel(name: str) -> tuple[str, list[str]]:
        parent, _, own = name.rpartition("::")
        words = own.lower().split("_")
        return parent, [w for w in words if w not in _OWN_WORDS and w not in _REFERENCE_WORDS]

    alike = {name for name in among if kernel(name) == kernel(function)} | {function}
    named = any(names_a_reference(name.rpartition("::")[2]) for name in alike)
    return alike if named else {function}
