"""The model with which `knn serve FILE` starts."""

from pathlib import Path

from app.cli.console import print_status
from app.cli.summaries import format_model_summary
from app.core.errors import ConflictError, InvalidInputError
from app.core.messages import format_value
from app.core.progress import ignore_progress
from app.registry.model_version import ModelVersion
from app.registry.registry import ModelRegistry
from app.services import evaluations, models
from app.services.files import compute_file_digest
from app.services.model_card import build_model_card
from app.services.options import UploadOptions

_MIN_PROGRESS_FILE_BYTES = 2**20


def load_or_create_model(registry: ModelRegistry, path: Path, options: UploadOptions) -> ModelVersion:
    """Create the model and print its summary. A stored model from the same file and options is kept, with its edits."""
    name = options.resolve_model_name(path.name)
    progress = _print_step if path.stat().st_size > _MIN_PROGRESS_FILE_BYTES else ignore_progress
    with path.open("rb") as file:
        options_json = options.model_dump_json(exclude={"name", "replace"}, exclude_defaults=True)
        source_digest = compute_file_digest(file, options_json).hex()
        if options.replace or registry.store.get_version(name) is None:
            model = models.create_model(registry, file, name, options, progress, source_digest)
            progress("Cross-validating")
            evaluation = _try_evaluate(registry, name)
        else:
            model = registry.wait_for_model(name, progress)
            evaluation = evaluations.get_cached_evaluation(registry, name)
    if model.source_digest != source_digest:
        raise ConflictError(
            "model_exists",
            f"A model named {format_value(name)} is stored, but was not created from this file with these options. "
            "Add --replace to replace it and its edits, or choose another --name.",
        )
    print_status(format_model_summary(build_model_card(model), evaluation.content if evaluation else None))
    return model


def _print_step(step: str) -> None:
    print_status(f"  {step}...")


def _try_evaluate(registry: ModelRegistry, name: str) -> evaluations.StoredEvaluation | None:
    try:
        return evaluations.get_or_compute_evaluation(registry, name)
    except InvalidInputError:  # a table with one row
        return None
