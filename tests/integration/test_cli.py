"""`knn serve`: its output, and the cases in which it does not start."""

import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from app.cli import cli
from app.server.run import ensure_api_key
from app.services.option_parsing import parse_text_options
from app.services.options import UploadOptions
from tests.support.server import IsolatedSettings, SubprocessServer, assert_success, build_environment

TABLE = "kind,x\na,0.5\na,1.5\nb,8.5\nb,9.5\n"


def run_failing_serve(directory, *arguments, **variables):
    """Return the error output of a `knn serve` that must not start."""
    environment = {f"KNN_{name.upper()}": None for name in IsolatedSettings.model_fields} | variables
    arguments = ["serve", "--port", "0", "--data-dir", str(directory / "models"), *arguments]
    result = CliRunner(env=environment).invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code != 0
    return result.stderr


@pytest.mark.slow
def test_serve_keeps_edits_until_file_is_replaced(tmp_path):
    path = tmp_path / "sizes.csv"
    path.write_text(TABLE)
    arguments = str(path), "--label", "kind", "--k", "1"
    with SubprocessServer(tmp_path, *arguments) as server:
        assert "sizes: 4 rows, predicting 'kind' (2 classes)" in server.log
        assert "accuracy 100.0%" in server.log
        assert_success(server.client.post("/models/sizes/rows", json={"rows": [{"kind": "c", "x": 5}]}))
    with SubprocessServer(tmp_path, *arguments) as server:
        assert server.client.predict_one("sizes", [5])["label"] == "c"
    path.write_text(TABLE + "b,7.5\n")
    assert "--replace" in run_failing_serve(tmp_path, *arguments)
    with SubprocessServer(tmp_path, *arguments, "--replace") as server:
        assert assert_success(server.client.get("/models/sizes"))["classes"] == {"a": 2, "b": 3}


def test_options_serialize_as_in_stored_source_digests():
    flags = {"header": True, "k": "3", "ignore": "a,b", "label": "y", "scale": "none", "task": "regression"}
    expected = '{"label":"y","ignore":"a,b","task":"regression","k":3,"scale":"none","header":true}'
    assert parse_text_options(UploadOptions, flags).model_dump_json(exclude_defaults=True) == expected


def test_ensure_api_key_generates_random_key_for_public_address():
    settings, key = ensure_api_key("0.0.0.0", IsolatedSettings())
    assert len(key) >= 32
    assert settings.api_key.get_secret_value() == key
    assert ensure_api_key("::", IsolatedSettings())[1] != key


@pytest.mark.parametrize(
    ("address", "values"), [("127.0.0.1", {}), ("0.0.0.0", {"no_auth": True}), ("0.0.0.0", {"read_key": "mine"})]
)
def test_ensure_api_key_keeps_safe_or_explicit_settings(address, values):
    settings = IsolatedSettings(**values)
    assert ensure_api_key(address, settings) == (settings, None)


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["--example", "--metric", "near"], {}, "Error: --metric: "),
        (["--label", "kind"], {}, "--label is an option for a FILE"),
        (["--memory", "--workers", "2"], {}, "one process"),
        ([], {"KNN_MAX_ROWS": "lots"}, "KNN_MAX_ROWS"),
        ([], {"KNN_WORKERS": "0"}, "KNN_WORKERS"),
    ],
)
def test_serve_names_invalid_setting(tmp_path, arguments, variables, expected):
    assert expected in run_failing_serve(tmp_path, *arguments, **variables)


def test_serve_names_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert f"port {port}" in run_failing_serve(tmp_path, "--port", port)


def test_help_imports_no_numeric_library():
    script = "import sys, app.cli; print(*{'numpy', 'pyarrow', 'sqlalchemy', 'fastapi'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], env=build_environment(), text=True).split() == []


def test_entry_points_import_neither_pandas_nor_scipy_linalg():
    script = "import sys, app.cli, app.main; print(*{'pandas', 'scipy.linalg'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], env=build_environment(), text=True).split() == []
