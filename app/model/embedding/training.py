"""Trains the members of an embedding in step, stops them early, and merges them."""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from app.core.parallel import limit_blas_threads, parallel_map_slices
from app.core.progress import ProgressCallback
from app.model.embedding.inputs import BIN_BUDGET, MAX_BIN_COUNT, InputEncoder, Inputs
from app.model.embedding.member import MemberTrainer, TrainingPlan, VoterMask
from app.model.embedding.network import Network
from app.model.embedding.neural_embedding import NeuralEmbedding
from app.model.embedding.training_set import TrainingSet
from app.model.features import Examples, FeatureLayout
from app.model.sampling import get_strata, sample_stratified

MEMBER_COUNT = 6
DIMENSION = 16
HIDDEN_SIZE = 128
BATCH_SIZE = 256
QUERY_FRACTION = 0.75
VOTERS_PER_CLASS = 16  # a batch grows to provide these, up to twice its size
STEPS_PER_ROUND = 20
MAX_ROUND_COUNT = 16
MAX_ROUNDS_WITHOUT_GAIN = 2
MIN_RELATIVE_GAIN = 0.002
VALIDATION_SIZE = 448
BASE_ROW_COUNT = 4000  # with more rows, the sizes above grow
MANY_CLASS_COUNT = 32  # with more classes, the dimension doubles
MAX_SAMPLE_SIZE = 300_000
MAX_SAMPLE_UNIT_COUNT = 70_000_000  # over all the rows
ENCODER_SAMPLE_SIZE = 100_000
PROJECTION_SAMPLE_SIZE = 2000
IMPORTANCE_PAIR_COUNT = 256
VALIDATION_SHARPNESSES = np.array([0.6, 1, 1.6], np.float32)
VALIDATION_PROBABILITY_OFFSET = 0.003
VALIDATION_HUBER_THRESHOLD = 2.0  # in standard deviations of the targets
_SEED = 0


class TrainedMembers(NamedTuple):
    """The networks before they are merged.

    Attributes:
        rows: The indices of the sampled rows, in random order.
        validation_rows: The indices of the rows that early stopping used. They do not depend on the feature values.
        validation_losses: The loss of each of those under the member that did not train on it.
    """

    encoder: InputEncoder
    members: list[Network]
    rows: Int64Array
    validation_rows: Int64Array
    validation_losses: Float64Array


def train_embedding(
    examples: Examples,
    layout: FeatureLayout,
    *,
    is_regression: bool,
    folds: Int64Array,
    can_vote: VoterMask,
    progress: ProgressCallback,
) -> NeuralEmbedding:
    """Learn an embedding. The result does not depend on the number of threads.

    Args:
        folds: Shape (row_count,), from 0 to `MEMBER_COUNT` - 1. Member m does not train on fold m.
        can_vote: Takes indices into `examples`. It must exclude a row from its own vote.
    """
    result = train_members(
        examples, layout, is_regression=is_regression, folds=folds, can_vote=can_vote, progress=progress
    )
    encoder = result.encoder
    inputs = encoder.encode(examples.features.take(result.rows[:PROJECTION_SAMPLE_SIZE]))
    network = _merge_members(result.members, inputs)
    importances = _compute_importances(network, inputs, encoder)
    return NeuralEmbedding(encoder, network, tuple(result.members), importances, examples.ids, folds.astype(np.uint8))


def train_members(
    examples: Examples,
    layout: FeatureLayout,
    *,
    is_regression: bool,
    folds: Int64Array,
    can_vote: VoterMask,
    progress: ProgressCallback,
) -> TrainedMembers:
    """Train one network per fold. See `train_embedding` for the arguments."""
    limit_blas_threads()
    rows = _sample_rows(examples, layout, is_regression=is_regression)
    sample = examples.take(rows)
    encoder = InputEncoder.fit(sample.features.take(slice(ENCODER_SAMPLE_SIZE)), layout)
    data = TrainingSet.build(sample, encoder, is_regression=is_regression)
    plan = plan_training(len(rows), class_count=0 if is_regression else len(np.unique(sample.labels)))

    def can_vote_in_sample(query_rows: Int64Array, voter_rows: Int64Array) -> BoolArray:
        return can_vote(rows[query_rows], rows[voter_rows])

    trainers = [
        MemberTrainer(data, folds[rows] == fold, can_vote_in_sample, plan, seed=_SEED + fold)
        for fold in range(MEMBER_COUNT)
    ]
    networks, losses = _train_until_converged(trainers, data, plan, progress)
    validation_rows = rows[np.concatenate([trainer.validation_rows for trainer in trainers])]
    return TrainedMembers(encoder, list(map(data.convert_network, networks)), rows, validation_rows, losses)


def plan_training(row_count: int, *, class_count: int) -> TrainingPlan:
    """Return the sizes for a sample of `row_count` rows. The work grows more slowly than the sample."""
    growth = max(row_count / BASE_ROW_COUNT, 1)
    base_batch_size = min(max(VOTERS_PER_CLASS * class_count, BATCH_SIZE), 2 * BATCH_SIZE)
    batch_size = 64 * round(base_batch_size * growth**0.22 / 64)
    return TrainingPlan(
        dimension=DIMENSION * (2 if class_count > MANY_CLASS_COUNT else 1),
        hidden_size=HIDDEN_SIZE,
        batch_size=batch_size,
        query_count=round(QUERY_FRACTION * batch_size),
        steps_per_round=round(STEPS_PER_ROUND * growth**0.35),
        max_round_count=MAX_ROUND_COUNT,
        validation_size=round(VALIDATION_SIZE * growth**0.35),
    )


def _sample_rows(examples: Examples, layout: FeatureLayout, *, is_regression: bool) -> Int64Array:
    """Return the indices of the training rows, in random order."""
    unit_count = layout.width + min(layout.numeric_width * MAX_BIN_COUNT, BIN_BUDGET)
    size = min(MAX_SAMPLE_SIZE, MAX_SAMPLE_UNIT_COUNT // max(unit_count, 1))
    rows = sample_stratified(get_strata(examples.labels, is_regression=is_regression), size)
    return np.random.default_rng(_SEED).permutation(rows)


def _train_until_converged(
    trainers: list[MemberTrainer], data: TrainingSet, plan: TrainingPlan, progress: ProgressCallback
) -> tuple[list[Network], Float64Array]:
    """Return the networks and the validation losses of the round with the least mean loss.

    All members stop at the same round. Stopping each by its own fold would overfit that fold, on which the model is
    later calibrated and evaluated.
    """

    def train_round(members: slice) -> Float32Array:
        trainer: MemberTrainer = trainers[members.start]
        trainer.train_round()
        return trainer.predict_validation_rows(VALIDATION_SHARPNESSES)

    labels = data.labels[np.concatenate([trainer.validation_rows for trainer in trainers])]
    best_networks = [trainer.get_network() for trainer in trainers]
    best_losses = np.full(len(labels), np.inf)
    rounds_without_gain = 0
    for round_index in range(plan.max_round_count):
        progress(f"Learning the embedding, round {round_index + 1} of at most {plan.max_round_count}")
        predictions = np.hstack(parallel_map_slices(train_round, len(trainers), 1))
        if data.is_regression:
            losses = np.hypot(1, (predictions - labels) / VALIDATION_HUBER_THRESHOLD) - 1
        else:
            losses = -np.log((predictions + VALIDATION_PROBABILITY_OFFSET) / (1 + VALIDATION_PROBABILITY_OFFSET))
        losses = losses[losses.mean(axis=1).argmin()].astype(np.float64)
        has_gain = losses.mean() < best_losses.mean() * (1 - MIN_RELATIVE_GAIN)
        rounds_without_gain = 0 if has_gain else rounds_without_gain + 1
        if losses.mean() < best_losses.mean():
            best_losses = losses
            best_networks = [trainer.get_network() for trainer in trainers]
        if rounds_without_gain == MAX_ROUNDS_WITHOUT_GAIN:
            break
    return best_networks, best_losses


def _merge_members(members: list[Network], inputs: Inputs) -> Network:
    """Average the members' squared distances, and project the result to the dimension of one member by PCA."""
    network = Network.concatenate(members)
    outputs = network.compute_outputs(inputs).astype(np.float64)
    outputs -= outputs.mean(axis=0)
    components = np.linalg.eigh(outputs.T @ outputs).eigenvectors[:, ::-1][:, : members[0].dimension]
    return network.project((components / math.sqrt(len(members))).astype(np.float32))


def _compute_importances(network: Network, inputs: Inputs, encoder: InputEncoder) -> Float64Array:
    rows = np.arange(min(len(inputs.units), IMPORTANCE_PAIR_COUNT))
    terms = network.attribute_squared_distances(inputs.take(rows), inputs.take(np.roll(rows, 1)), encoder)
    totals = np.maximum(terms.sum(axis=0), 0)
    return totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))
