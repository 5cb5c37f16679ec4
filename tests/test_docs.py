"""The manual's examples run as written, and its links resolve."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.environment import skip_or_fail
from tests.support.project import PROJECT_ROOT
from tests.support.server import assert_success, build_environment

PAGES = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(r"```sh\n(.*?)```(?:\s*```json\n(.*?)```)?", re.DOTALL)


def assert_shown_fields_match(actual, shown):
    """A response may have more fields than the manual shows, and more digits."""
    if isinstance(shown, dict):
        for name, value in shown.items():
            assert_shown_fields_match(actual[name], value)
    elif isinstance(shown, list):
        for actual_item, shown_item in zip(actual, shown, strict=True):
            assert_shown_fields_match(actual_item, shown_item)
    else:
        assert actual == (pytest.approx(shown, abs=0.005) if isinstance(shown, float) else shown)


def run_examples(page, server, directory):
    """Run a page's shell examples in order, check the responses that it shows, and return every output."""
    if not shutil.which("curl"):
        skip_or_fail("the examples need curl")
    outputs = []
    for script, shown in EXAMPLE_PATTERN.findall((PROJECT_ROOT / page).read_text()):
        script = script.replace("http://127.0.0.1:8000", server.url).replace("curl ", "curl -sSf --noproxy '*' ")
        outputs.append(subprocess.check_output(["sh", "-ec", script], cwd=directory, env=build_environment()))
        if shown:
            assert_shown_fields_match(json.loads(outputs[-1]), json.loads(shown))
    return outputs


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_examples_give_the_shown_responses(page, shared_server, tmp_path):
    assert run_examples(page, shared_server, tmp_path)


def test_comparables_example_prices_from_five_allowed_sales(shared_server, tmp_path):
    (prediction,) = json.loads(run_examples("docs/comparables.md", shared_server, tmp_path)[2])["predictions"]
    rows = [neighbor["row"] for neighbor in prediction["neighbors"]]
    assert [row["type"] for row in rows] == ["flat"] * 5
    assert max(row["sold"] for row in rows) < "2024-06-01"
    expected_price = 2000 * 85 + 500 * 50 + 300 * 20  # the formula that generates the table
    assert prediction["interval"][0] < expected_price < prediction["interval"][1]


def test_printed_curl_command_predicts(shared_server, client):
    body = re.search(r"^curl \S+/predict -d '(.*)'$", shared_server.log, re.MULTILINE)[1]
    assert assert_success(client.post("/predict", content=body))["predictions"][0]["label"] == "Adelie"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
