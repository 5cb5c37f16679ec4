"""The one declaration of each option for fitting and for predicting. The CLI imports it, so it avoids numpy."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, WrapValidator

from app.core.errors import InvalidInputError

type Metric = Literal["euclidean", "manhattan", "chebyshev", "cosine", "minkowski"]
type Scale = Literal["none", "standard", "minmax", "learned", "embedding"]
type VoteWeighting = Literal["uniform", "distance", "softmax"]

HYPERPARAMETER_NAMES = ("k", "metric", "scale", "weights")
SINGLE_COLUMN_OPTIONS = ("key", "sample_weight", "group", "time")
MAX_WEIGHT = 1e100
MAX_EXCLUDED_ID_COUNT = 100_000


def _validate_k(value: object, validate: Callable[[object], object]) -> object:
    """Give one message in place of one for each member of the union."""
    try:
        return validate("" if isinstance(value, bool) else value)
    except ValueError:
        raise ValueError("give 'auto' or a whole number from 1 up") from None


def _validate_class_weights(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("give 'balanced' or an object of weights from 0 up, such as {\"yes\": 4}") from None


Weight = Annotated[float, Field(ge=0, le=MAX_WEIGHT)]
Distance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ClassWeights = Annotated[Literal["balanced"] | dict[str, Weight], WrapValidator(_validate_class_weights)]
_CLASS_WEIGHTS_DESCRIPTION = "`balanced` or `{class: weight}`. The label then maximizes weight x probability."


class FitOptions(BaseModel):
    """How a model measures distances, votes and is validated. A setting that is `auto` is chosen from the rows."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    k: Annotated[Annotated[int, Field(ge=1)] | Literal["auto"], WrapValidator(_validate_k)] = Field(
        default="auto",
        description="How many neighbours vote: `auto`, or 1 up to the number of rows.",
        examples=["auto"],
    )
    metric: Literal["auto", "euclidean", "manhattan", "chebyshev", "cosine", "minkowski"] = Field(
        default="auto", description="How the columns' differences are combined into a distance."
    )
    scale: Literal["auto", "none", "standard", "minmax", "learned", "embedding"] = Field(
        default="auto", description="How columns are scaled. `learned` and `embedding` are fitted to the labels."
    )
    weights: Literal["auto", "uniform", "distance", "softmax"] = Field(
        default="auto", description="A vote is multiplied by 1, by 1 / distance, or by exp(-distance)."
    )
    p: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = Field(
        default=None, description="The order of the `minkowski` metric, from 1 up."
    )
    geo: str | list[str] | None = Field(
        default=None,
        description="`LATITUDE,LONGITUDE`: two columns in degrees, measured by great-circle distance in km.",
    )
    column_weights: dict[str, Weight] | None = Field(
        default=None, description="`{column: weight}`. Other columns have weight 1."
    )
    sample_weight: str | None = Field(default=None, description="A column of numbers that multiplies each row's vote.")
    class_weights: ClassWeights | None = Field(default=None, description=_CLASS_WEIGHTS_DESCRIPTION)
    key: str | None = Field(default=None, description="A column that identifies each row. It is not measured.")
    group: str | None = Field(
        default=None, description="A column. In validation, rows of one group never vote for each other."
    )
    time: str | None = Field(
        default=None, description="A date or number column. In validation, only earlier rows vote."
    )
    validation: Literal["auto", "random"] = Field(
        default="auto", description="`random` treats rows as independent, whatever groups and dates they have."
    )
    refit: Literal["auto", "manual"] = Field(
        default="auto", description="`auto` refits an automatic model once a quarter of its rows have changed."
    )

    @property
    def auto_names(self) -> list[str]:
        """The hyperparameters that are left to `auto`."""
        return [name for name in HYPERPARAMETER_NAMES if getattr(self, name) == "auto"]

    @property
    def is_manual(self) -> bool:
        return not self.auto_names

    @property
    def depends_on_labels(self) -> bool:
        """Whether the labels influence the fit."""
        return not self.is_manual or self.scale in ("learned", "embedding")

    @property
    def requested_metric(self) -> Metric | None:
        if self.metric == "auto":
            return None if self.p is None else "minkowski"
        return self.metric

    def get_reserved_columns(self) -> dict[str, str]:
        """Return the column text of each option that names columns for a special use."""
        reserved = {name: text for name in SINGLE_COLUMN_OPTIONS if (text := getattr(self, name))}
        if self.geo:
            reserved["geo"] = self.geo if isinstance(self.geo, str) else ",".join(self.geo)
        return reserved

    def resolve_columns(self, resolve_name: Callable[[str, str], str]) -> Self:
        """Return a copy that has exact column names.

        Args:
            resolve_name: Maps a user's text and the option's name to a column's name, or raises an error.
        """
        changes: dict[str, Any] = {}
        for name in SINGLE_COLUMN_OPTIONS:
            text = getattr(self, name)
            changes[name] = resolve_name(text, name) if text else None
        geo_texts = self.geo.split(",") if isinstance(self.geo, str) and self.geo else self.geo
        changes["geo"] = [resolve_name(text, "geo") for text in geo_texts] if geo_texts else None
        weights = self.column_weights or {}
        changes["column_weights"] = {resolve_name(text, "column_weights"): weights[text] for text in weights} or None
        return self.model_copy(update=changes)

    def find_conflict(self) -> InvalidInputError | None:
        """Return the error for the first two options that cannot be combined."""
        metric = self.requested_metric
        conflicts = [
            ("p", metric == "minkowski" and self.p is None, "metric=minkowski needs 'p', a number from 1 up."),
            ("p", metric != "minkowski" and self.p is not None, f"'p' is for metric=minkowski, not {metric}."),
            (
                "metric",
                self.scale == "embedding" and metric not in (None, "euclidean"),
                f"scale=embedding uses Euclidean distance, so 'metric' cannot be {metric}.",
            ),
            (
                "column_weights",
                bool(self.column_weights) and self.scale in ("learned", "embedding"),
                f"scale={self.scale} learns the weights, so 'column_weights' needs scale none, standard or minmax.",
            ),
            ("geo", bool(self.geo) and metric == "cosine", "'geo' cannot be combined with metric=cosine."),
        ]
        for field, has_conflict, message in conflicts:
            if has_conflict:
                return InvalidInputError("bad_option", message, field=field)
        return None


class PredictOptions(BaseModel):
    """The options of one prediction request."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    k: Annotated[int, Field(ge=1)] | None = Field(default=None, description="By default, the model's.")
    detail: Literal["label", "neighbors", "rows", "columns"] = Field(
        default="rows",
        description="Each level adds to the last: the neighbours, their rows, and each column's contribution.",
    )
    max_distance: Distance | None = Field(
        default=None, description="Only rows this near count. It is in scaled units, as distances are."
    )
    max_km: Distance | None = Field(default=None, description="Only rows within this great-circle distance count.")
    filter: dict[str, Any] | None = Field(
        default=None, description='Conditions that rows must meet, such as `{"city": "York", "rooms": {"gte": 2}}`.'
    )
    exclude_ids: Annotated[list[int], Field(max_length=MAX_EXCLUDED_ID_COUNT)] | None = Field(
        default=None, description="Ids of rows that are neither listed nor counted."
    )
    class_weights: ClassWeights | None = Field(default=None, description=_CLASS_WEIGHTS_DESCRIPTION)
    coverage: Annotated[float, Field(ge=0.5, le=0.999)] | None = Field(
        default=None,
        description="Adds a set of classes, or an interval, that holds the true label with this probability.",
    )

    @cached_property
    def cache_key(self) -> str:
        """Equal exactly when all the options are."""
        return repr(self.model_dump())

    def __hash__(self) -> int:
        return hash(self.cache_key)
