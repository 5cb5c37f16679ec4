"""Text and vector columns, from a Parquet file to the first prediction and by query rate, beside the peers.

The data is generated. The peers read the same file, build an index in this process, and only find neighbors.
"""

import argparse
import io
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

from benchmarks.servers import run_service
from benchmarks.timing import format_ratio, measure_seconds, print_table_header, print_table_row, time_interleaved
from tests.support.server import Client

ARROW_STREAM = "application/vnd.apache.arrow.stream"
CLASS_COUNT = 10
VOCABULARY_SIZE = 30_000
WORDS_PER_TEXT = 30
TOPIC_WORD_FRACTION = 0.1
VECTOR_LENGTH = 384
QUERY_COUNT = 2000
K = 5
SETTINGS = {
    "manual": {"k": K, "metric": "euclidean", "scale": "none", "weights": "uniform"},
    "automatic": dict.fromkeys(["k", "metric", "scale", "weights"], "auto"),
}

type Search = Callable[[pa.Table], object]


def make_texts(row_count: int, seed: int) -> pa.Table:
    """Return texts of Zipf-distributed words, a tenth of which come from their class's own ranking of the words."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, CLASS_COUNT, row_count)
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    ranks = random.choice(VOCABULARY_SIZE, (row_count, WORDS_PER_TEXT), p=frequencies / frequencies.sum())
    is_topic_word = random.random(ranks.shape) < TOPIC_WORD_FRACTION
    word_indices = (ranks + is_topic_word * (labels[:, None] + 1) * 2000) % VOCABULARY_SIZE
    letters = np.random.default_rng(0).choice(list("abcdefghiklmnoprstu"), (VOCABULARY_SIZE, 6))
    words = np.array(["".join(word) for word in letters], object)
    return pa.table({"feature": [" ".join(row) for row in words[word_indices]], "label": labels})


def make_vectors(row_count: int, seed: int) -> pa.Table:
    """Return unit vectors around one center per class, whose variance decays over the axes as an embedding's does."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, CLASS_COUNT, row_count)
    shared_random = np.random.default_rng(0)
    centers = shared_random.normal(size=(CLASS_COUNT, VECTOR_LENGTH)) / 3
    rotation, _ = np.linalg.qr(shared_random.normal(size=(VECTOR_LENGTH, VECTOR_LENGTH)))
    spectrum = 1 / np.sqrt(np.arange(VECTOR_LENGTH) + 10)
    vectors = ((centers[labels] + random.normal(size=(row_count, VECTOR_LENGTH))) * spectrum) @ rotation
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    return pa.table({"feature": pa.FixedSizeListArray.from_arrays(vectors.ravel(), VECTOR_LENGTH), "label": labels})


def to_matrix(data: pa.Table) -> np.ndarray:
    return data["feature"].combine_chunks().flatten().to_numpy().reshape(-1, VECTOR_LENGTH)


def build_tf_idf_search(data: pa.Table) -> Search:
    vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32)
    estimator = NearestNeighbors(n_neighbors=K, metric="cosine", n_jobs=-1)
    estimator.fit(vectorizer.fit_transform(data["feature"].to_pylist()))
    return lambda queries: estimator.kneighbors(vectorizer.transform(queries["feature"].to_pylist()))


def build_scikit_learn_search(data: pa.Table) -> Search:
    estimator = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(to_matrix(data))
    return lambda queries: estimator.kneighbors(to_matrix(queries))


def build_faiss_search(data: pa.Table) -> Search:
    index = faiss.IndexFlatL2(VECTOR_LENGTH)
    index.add(to_matrix(data))
    return lambda queries: index.search(to_matrix(queries), K)


def search_service(client: Client, model_name: str, queries: pa.Table) -> None:
    body = io.BytesIO()
    with pa.ipc.new_stream(body, queries.schema) as writer:
        writer.write_table(queries)
    headers = {"Content-Type": ARROW_STREAM, "Accept": ARROW_STREAM}
    parameters = {"model": model_name, "k": K, "detail": "neighbors"}
    client.post("/predict", params=parameters, content=body.getvalue(), headers=headers).raise_for_status()


def compare(name: str, data: pa.Table, queries: pa.Table, peers: dict[str, Callable[[pa.Table], Search]]) -> None:
    file = io.BytesIO()
    pq.write_table(data, file)
    searches: dict[str, Search] = {}

    def load_peer(peer_name: str) -> None:
        searches[peer_name] = peers[peer_name](pq.read_table(io.BytesIO(file.getvalue())))
        searches[peer_name](queries[:1])

    with run_service() as server:

        def load_service(model_name: str) -> None:
            server.client.create_model(file.getvalue(), name=model_name, **SETTINGS[model_name])
            searches[model_name] = partial(search_service, server.client, model_name)
            searches[model_name](queries[:1])

        peer_load_seconds = min(measure_seconds(partial(load_peer, peer_name)) for peer_name in peers)
        load_seconds = {model_name: measure_seconds(partial(load_service, model_name)) for model_name in SETTINGS}
        durations = time_interleaved({key: partial(search, queries) for key, search in searches.items()}, rounds=2)
    fastest_peer = min(peers, key=durations.get)
    for model_name in SETTINGS:
        print_table_row(
            f"{name}, {model_name}",
            f"{load_seconds[model_name]:.1f}",
            f"{peer_load_seconds:.1f}",
            f"{len(queries) / durations[model_name]:,.0f}",
            fastest_peer,
            f"{len(queries) / durations[fastest_peer]:,.0f}",
            format_ratio(durations[fastest_peer] / durations[model_name]),
        )


def run(row_count: int) -> None:
    columns = [
        "Model",
        "Load, s",
        "Fastest peer's load, s",
        "Queries/s",
        "Fastest peer",
        "Its queries/s",
        "Query ratio",
    ]
    print_table_header(f"Text and vectors, {row_count:,} rows", columns)
    text_queries = make_texts(QUERY_COUNT, seed=2).select(["feature"])
    compare("Text", make_texts(row_count, seed=1), text_queries, {"scikit-learn TF-IDF": build_tf_idf_search})
    vector_queries = make_vectors(QUERY_COUNT, seed=2).select(["feature"])
    vector_peers = {"scikit-learn": build_scikit_learn_search, "FAISS": build_faiss_search}
    compare(f"Vectors of {VECTOR_LENGTH}", make_vectors(row_count, seed=1), vector_queries, vector_peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use 10,000 rows rather than 100,000")
    run(10_000 if parser.parse_args().quick else 100_000)
