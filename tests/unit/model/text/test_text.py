import msgspec
import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from app.model.text import TextProjection, TextVectorizer
from app.model.text.tokenizer import tokenize_texts


def make_texts(text_count, vocabulary_size):
    random = np.random.default_rng(0)
    return [" ".join(f"w{word}" for word in random.integers(0, vocabulary_size, 12)) for _ in range(text_count)]


def compute_dense_vectors(vectorizer, texts):
    return vectorizer.transform(pa.array(texts)).multiply(np.eye(vectorizer.term_count, dtype=np.float32))


@pytest.mark.parametrize(
    ("text", "expected_terms"),
    [
        ("Re-set my PASSWORD, 2x!", ["re", "set", "my", "password", "2x"]),
        ("CAFE\u0301 Привет ＡＢ", ["café", "привет", "ab"]),
        ("退款vip，好", ["退", "退款", "款", "vip", "好"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("ok👍", ["ok", "👍"]),
        ("", []),
        (None, []),
    ],
)
@pytest.mark.parametrize("string_type", [pa.string(), pa.large_string()])
def test_tokenize_texts_any_script_returns_terms(text, expected_terms, string_type):
    tokens = tokenize_texts(pa.array(["before", text, "after"], string_type)[1:2])
    assert [tokens.get_term(index) for index in range(len(tokens.hashes))] == expected_terms


def test_vectorizer_transform_matches_scikit_learn():
    texts = make_texts(5000, 60)
    vectors = compute_dense_vectors(TextVectorizer.fit(pa.array(texts)), texts)[::50]
    expected = TfidfVectorizer(sublinear_tf=True).fit_transform(texts).toarray()[::50]
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=1e-5)


def test_get_shared_terms_returns_rarest_first():
    vectorizer = TextVectorizer.fit(pa.array(["the refund", "the login", "the end"]))
    shared_terms = vectorizer.get_shared_terms(pa.array(["The refund now", None]), pa.array(["now REFUND the", "the"]))
    assert shared_terms == [["refund", "the"], []]


def test_erase_terms_keeps_vectors_of_remaining_texts():
    remaining = pa.array(make_texts(200, 300))
    projection = TextProjection.fit(pa.concat_arrays([remaining, pa.array(["secret w1"])]))
    erased = projection.erase_terms(projection.vectorizer.find_unused_terms(remaining))
    np.testing.assert_array_equal(erased.transform(remaining), projection.transform(remaining))
    assert projection.transform(pa.array(["secret"])).any()
    assert not erased.transform(pa.array(["secret"])).any()
    assert len(erased.vectorizer.find_unused_terms(remaining)) == 0


def test_projection_few_texts_preserves_cosine_similarity():
    texts = make_texts(50, 1000)
    projection = TextProjection.fit(pa.array(texts))
    vectors = projection.transform(pa.array(texts))
    expected = compute_dense_vectors(projection.vectorizer, texts)
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=1e-4)


def test_projection_restored_from_state_gives_same_bits_in_any_batch():
    texts = pa.array(make_texts(300, 500))
    projection = TextProjection.fit(texts)
    restored = TextProjection.from_state(projection.to_state())
    np.testing.assert_array_equal(restored.transform(texts[7:8])[0], projection.transform(texts)[7])


def test_projection_without_terms_returns_zeros():
    texts = pa.array([None, "..."])
    assert TextProjection.fit(texts).transform(texts).tolist() == [[0], [0]]


@pytest.mark.parametrize("components", [b"", np.float32("nan").tobytes()])
def test_projection_from_invalid_state_raises(components):
    state = TextProjection.fit(pa.array(["word"])).to_state()
    with pytest.raises(ValueError, match="components"):
        TextProjection.from_state(msgspec.structs.replace(state, components=components))
