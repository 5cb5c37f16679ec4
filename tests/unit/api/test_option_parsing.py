"""Options that are written as text."""

import pytest

from app.core.errors import InvalidInputError
from app.services.option_parsing import parse_text_options
from app.services.options import PredictRequestOptions, UploadOptions


@pytest.mark.parametrize(
    ("options_class", "name", "text", "expected"),
    [
        (PredictRequestOptions, "k", "3", 3),
        (PredictRequestOptions, "k", "", None),
        (PredictRequestOptions, "model", "[1]", "[1]"),
        (PredictRequestOptions, "filter", '{"x": {"lt": 2}}', {"x": {"lt": 2}}),
        (PredictRequestOptions, "exclude_ids", "[1, 2]", [1, 2]),
        (PredictRequestOptions, "class_weights", "balanced", "balanced"),
        (PredictRequestOptions, "class_weights", '{"a": 2}', {"a": 2}),
        (UploadOptions, "header", "false", False),
        (UploadOptions, "separator", " ", " "),
        (UploadOptions, "ignore", "a,b", "a,b"),
        (UploadOptions, "ignore", '["a,b"]', ["a,b"]),
        (UploadOptions, "ignore", "[mm] length", "[mm] length"),
    ],
)
def test_parse_text_options_converts_by_field_type(options_class, name, text, expected):
    assert getattr(parse_text_options(options_class, {name: text}), name) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [("filter", "{x: 1}"), ("filter", "[1]"), ("exclude_ids", '["a"]'), ("class_weights", "{"), ("k", "0")],
)
def test_parse_text_options_names_invalid_field(name, text):
    with pytest.raises(InvalidInputError) as error:
        parse_text_options(PredictRequestOptions, {name: text})
    assert error.value.location == {"field": name}
