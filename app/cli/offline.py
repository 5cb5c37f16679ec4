"""`knn fit`, `knn predict` and `knn evaluate`, which need no server and no data directory."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from app.cli.console import EXIT_INVALID_ROWS, EXIT_USAGE, exit_on_error, print_status, show_progress
from app.cli.files import STANDARD_STREAM, check_output_path, open_input, write_output
from app.cli.flags import add_option_flags, drop_absent_flags, make_missing_file_error
from app.services.option_parsing import parse_text_options
from app.services.options import FilePredictOptions, TableFormat, UploadOptions
from app.settings import Settings
from app.tables import ReadOptions

_FORMAT_BY_SUFFIX = {f".{table_format}": table_format for table_format in TableFormat} | {
    ".ndjson": TableFormat.JSON_LINES,
    ".arrow": TableFormat.ARROW,
}

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An archive from knn fit or from a server.", exists=True, dir_okay=False)
]
_TABLE_ARGUMENT: dict[str, Any] = {"exists": True, "dir_okay": False, "allow_dash": True}


@add_option_flags(UploadOptions, "Options for FILE", exclude=["replace"])
def fit_model(
    file: Annotated[Path, typer.Argument(help="A labelled table, or - for standard input.", **_TABLE_ARGUMENT)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The archive to write, such as model.knn.")],
    **flags: Any,
) -> None:
    """Fit a model to a table, and save it as an archive."""
    from app.cli.summaries import format_model_summary
    from app.services import archives, fitting
    from app.services.model_card import build_model_card

    with exit_on_error(EXIT_USAGE):
        options = parse_text_options(UploadOptions, drop_absent_flags(flags))
        name = options.resolve_model_name(output.name if file == STANDARD_STREAM else file.name)
        check_output_path(output, file)
    with exit_on_error(), show_progress() as report_progress, open_input(file) as table_file:
        content = fitting.fit_file(table_file, name, options, _read_limits(), report_progress)
        report_progress("Writing the archive")
        write_output(output, archives.write_archive(content))
    if sys.stderr.isatty():
        print_status(format_model_summary(build_model_card(content.model)))


@add_option_flags(FilePredictOptions, "Options for FILE", exclude=["model"])
def predict_file(
    model_path: ModelPath,
    file: Annotated[Path, typer.Argument(help="The rows to predict, or - for standard input.", **_TABLE_ARGUMENT)],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write.", show_default="standard output")
    ] = STANDARD_STREAM,
    table_format: Annotated[
        TableFormat | None, typer.Option("--format", show_default="by the extension of --output, or csv")
    ] = None,
    **flags: Any,
) -> None:
    """Predict every line of a file. The exit code is 3 if some lines have an error instead of a prediction."""
    from app.services import archives
    from app.services.file_predictions import FilePredictor
    from app.services.table_formats import write_tables

    table_format = table_format or _FORMAT_BY_SUFFIX.get(output.suffix.lower(), TableFormat.CSV)
    with exit_on_error(EXIT_USAGE):
        options = parse_text_options(FilePredictOptions, drop_absent_flags(flags))
        check_output_path(output, model_path, file)
    prints_to_terminal = output == STANDARD_STREAM and sys.stdout.isatty()
    with (
        exit_on_error(),
        show_progress(enabled=not prints_to_terminal) as report_progress,
        open_input(file) as table_file,
    ):
        report_progress("Loading the model")
        limits = _read_limits()
        model = archives.load_archive(model_path, limits)
        predictor: FilePredictor = FilePredictor(
            model.predictor, options, table_format, lambda _: report_progress(f"Predicting row {predictor.row_count:,}")
        )
        write_output(
            output, write_tables(_prefetch(predictor.iterate_tables(table_file, options, limits)), table_format)
        )
    if predictor.error_count:
        print_status(f"{predictor.error_count:,} of {predictor.row_count:,} rows have no prediction. See 'error'.")
        raise typer.Exit(EXIT_INVALID_ROWS)


@add_option_flags(ReadOptions, "Options for FILE")
def evaluate_model(
    model_path: ModelPath,
    file: Annotated[
        Path | None, typer.Argument(help="Labelled rows. Without them, cross-validate.", **_TABLE_ARGUMENT)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole evaluation as JSON.")] = False,
    **flags: Any,
) -> None:
    """Measure a model's quality."""
    from app.cli.summaries import format_evaluation
    from app.services import archives, evaluations

    flags = drop_absent_flags(flags)
    with exit_on_error(EXIT_USAGE):
        options = parse_text_options(ReadOptions, flags)
        if flags and file is None:
            raise make_missing_file_error(flags)
    with exit_on_error(), show_progress() as report_progress:
        report_progress("Loading the model")
        limits = _read_limits()
        model = archives.load_archive(model_path, limits)
        if file is None:
            report_progress("Cross-validating")
            evaluation = evaluations.compute_evaluation(model)
        else:
            with open_input(file) as table_file:
                evaluation = evaluations.evaluate_file(model, table_file, options, limits, report_progress)
    evaluation_json = msgspec.json.encode(evaluation)
    typer.echo(evaluation_json if as_json else format_evaluation(evaluation_json))


def _prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Produce each item in another thread while the caller processes the previous one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


def _read_limits() -> Settings:
    """The default limits on rows and bytes protect a shared server. A command has them only if they are set."""
    settings = Settings()
    names = {"max_rows", "max_unpacked_bytes"} - settings.model_fields_set
    return settings.model_copy(update=dict.fromkeys(names, sys.maxsize))
