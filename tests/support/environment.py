"""What differs between CI and a user's machine."""

import os

import pytest

IS_CI = os.environ.get("CI") == "true"


def skip_or_fail(reason):
    """Skip a test whose prerequisite is missing. In CI, where everything is installed, fail it."""
    if IS_CI:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)
