"""Runs the unit tests of the explorer's pure modules with Node.js."""

import shutil
import subprocess
from pathlib import Path

from tests.support.environment import skip_or_fail


def test_javascript_unit_tests_pass():
    node_path = shutil.which("node")
    if node_path is None:
        skip_or_fail("needs Node.js 26 on PATH")
    test_paths = sorted(Path(__file__).parent.glob("*.test.js"))
    assert test_paths
    result = subprocess.run([node_path, "--test", "--test-isolation=none", *test_paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
