"""Quick checks of pyproject.toml's lower bounds. `.ci/lowest` runs the whole suite on them."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {
    requirement.name: requirement
    for requirement in map(
        Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["mpi"]]
    )
}


def test_every_dependency_has_one_lower_bound():
    for requirement in REQUIREMENTS.values():
        operators = [specifier.operator for specifier in requirement.specifier]
        assert operators.count(">=") == 1, f".ci/lowest cannot pin {requirement}"


@pytest.mark.parametrize(
    ("name", "version", "defect"),
    [
        ("pyopencl", "2025.2", "its loader ignores OCL_ICD_FILENAMES"),
        ("pyopencl", "2026.1.4", "its loader ignores OCL_ICD_FILENAMES"),
        ("pillow", "10.1", "it has no AVIF plugin"),
        ("pillow", "11.2.1", "its wheels have no AVIF codec"),
    ],
)
def test_unusable_version_is_excluded(name, version, defect):
    assert version not in REQUIREMENTS[name].specifier, f"{name} {version}: {defect}"
