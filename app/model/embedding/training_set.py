"""The training rows, as standardized inputs in groups that share a gate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.arrays import BoolArray, Float32Array, Float64Array, Int64Array, compute_root_mean_square
from app.model.embedding.inputs import BIN_UNIT, SMALL_TABLE_BIN_COUNT, VALUE_UNIT, InputEncoder, Inputs
from app.model.embedding.network import Network
from app.model.features import Examples

BIN_NORM = 2.0  # the maximum norm of the bins of one column
VECTOR_NORM = 4.0  # root mean square norm of a standardized vector, where a number's is 1
CONTRAST_GAIN = 0.3
MAX_CONTRAST_VARIANCE = 0.2
MIN_CONTRAST_VARIANCE = 1e-5
CONTRAST_VARIANCE_OFFSET = 1e-3
MIN_CONTRAST_ROWS_PER_COLUMN = 100
_STATISTICS_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Inputs and labels, with the affine map that was applied to the encoder's units.

    The units are (encoded - means) * gains, followed by the contrasts. A contrast is a whitened direction of low
    variance among the numbers, such as the difference of two correlated columns, which gradient descent would
    otherwise be slow to find.

    Attributes:
        labels: Class codes, or standardized targets.
        contrasts: Shape (encoded_unit_count, contrast_count).
        group_offsets: The units and levels of gate g are group_offsets[g] to group_offsets[g + 1].
        is_primary: For each unit and level, whether it starts with random weights. Bins and contrasts start at 0.
    """

    inputs: Inputs
    labels: Float32Array
    is_regression: bool
    term_counts: tuple[int, ...]
    means: Float32Array
    gains: Float32Array
    contrasts: Float32Array
    group_offsets: Int64Array
    is_primary: BoolArray

    @classmethod
    def build(cls, examples: Examples, encoder: InputEncoder, *, is_regression: bool) -> Self:
        """Encode `examples`, which must be in random order."""
        inputs = encoder.encode(examples.features)
        units = inputs.units
        kinds = encoder.units["kind"]
        columns = encoder.layout.column_index_by_slot[encoder.units["slot"]]
        widths = np.array([column.width for column in encoder.layout.columns])[columns]
        is_number = (kinds == VALUE_UNIT) & (widths == 1)

        means = units.mean(axis=0, dtype=np.float64).astype(np.float32)
        _, unit_groups, unit_group_sizes = np.unique(
            2 * columns + (kinds == BIN_UNIT), return_inverse=True, return_counts=True
        )
        bin_gains = BIN_NORM / np.sqrt(np.maximum(unit_group_sizes[unit_groups], SMALL_TABLE_BIN_COUNT))
        gains = np.where(kinds == BIN_UNIT, bin_gains, np.minimum(VECTOR_NORM / np.sqrt(widths), 1)).astype(np.float32)
        gains[is_number] /= np.maximum(units[:, is_number].std(axis=0), 0.1)
        units -= means
        units *= gains
        number_contrasts = _find_contrasts(units[:_STATISTICS_ROW_COUNT, is_number])
        contrast_count = number_contrasts.shape[1]
        contrasts = np.zeros((len(kinds), contrast_count), np.float32)
        contrasts[is_number] = number_contrasts
        if contrast_count:
            units = np.hstack([units, units @ contrasts])

        group_sizes = [0, *unit_group_sizes, *[1] * contrast_count, *np.diff(encoder.level_offsets)]
        has_own_code = [code >= 0 for codes in encoder.level_codes for code in codes]
        return cls(
            inputs=inputs._replace(units=units),
            labels=(_standardize(examples.labels) if is_regression else examples.labels).astype(np.float32),
            is_regression=is_regression,
            term_counts=tuple(vectorizer.term_count for vectorizer in encoder.vectorizers),
            means=means,
            gains=gains,
            contrasts=contrasts,
            group_offsets=np.cumsum(group_sizes),
            is_primary=np.array([*(kinds != BIN_UNIT), *[False] * contrast_count, *has_own_code], bool),
        )

    def convert_network(self, network: Network) -> Network:
        """Convert a network over these inputs to the equivalent one over the encoder's inputs."""
        unit_count, contrast_count = self.contrasts.shape
        unit_weights, contrast_weights, level_weights = np.split(
            network.input_weights, [unit_count, unit_count + contrast_count]
        )
        unit_weights = (unit_weights + self.contrasts @ contrast_weights) * self.gains[:, None]
        biases = network.biases - self.means @ unit_weights
        return Network(np.vstack([unit_weights, level_weights]), biases, network.output_weights, network.term_weights)


def _standardize(targets: Float64Array) -> Float64Array:
    centered = targets - targets.mean()
    return np.asarray(centered / (compute_root_mean_square(centered) or 1.0))


def _find_contrasts(numbers: Float32Array) -> Float32Array:
    """Return shape (column_count, contrast_count), for centered `numbers`. With few rows, contrasts only add noise."""
    row_count, column_count = numbers.shape
    if column_count < 2 or row_count < MIN_CONTRAST_ROWS_PER_COLUMN * column_count:
        return np.zeros((column_count, 0), np.float32)
    variances, directions = np.linalg.eigh(np.cov(numbers.T))
    is_kept = (variances > MIN_CONTRAST_VARIANCE) & (variances < MAX_CONTRAST_VARIANCE)
    whitened = directions[:, is_kept] / np.sqrt(variances[is_kept] + CONTRAST_VARIANCE_OFFSET)
    return np.asarray(CONTRAST_GAIN * whitened, np.float32)
