"""`knn fit`, `knn predict` and `knn evaluate`."""

import json
import os
import pty
import subprocess

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from app.cli import cli
from tests.support.server import KNN, assert_success, build_environment

TABLE = "kind,x,y\n" + "".join(f"{'ab'[index >= 6]},{index}.5,{index % 3}\n" for index in range(12))
QUERIES = "y,x,note\n1,0.7,first\n2,10,second\n"


def run_command(*arguments):
    unset_variables = {name: None for name in os.environ if name.startswith("KNN_")}
    return CliRunner(env=unset_variables).invoke(cli, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def fitted_directory(tmp_path, monkeypatch):
    """A working directory with train.csv, queries.csv and model.knn."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text(TABLE)
    (tmp_path / "queries.csv").write_text(QUERIES)
    result = run_command("fit", "train.csv", "-o", "model.knn", "--label", "kind")
    assert result.exit_code == 0
    assert result.output == ""


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def test_predict_equals_service(client):
    name = assert_success(client.post_file("/models", TABLE, name="offline", label="kind"))["name"]
    expected = client.post_file("/predict/file", QUERIES, model=name, k=2, filter={"y": {"ne": 0}}).content
    assert (
        run_command("predict", "model.knn", "queries.csv", "-k", "2", "--filter", '{"y": {"ne": 0}}').stdout_bytes
        == expected
    )


def test_evaluate_equals_service(client, tmp_path):
    assert_success(client.post_file("/archives", (tmp_path / "model.knn").read_bytes(), name="evaluated"))
    path = "/models/evaluated/evaluation"
    assert json.loads(run_command("evaluate", "model.knn", "--json").stdout) == assert_success(client.get(path))
    held_out = assert_success(client.post_file(path, TABLE))
    assert json.loads(run_command("evaluate", "model.knn", "train.csv", "--json").stdout) == held_out


def test_evaluate_prints_headline():
    assert run_command("evaluate", "model.knn").stdout.startswith("accuracy ")


def test_predict_in_pipeline_is_silent_and_leaves_no_file(tmp_path):
    command = [KNN, "predict", "model.knn", "-"]
    result = subprocess.run(command, input=QUERIES, env=build_environment(), capture_output=True, text=True, check=True)
    assert [line.split(",")[3] for line in result.stdout.splitlines()] == ["prediction", "a", "b"]
    assert result.stderr == ""
    assert list_files(tmp_path) == ["model.knn", "queries.csv", "train.csv"]


@pytest.mark.slow
def test_fit_on_terminal_shows_progress_and_summary():
    controller, terminal = pty.openpty()
    command = [KNN, "fit", "train.csv", "-o", "model.knn", "--label", "kind"]
    subprocess.run(command, env=build_environment(), stderr=terminal, check=True)
    output = os.read(controller, 10_000).decode()
    os.close(terminal)
    os.close(controller)
    assert "Writing the archive..." in output
    assert "train: 12 rows" in output


def test_predict_selects_format_by_extension():
    assert run_command("predict", "model.knn", "queries.csv", "-o", "out.parquet").exit_code == 0
    assert pyarrow.parquet.read_table("out.parquet")["prediction"].to_pylist() == ["a", "b"]


def test_predict_with_invalid_line_exits_3(tmp_path):
    (tmp_path / "queries.csv").write_text(QUERIES + "1,tall,third\n")
    result = run_command("predict", "model.knn", "queries.csv", "-o", "out.csv")
    assert result.exit_code == 3
    assert "1 of 3 rows" in result.stderr
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4


def test_failed_predict_keeps_previous_output(tmp_path):
    (tmp_path / "out.csv").write_text("previous")
    (tmp_path / "queries.csv").write_text("x,z,note\n1,2,a\n")
    assert run_command("predict", "model.knn", "queries.csv", "-o", "out.csv").exit_code == 1
    assert (tmp_path / "out.csv").read_text() == "previous"
    assert list_files(tmp_path) == ["model.knn", "out.csv", "queries.csv", "train.csv"]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected"),
    [
        ("fit train.csv -o new.knn --label knid", 1, "--label"),
        ("fit train.csv -o train.csv", 2, "also an input"),
        ("fit train.csv -o absent/new.knn", 2, "does not exist"),
        ("predict model.knn queries.csv -k 99", 1, "--k"),
        ("predict model.knn queries.csv --filter {", 2, "--filter"),
        ("predict train.csv queries.csv", 1, "archive"),
        ("evaluate model.knn --sheet 2", 2, "--sheet"),
    ],
)
def test_error_names_flag_and_no_route(arguments, exit_code, expected):
    result = run_command(*arguments.split())
    assert result.exit_code == exit_code
    assert expected in result.stderr
    assert "POST /" not in result.stderr
