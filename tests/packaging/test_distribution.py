"""What is declared, what is built, and that an installed copy works away from the checkout."""

import ast
import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.environment import skip_or_fail
from tests.support.project import PROJECT_ROOT
from tests.support.server import SubprocessServer, assert_success

PROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PYTHON_VERSION = (PROJECT_ROOT / ".python-version").read_text().strip()
LATEST_PYTHON_VERSION = "3.15"


def build_distribution(builder, directory):
    (path,) = builder(str(PROJECT_ROOT)).build(directory=str(directory), versions=["standard"])
    return path


def iterate_imported_packages():
    for path in (PROJECT_ROOT / "app").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_imported_packages_are_declared():
    lines = PROJECT["dependencies"] + EXTRAS["postgres"] + EXTRAS["ray"]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = set(iterate_imported_packages()) - sys.stdlib_module_names - {"app"}
    distributions = packages_distributions()
    assert {canonicalize_name(distributions.get(name, [name])[0]) for name in imported} - declared == set()


def test_declared_packages_are_pinned_within_their_ranges():
    lines = (PROJECT_ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for group in (PROJECT["dependencies"], *EXTRAS.values()):
        for requirement in map(Requirement, group):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_wheel_contains_explorer_and_example(tmp_path):
    with zipfile.ZipFile(build_distribution(WheelBuilder, tmp_path)) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    page = {
        path.relative_to(PROJECT_ROOT).as_posix()
        for path in (PROJECT_ROOT / "app/api/static").rglob("[!.]*")
        if path.is_file()
    }
    assert page | {"app/api/static/index.html", "app/example/penguins.csv"} <= names
    assert [name for name in names if not name.startswith("app/") or "__pycache__" in name] == []


def test_source_archive_contains_only_build_inputs(tmp_path):
    with tarfile.open(build_distribution(SdistBuilder, tmp_path)) as archive:
        top_level_names = {name.split("/")[1] for name in archive.getnames()}
    assert top_level_names == {
        ".gitignore",
        "LICENSE",
        "PKG-INFO",
        "README.md",
        "app",
        "constraints.txt",
        "pyproject.toml",
    }


def test_python_version_file_determines_package_and_image_versions():
    assert PROJECT["requires-python"] == f">={PYTHON_VERSION}"
    assert f"ARG BASE=python:{PYTHON_VERSION}-slim" in (PROJECT_ROOT / "Dockerfile").read_text()


def find_interpreter(version):
    """Return the executable of a Python version. pyenv would otherwise offer only that in .python-version."""
    command = ["env", f"python{version}", "-c", "import sys; print(sys.executable)"]
    result = subprocess.run(command, env=os.environ | {"PYENV_VERSION": version}, capture_output=True, text=True)
    if result.returncode:
        skip_or_fail(f"needs python{version} on PATH")
    return result.stdout.strip()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("source", "python_version"), [("wheel", LATEST_PYTHON_VERSION), ("git", PYTHON_VERSION)])
def test_installed_package_serves_example(source, python_version, tmp_path):
    package = build_distribution(WheelBuilder, tmp_path) if source == "wheel" else f"git+{PROJECT_ROOT.as_uri()}"
    bin_directory = tmp_path / "environment" / "bin"
    subprocess.run([find_interpreter(python_version), "-m", "venv", bin_directory.parent], check=True)
    install = [bin_directory / "pip", "install", "--quiet", "--constraint", PROJECT_ROOT / "constraints.txt", package]
    subprocess.run(install, check=True)

    with SubprocessServer(tmp_path, "--example", program=bin_directory / "knn", PYTHONPATH="") as server:
        row = assert_success(server.client.get("/models/penguins/rows", params={"limit": 1}))["rows"][0]["values"]
        assert server.client.predict_one("penguins", row)["label"] == "Adelie"
        for path in ("/", "/docs"):
            assert server.client.get(path).raise_for_status().headers["content-type"].startswith("text/html")
