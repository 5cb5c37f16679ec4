import msgspec
import numpy as np
import pyarrow as pa
import pytest

from app.core.progress import ignore_progress
from app.model.embedding import MEMBER_COUNT, NeuralEmbedding, NeuralEmbeddingState, train_embedding
from app.model.embedding.loss import HUBER_THRESHOLD, PROBABILITY_OFFSET, compute_gradients
from app.model.features import Examples, FeatureColumn, FeatureLayout, Features

ROW_COUNT = 240
LAYOUT = FeatureLayout(
    (
        FeatureColumn("color", "category", 5, 1),
        FeatureColumn("signal", "number", 0, 1),
        FeatureColumn("note", "text", 0, 0),
        FeatureColumn("noise", "number", 1, 1),
        FeatureColumn("position", "vector", 2, 3),
    )
)


def make_examples():
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(size=(ROW_COUNT, 5)), random.integers(0, 4, ROW_COUNT)])
    values[::9, 1] = np.nan
    notes = pa.array([f"word{index % 7} only{index}" for index in range(ROW_COUNT)])
    return Examples(np.arange(ROW_COUNT), Features(values, (notes,)), (values[:, 0] > 0) * 1.0)


def train(examples, progress=ignore_progress):
    return train_embedding(
        examples,
        LAYOUT,
        is_regression=False,
        folds=np.arange(len(examples)) % MEMBER_COUNT,
        can_vote=lambda queries, voters: queries[:, None] != voters,
        progress=progress,
    )


@pytest.fixture(scope="module")
def examples():
    return make_examples()


@pytest.fixture(scope="module")
def embedding(examples):
    return train(examples)


@pytest.mark.parametrize("residual_scale", [None, 0.5])
def test_compute_gradients_matches_finite_differences(residual_scale):
    random = np.random.default_rng(0)
    outputs = random.normal(size=(12, 3))
    labels = random.integers(0, 3, 12).astype(np.float32)
    can_vote = ~np.eye(5, 12, dtype=bool)

    def compute_loss(points):
        weights = np.exp(-np.linalg.norm(points[:5, None] - points, axis=2)) * can_vote
        weights /= weights.sum(axis=1, keepdims=True)
        if residual_scale is None:
            return -np.log((weights * (labels[:5, None] == labels)).sum(axis=1) + PROBABILITY_OFFSET).mean()
        residuals = (weights @ labels - labels[:5]) / residual_scale
        return HUBER_THRESHOLD**2 * np.hypot(1, residuals / HUBER_THRESHOLD).mean()

    steps = 1e-5 * np.eye(outputs.size).reshape(-1, *outputs.shape)
    expected = [(compute_loss(outputs + step) - compute_loss(outputs - step)) / 2e-5 for step in steps]
    gradients, _ = compute_gradients(outputs.astype(np.float32), labels, can_vote, residual_scale)
    np.testing.assert_allclose(gradients.ravel(), expected, atol=2e-3)


def test_train_embedding_ranks_informative_column_first(embedding):
    assert embedding.importances.sum() == pytest.approx(1)
    assert embedding.importances[1] > 0.8


def test_train_embedding_repeats_exactly(examples, embedding):
    assert train(examples).to_state() == embedding.to_state()


def test_train_embedding_raising_callback_cancels(examples):
    def cancel(step):
        raise InterruptedError(step)

    with pytest.raises(InterruptedError, match="round 1"):
        train(examples, cancel)


def test_train_embedding_member_ignores_labels_of_its_fold(examples, monkeypatch):
    monkeypatch.setattr("app.model.embedding.training.MAX_ROUND_COUNT", 1)  # early stopping reads every fold
    labels = examples.labels.copy()
    labels[::MEMBER_COUNT] = 1 - labels[::MEMBER_COUNT]
    original = train(examples).to_state().members
    changed = train(Examples(examples.ids, examples.features, labels)).to_state().members
    assert changed[0] == original[0]
    assert changed[1] != original[1]


def test_transform_gives_same_bits_in_any_batch(examples, embedding):
    features = examples.features.take(np.arange(1300) % ROW_COUNT)
    single = embedding.transform(features.take(slice(1207, 1208)))
    np.testing.assert_array_equal(single[0], embedding.transform(features)[1207])


def test_transform_extreme_or_unknown_values_stays_finite(embedding):
    values = np.array([[1.7e308, -1.7e308, 1e300, 0, 0, -1], [np.nan] * 5 + [10**6]])
    assert np.isfinite(embedding.transform(Features(values, (pa.array([None, "unknown"]),)))).all()


@pytest.mark.parametrize(("slot", "column_index"), [(0, 1), (3, 4), (5, 0)])
def test_compute_contributions_one_changed_column_gets_everything(examples, embedding, slot, column_index):
    rows = examples.features.take(slice(1, 4))
    values = rows.values.copy()
    values[:, slot] = (values[:, slot] + 1) % 4
    contributions = embedding.compute_contributions(rows, Features(values, rows.texts))
    np.testing.assert_allclose(contributions, np.eye(5)[[column_index] * 3])


def test_attribute_squared_distances_sums_to_squared_distance(examples, embedding):
    left = examples.features.take(slice(0, 20))
    right = examples.features.take(slice(20, 40))
    encoder = embedding.encoder
    terms = embedding.network.attribute_squared_distances(encoder.encode(left), encoder.encode(right), encoder)
    expected = np.square(embedding.transform(left) - embedding.transform(right)).sum(axis=1)
    np.testing.assert_allclose(terms.sum(axis=1), expected, rtol=1e-3)


def test_erase_terms_keeps_vectors_of_remaining_rows(examples, embedding):
    remaining = examples.features.take(slice(10, None))
    erased = embedding.erase_terms(0, embedding.vectorizers[0].find_unused_terms(remaining.texts[0]))
    np.testing.assert_array_equal(erased.transform(remaining), embedding.transform(remaining))
    assert len(erased.vectorizers[0].transform(pa.array(["only3"])).indices) == 0


def test_from_state_restores_same_vectors(examples, embedding):
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(embedding.to_state()), type=NeuralEmbeddingState)
    restored = NeuralEmbedding.from_state(state, LAYOUT)
    np.testing.assert_array_equal(restored.transform(examples.features), embedding.transform(examples.features))


def test_from_state_slot_outside_layout_raises(embedding):
    with pytest.raises(ValueError, match="slot"):
        NeuralEmbedding.from_state(embedding.to_state(), FeatureLayout(LAYOUT.columns[:4]))


def test_from_state_truncated_weights_raises(embedding):
    state = embedding.to_state()
    network = msgspec.structs.replace(state.network, input_weights=state.network.input_weights[:-4])
    with pytest.raises(ValueError, match="input_weights"):
        NeuralEmbedding.from_state(msgspec.structs.replace(state, network=network), LAYOUT)
