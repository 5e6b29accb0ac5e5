"""CI's two environments are at the two ends of what pyproject.toml declares."""

import os
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpumatrix.pool import ray_release

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
LINES = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["postgres"]]
DECLARED = {requirement.name: requirement for requirement in map(Requirement, LINES)}
LOWEST = "LOWEST_VERSIONS" in os.environ


@pytest.mark.parametrize("name", DECLARED)
def test_a_dependency_has_a_lower_bound_and_the_lowest_environment_is_at_it(name):
    """The installer passes over a bound that has no wheel, or that another package forbids."""
    bounds = [Version(s.version).release for s in DECLARED[name].specifier if s.operator == ">="]
    assert len(bounds) == 1, f"declare {name}>=VERSION"
    if LOWEST:
        installed = Version(metadata.version(name)).release
        width = max(len(installed), len(bounds[0]))
        assert (*installed, *[0] * width)[:width] == (*bounds[0], *[0] * width)[:width]


@pytest.mark.skipif(LOWEST or "CI" not in os.environ, reason="is about CI's own environment")
def test_the_usual_environment_has_the_newest_ray_of_the_range():
    release = ray_release.installed()
    assert f"{release.major}.{release.minor + 1}" not in DECLARED["ray"].specifier
    assert release.starts_fast
