"""Registers the commands."""

import typer

from app.cli.maintenance import back_up_models, check_models
from app.cli.offline import evaluate_model, fit_model, predict_file
from app.cli.serve import serve_models

cli = typer.Typer(
    help="Exact, explainable nearest-neighbour predictions, over HTTP or from files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.command("serve")(serve_models)
cli.command("fit")(fit_model)
cli.command("predict")(predict_file)
cli.command("evaluate")(evaluate_model)
cli.command("check")(check_models)
cli.command("backup")(back_up_models)
