"""The manual's reference tables match the code, and its examples run."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from app import settings as settings_module
from app.cli.serve import EXAMPLE_PATH
from app.model import WARNING_CODES
from app.services.options import FilePredictOptions, UploadOptions
from app.settings import GIB, MIB
from tests.support.server import KNN, IsolatedSettings, assert_success, build_environment

ROOT = Path(__file__).parents[2]
# The values of the placeholder in each code that is built with an f-string.
CODE_TEMPLATES = {"new_{}": ("class", "category"), "{}_dependence": ("group", "time")}


def read_pages(*names):
    return "\n".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)


def read_section(page_name, heading):
    return read_pages(page_name).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def list_documented_codes(heading):
    return sorted(re.findall(r"^\| `(\w+)` \|", read_section("errors", heading), re.MULTILINE))


def list_source_codes(callee_pattern):
    """Return the literal first arguments of the calls in app/ that have a code and a message."""
    codes = set()
    for path in (ROOT / "app").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and len(node.args) > 1 and re.search(callee_pattern, ast.unparse(node.func)):
                match node.args[0]:
                    case ast.Constant(value=str(code)):
                        codes.add(code)
                    case ast.JoinedStr(values=parts):
                        template = "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)
                        codes.update(map(template.format, CODE_TEMPLATES[template]))
    return sorted(codes)


def format_default(name, default):
    if default is None:
        return "none"
    if name.endswith("_bytes"):
        return f"{default / GIB:g} GiB" if default >= GIB else f"{default / MIB:g} MiB"
    return f"{default:,}" if type(default) is int and default > 9999 else str(default).lower().removesuffix(".0")


def test_every_setting_is_listed_with_its_default(monkeypatch):
    monkeypatch.setattr(settings_module, "get_memory_limit_bytes", lambda: 1024 * GIB)
    listed = re.findall(r"^\| `KNN_(\w+)` \| `?([^|`]+)`? \|", read_section("operations", "Settings"), re.MULTILINE)
    assert sorted(listed) == sorted((name.upper(), format_default(name, value)) for name, value in IsolatedSettings())


def test_every_route_is_listed(client):
    paths = assert_success(client.get("/openapi.json"))["paths"]
    routes = {f"{method.upper()} {path}" for path, operations in paths.items() for method in operations}
    assert set(re.findall(r"^\| `([A-Z]+ /\S*)`", read_pages("api", "integrations"), re.MULTILINE)) == routes


def test_every_option_is_mentioned():
    pages = read_pages("api", "files")
    assert [
        name for name in UploadOptions.model_fields | FilePredictOptions.model_fields if f"`{name}`" not in pages
    ] == []


def test_every_error_code_is_listed():
    assert list_documented_codes("Errors") == list_source_codes(r"^\w+Error$")


def test_every_warning_code_is_listed():
    assert list_documented_codes("Warnings") == sorted(WARNING_CODES.values())


def test_every_note_code_is_listed():
    assert list_documented_codes("Notes") == list_source_codes(r"^Diagnostic$|\.add_note$")


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("penguins.csv", "new_penguins.csv"):
        shutil.copy(EXAMPLE_PATH, name)
    return tmp_path


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frame_example_predicts(shared_server, example_directory, monkeypatch, library):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    scripts = re.findall(r"```python\n(.*?)```", read_section("integrations", "Data frames"), re.DOTALL)
    (script,) = (script for script in scripts if library in script)
    variables = {}
    exec(script.replace("http://127.0.0.1:8000", shared_server.url), variables)
    labels = list(variables["predictions"]["label"])
    assert len(labels) == 344
    assert labels[0] == "Adelie"


@pytest.mark.slow
def test_command_example_scores_file(example_directory):
    script = re.search(r"```sh\n(.*?)```", read_section("integrations", "Commands without a server"), re.DOTALL)[1]
    script = re.sub("^knn", KNN, script, flags=re.MULTILINE)
    subprocess.run(["sh", "-ec", script], env=build_environment(), check=True)
    assert len((example_directory / "scored.csv").read_text().splitlines()) == 345
