"""Version ranges such as ``">=2.7,<2.9"``, over the versions that GPU software really reports."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

_RELEASE = re.compile(r"\d+(\.\d+)*")


@functools.cache
def parse_range(text: str) -> SpecifierSet:
    """A bare version stands for its whole series: "2.7" is 2.7.0, 2.7.1... Raises ValueError."""
    bare = _RELEASE.fullmatch(series := re.sub(r"\.[*x]$", "", text.strip()))
    specifiers = SpecifierSet(f"=={series}.*" if bare else text)
    if not len(specifiers) or any(specifier.operator == "===" for specifier in specifiers):
        raise InvalidSpecifier(text)
    return specifiers


@functools.lru_cache(maxsize=4096)
def in_range(version: str, text: str) -> bool:
    """A nightly or local build counts as its release, unless a bound is itself a pre-release.

    By PEP 440 alone 2.7.0.dev1 is neither "<2.7" nor ">=2.7", and would slip between two rules.
    """
    release = _RELEASE.match(version)
    if release is None:
        return False
    try:
        exact = Version(version)
    except InvalidVersion:  # ROCm's "6.2.41133-dd7f95766"
        exact = Version(release.group())
    return all(
        specifier.contains(
            exact if _bound(specifier.version).is_prerelease else release.group(), prereleases=True
        )
        for specifier in parse_range(text)
    )


def landmarks(ranges: Iterable[str]) -> Iterator[str]:
    """Versions of which at least one lies in every non-empty intersection of ``ranges``."""
    for text in ranges:
        for specifier in parse_range(text):
            bound = _bound(specifier.version)
            *series, last = bound.release
            yield str(bound)
            yield f"{bound.base_version}.1"
            yield f"{bound.base_version}.0.0.0.1"
            yield ".".join(map(str, (*series, last + 1)))
            if bound.dev is not None:
                yield f"{bound.base_version}.dev{bound.dev + 1}"
    yield "0"


def _bound(text: str) -> Version:
    return Version(text.removesuffix(".*"))
