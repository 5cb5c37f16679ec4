"""Trains one member of the ensemble, with gradients derived by hand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.arrays import BoolArray, Float32Array, Int32Array, Int64Array
from app.core.jit import jit_fastmath_kernel
from app.model.embedding.inputs import Inputs
from app.model.embedding.loss import compute_gradients, predict_queries
from app.model.embedding.network import Network
from app.model.embedding.optimizer import Parameter
from app.model.embedding.training_set import TrainingSet

type VoterMask = Callable[[Int64Array, Int64Array], BoolArray]
"""Given query rows and voter rows, returns shape (query_count, voter_count): whether each may vote for each."""

LEARNING_RATE = 0.013
TERM_LEARNING_RATE = 0.03
GATE_LEARNING_RATE = 0.065
GATE_PENALTY = 2.0  # of the sum of the gates, against the total loss of the training rows
GROUP_SHRINKAGE = 3.0  # divided by the square root of the row count
TERM_PENALTY = 0.3  # ridge, against the total loss of the training rows
TERM_DROPOUT_RATE = 0.6  # without it, the training rows are memorized and vote with no gradation
MAX_LOG_GATE = 5.0
DROPOUT_RATE = 0.15
INITIAL_LINEAR_NORM = 1.0
INITIAL_BIAS_SCALE = 0.3
INITIAL_OUTPUT_SCALE = 0.2
INITIAL_TERM_SCALE = 0.1
MIN_RESIDUAL_SCALE = 0.02
RESIDUAL_AVERAGING_RATE = 0.2
_STANDARD_DEVIATIONS_PER_MEAN_DEVIATION = 1.25  # of a normal distribution
_DROPOUT_OFFSET_COUNT = 1024


@dataclass(frozen=True)
class TrainingPlan:
    """The sizes that depend on the table.

    Attributes:
        batch_size: The voters of one step. The first `query_count` of them are also its queries.
        steps_per_round: The steps between two validations.
        validation_size: The maximum number of validation queries per member. They have twice as many voters.
    """

    dimension: int
    hidden_size: int
    batch_size: int
    query_count: int
    steps_per_round: int
    max_round_count: int
    validation_size: int


class MemberTrainer:
    """The parameters of one network, and the rows that train and validate it."""

    def __init__(
        self, data: TrainingSet, is_held_out: BoolArray, can_vote: VoterMask, plan: TrainingPlan, *, seed: int
    ) -> None:
        self._data = data
        self._can_vote = can_vote
        self._plan = plan
        self._random = np.random.default_rng(seed)
        self._training_rows = np.flatnonzero(~is_held_out)
        self._pending_rows = self._training_rows[:0]
        self._residual_scale = 1.0 if data.is_regression else None
        self.validation_rows = np.flatnonzero(is_held_out)[: plan.validation_size]
        self._validation_voters = self._training_rows[: 2 * plan.validation_size]
        self._validation_mask = can_vote(self.validation_rows, self._validation_voters)

        # Drawing a new mask would cost as much as the rest of a step, so each step takes a window of this one.
        mask_shape = (_DROPOUT_OFFSET_COUNT + plan.batch_size, plan.hidden_size)
        is_kept = self._random.random(mask_shape, np.float32) >= DROPOUT_RATE
        self._dropout_factors = is_kept * np.float32(1 / (1 - DROPOUT_RATE))
        self._initialize_parameters()

    def _initialize_parameters(self) -> None:
        data = self._data
        dimension = self._plan.dimension
        hidden_size = self._plan.hidden_size
        row_count = max(len(self._training_rows), 1)

        def draw_weights(scale: float, *shape: int) -> Float32Array:
            return self._random.standard_normal(shape, np.float32) * np.float32(scale)

        units = data.inputs.units[: self._plan.batch_size]
        squared_norm = np.square(units).mean(axis=0) @ data.is_primary[: units.shape[1]] + data.inputs.levels.shape[1]
        input_scale = 1 / np.sqrt(max(squared_norm, 1))

        def build_input_layer(scale: float, width: int) -> Parameter:
            weights = draw_weights(scale * input_scale, len(data.is_primary), width) * data.is_primary[:, None]
            shrinkage = GROUP_SHRINKAGE / np.sqrt(row_count)
            return Parameter(weights, LEARNING_RATE, group_offsets=data.group_offsets, shrinkage=shrinkage)

        self._linear = build_input_layer(INITIAL_LINEAR_NORM / np.sqrt(dimension), dimension)
        self._hidden = build_input_layer(1, hidden_size)
        self._biases = Parameter(draw_weights(INITIAL_BIAS_SCALE, hidden_size), LEARNING_RATE)
        output_weights = draw_weights(INITIAL_OUTPUT_SCALE / np.sqrt(hidden_size), hidden_size, dimension)
        self._output = Parameter(output_weights, LEARNING_RATE)
        self._terms = [
            Parameter(
                draw_weights(INITIAL_TERM_SCALE, term_count, dimension),
                TERM_LEARNING_RATE,
                ridge_penalty=TERM_PENALTY / row_count,
            )
            for term_count in data.term_counts
        ]
        # A group's gate scales both layers. Its second gate scales only the hidden layer, so it can turn additive.
        self._log_gates = Parameter(np.zeros(len(data.group_offsets) - 1, np.float32), GATE_LEARNING_RATE)
        self._log_hidden_gates = Parameter(self._log_gates.value, GATE_LEARNING_RATE)
        self._gate_penalty = np.float32(GATE_PENALTY / row_count)

    def train_round(self) -> None:
        if len(self._training_rows) > 1:
            for _ in range(self._plan.steps_per_round):
                self._train_batch(self._draw_batch())

    def get_network(self) -> Network:
        """Return a copy of the averaged parameters, as a network over the training set's inputs."""
        return Network(
            np.hstack([self._linear.average, self._hidden.average]),
            np.concatenate([np.zeros(self._plan.dimension, np.float32), self._biases.average]),
            self._output.average.copy(),
            tuple(parameter.average.copy() for parameter in self._terms),
        )

    def predict_validation_rows(self, sharpnesses: Float32Array) -> Float32Array:
        """See `predict_queries`."""
        if not self._validation_mask.size:
            return np.zeros((len(sharpnesses), len(self.validation_rows)), np.float32)
        rows = np.concatenate([self.validation_rows, self._validation_voters])
        outputs, _ = self._compute_outputs(self._data.inputs.take(rows), is_training=False)
        queries, voters = np.split(outputs, [len(self.validation_rows)])
        query_labels, voter_labels = np.split(self._data.labels[rows], [len(queries)])
        return predict_queries(
            queries,
            query_labels,
            voters,
            voter_labels,
            self._validation_mask,
            sharpnesses,
            is_regression=self._data.is_regression,
        )

    def _draw_batch(self) -> Int64Array:
        if len(self._pending_rows) < self._plan.batch_size:
            self._pending_rows = self._random.permutation(self._training_rows)
        rows = self._pending_rows[: self._plan.batch_size]
        self._pending_rows = self._pending_rows[len(rows) :]
        return rows

    def _compute_outputs(self, inputs: Inputs, *, is_training: bool) -> tuple[Float32Array, Float32Array]:
        """Return the outputs and the hidden activations."""

        def get_weights(parameter: Parameter) -> Float32Array:
            return parameter.value if is_training else parameter.average

        hidden = _multiply_inputs(inputs, get_weights(self._hidden))
        hidden += get_weights(self._biases)
        np.maximum(hidden, 0, out=hidden)
        if is_training:
            offset = self._random.integers(_DROPOUT_OFFSET_COUNT)
            hidden *= self._dropout_factors[offset : offset + len(hidden)]
        outputs = _multiply_inputs(inputs, get_weights(self._linear))
        outputs += hidden @ get_weights(self._output)
        for terms, parameter in zip(inputs.terms, self._terms, strict=True):
            outputs += terms.multiply(get_weights(parameter))
        return outputs, hidden

    def _train_batch(self, rows: Int64Array) -> None:
        inputs = self._data.inputs.take(rows)
        for terms in inputs.terms:
            is_kept = self._random.random(len(terms.values), np.float32) >= TERM_DROPOUT_RATE
            terms.values[:] *= is_kept / np.float32(1 - TERM_DROPOUT_RATE)
        labels = self._data.labels[rows]
        outputs, hidden = self._compute_outputs(inputs, is_training=True)
        can_vote = self._can_vote(rows[: self._plan.query_count], rows)
        output_gradient, predictions = compute_gradients(outputs, labels, can_vote, self._residual_scale)
        if self._residual_scale is not None:
            mean_deviation = float(np.abs(predictions - labels[: len(predictions)]).mean())
            scale = max(_STANDARD_DEVIATIONS_PER_MEAN_DEVIATION * mean_deviation, MIN_RESIDUAL_SCALE)
            self._residual_scale += RESIDUAL_AVERAGING_RATE * (scale - self._residual_scale)

        hidden_gradient = output_gradient @ np.ascontiguousarray(self._output.value.T)
        self._biases.update(_backpropagate_activation(hidden_gradient, hidden, np.float32(1 / (1 - DROPOUT_RATE))))
        self._output.update(hidden.T @ output_gradient)
        for terms, parameter in zip(inputs.terms, self._terms, strict=True):
            parameter.update(terms.multiply_transposed(output_gradient, len(parameter.value)))
        input_count = len(self._linear.value)
        self._update_input_layers(
            _multiply_transposed_inputs(inputs, output_gradient, input_count),
            _multiply_transposed_inputs(inputs, hidden_gradient, input_count),
        )

    def _update_input_layers(self, linear_gradient: Float32Array, hidden_gradient: Float32Array) -> None:
        hidden_gate_gradients = self._hidden.compute_gate_gradients(hidden_gradient)
        gate_gradients = self._linear.compute_gate_gradients(linear_gradient) + hidden_gate_gradients
        self._log_gates.update(gate_gradients + self._gate_penalty * _compute_gates(self._log_gates))
        self._log_hidden_gates.update(hidden_gate_gradients)
        gates = _compute_gates(self._log_gates)
        self._linear.update(linear_gradient, gates)
        self._hidden.update(hidden_gradient, gates * _compute_gates(self._log_hidden_gates))


def _compute_gates(log_gates: Parameter) -> Float32Array:
    return np.exp(np.minimum(log_gates.value, np.float32(MAX_LOG_GATE)))


def _multiply_inputs(inputs: Inputs, weights: Float32Array) -> Float32Array:
    unit_count = inputs.units.shape[1]
    product = inputs.units @ weights[:unit_count]
    _gather_levels(inputs.levels, weights[unit_count:], product)
    return product


def _multiply_transposed_inputs(inputs: Inputs, gradient: Float32Array, input_count: int) -> Float32Array:
    unit_count = inputs.units.shape[1]
    product = np.zeros((input_count, gradient.shape[1]), np.float32)
    np.matmul(inputs.units.T, gradient, out=product[:unit_count])
    _scatter_levels(inputs.levels, gradient, product[unit_count:])
    return product


@jit_fastmath_kernel
def _gather_levels(levels: Int32Array, weights: Float32Array, product: Float32Array) -> None:
    for row in range(levels.shape[0]):
        for category in range(levels.shape[1]):
            level = levels[row, category]
            for index in range(weights.shape[1]):
                product[row, index] += weights[level, index]


@jit_fastmath_kernel
def _scatter_levels(levels: Int32Array, gradient: Float32Array, product: Float32Array) -> None:
    for row in range(levels.shape[0]):
        for category in range(levels.shape[1]):
            level = levels[row, category]
            for index in range(gradient.shape[1]):
                product[level, index] += gradient[row, index]


@jit_fastmath_kernel
def _backpropagate_activation(gradient: Float32Array, hidden: Float32Array, dropout_factor: np.float32) -> Float32Array:
    """Apply the derivative of ReLU and dropout to `gradient`, and return the gradient of the biases."""
    bias_gradient = np.zeros(hidden.shape[1], np.float32)
    for row in range(hidden.shape[0]):
        for index in range(hidden.shape[1]):
            gradient[row, index] *= dropout_factor if hidden[row, index] > 0 else np.float32(0)
            bias_gradient[index] += gradient[row, index]
    return bias_gradient
