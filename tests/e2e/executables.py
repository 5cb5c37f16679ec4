"""Locates the browsers and drivers that the tests need."""

import shutil

from tests.support.environment import skip_or_fail


def find_executable(*names):
    """Return the path of the first of `names` on PATH. If there is none, skip the test, or fail it in CI."""
    for name in names:
        if path := shutil.which(name):
            return path
    return skip_or_fail(f"needs {' or '.join(names)} on PATH")
