"""Plain-text summaries of a model and of its evaluation."""

import msgspec

from app.core.messages import format_value, format_values
from app.services.model_card import ModelCard

_MAX_NOTES = 5


def format_model_summary(card: ModelCard, evaluation_json: bytes | None = None) -> str:
    """Return the label, features, notes and settings of a model, and its quality if that is given."""
    target = f"{len(card.classes):,} classes" if card.classes else "a number"
    lines = [
        f"Model     {card.name}: {card.rows:,} rows, predicting {format_value(card.label)} ({target})",
        f"Features  {format_values(card.features)}",
        *(f"Note      {note.message}" for note in card.notes[:_MAX_NOTES]),
    ]
    if len(card.notes) > _MAX_NOTES:
        lines.append(f"          {len(card.notes) - _MAX_NOTES} more notes are in the model's card.")
    settings = [
        f"{name}={value} (chosen)" if name in card.chosen else f"{name}={value}"
        for name, value in msgspec.to_builtins(card.settings).items()
        if value is not None
    ]
    lines.append(f"Settings  {', '.join(settings)}")
    if evaluation_json:
        lines.append(f"Quality   cross-validated {_format_headline(evaluation_json)}")
    return "\n".join(lines)


def format_evaluation(evaluation_json: bytes) -> str:
    """Return the headline of an evaluation, followed by each of its single-valued fields."""
    fields = {
        name: value
        for name, value in msgspec.json.decode(evaluation_json).items()
        if isinstance(value, str | int | float)
    }
    name_width = max(map(len, fields))
    lines = [
        f"{name:{name_width}}  {format(value, '.4g' if isinstance(value, float) else '')}"
        for name, value in fields.items()
    ]
    return "\n".join([_format_headline(evaluation_json), "", *lines])


def _format_headline(evaluation_json: bytes) -> str:
    """Return the accuracy or RMSE of an evaluation, with its confidence interval and its baseline."""
    evaluation = msgspec.json.decode(evaluation_json)
    metric, number_format = ("rmse", ".4g") if evaluation.get("accuracy") is None else ("accuracy", ".1%")
    numbers = (evaluation[metric], *evaluation["interval"], evaluation["baseline"])
    value, low, high, baseline = (format(number, number_format) for number in numbers)
    return f"{metric} {value} ({low} to {high}), against {baseline} for a constant guess"
