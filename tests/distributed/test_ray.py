"""Runs `ray_scenarios.py` once, on a real cluster in a network namespace, and reports each of its tests."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.distributed.ray_cluster import PROJECT_DIRECTORY, build_ray_environment, can_isolate, isolate_command
from tests.support.environment import skip_or_fail

SCENARIOS_PATH = Path(__file__).with_name("ray_scenarios.py")
SCENARIO_NAMES = [
    node.name
    for node in ast.parse(SCENARIOS_PATH.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
]
TIMEOUT_SECONDS = 1500
pytestmark = [pytest.mark.ray, pytest.mark.postgres, pytest.mark.slow, pytest.mark.timeout(TIMEOUT_SECONDS)]


@pytest.fixture(scope="module")
def scenario_results(request, tmp_path_factory):
    """The JUnit `testcase` elements of the selected scenarios."""
    if not (importlib.util.find_spec("ray") and can_isolate()):
        skip_or_fail("needs the `ray` extra, `ip`, and permission to create namespaces")
    names = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    report_path = tmp_path_factory.mktemp("ray") / "report.xml"
    arguments = [f"--junitxml={report_path}", *(f"{SCENARIOS_PATH}::{name}" for name in names)]
    command = isolate_command(sys.executable, "-m", "pytest", *arguments)
    result = subprocess.run(command, cwd=PROJECT_DIRECTORY, env=build_ray_environment(), capture_output=True, text=True)
    assert report_path.exists(), result.stdout + result.stderr
    return list(ElementTree.parse(report_path).iter("testcase"))


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_scenario_passes(scenario_results, name):
    results = [result for result in scenario_results if result.get("name") == name]
    assert results, "The scenario did not run."
    for outcome in (outcome for result in results for outcome in result):
        if outcome.tag == "skipped":
            pytest.skip(outcome.get("message"))
        if outcome.tag in ("failure", "error"):
            pytest.fail(outcome.text, pytrace=False)
