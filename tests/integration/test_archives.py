"""A model moves between servers completely, or not at all."""

import io
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest

from app.core.errors import InvalidInputError, LimitExceededError
from app.core.progress import ignore_progress
from app.services import archives, row_queries
from app.services.archive_frames import read_frames, write_frames
from app.services.container import open_registry
from app.services.fitting import fit_file
from app.services.options import UploadOptions
from tests.support.responses import collect_responses, make_mixed_csv
from tests.support.server import BASELINE_OPTIONS, IsolatedSettings, assert_error_response, assert_success

FORMAT1_ARCHIVE = (Path(__file__).parents[1] / "fixtures" / "format1" / "customers.knn").read_bytes()
# Row 3 has no label.
KEYED_TABLE = """sku,x,day,color,v,label
A,0.5,2024-01-01,red,"[1, 2]",a
B,1.5,2024-01-02,blue,,b
C,,2024-01-03,red,"[5, 6]",a
D,4.5,,red,"[7, 8]",
"""


def build_archive(table, **options):
    options = UploadOptions(**BASELINE_OPTIONS | options)
    return list(
        archives.write_archive(fit_file(io.BytesIO(table.encode()), "m", options, IsolatedSettings(), ignore_progress))
    )


def import_archive(registry, content):
    return archives.import_archive(registry, io.BytesIO(content), "m", True, ignore_progress)


@pytest.fixture(scope="module")
def valid_archive():
    return b"".join(build_archive(KEYED_TABLE, key="sku"))


@pytest.fixture
def registry():
    with closing(open_registry(IsolatedSettings(memory=True))) as registry:
        yield registry


@pytest.mark.parametrize(
    "options",
    [{"scale": "learned", "k": "auto"}, {"metric": "cosine", "task": "regression"}, {"scale": "embedding", "k": 5}],
    ids=["learned", "cosine", "embedding"],
)
def test_imported_model_gives_same_responses(client, options):
    name = client.create_model(make_mixed_csv(60, regression="task" in options), ignore="note", **options)["name"]
    assert_success(client.patch(f"/models/{name}/rows/3", json={"color": "green", "x": 1e-3}))
    assert_success(client.post(f"/models/{name}/rows/batch", json={"delete": [0, 59]}))
    expected = collect_responses(client, name, omitted_fields={"version"})
    content = client.get(f"/models/{name}/archive").content
    client.delete(f"/models/{name}")

    response = client.post_file("/archives", content)
    assert response.headers["location"] == f"/models/{name}"
    assert collect_responses(client, name, omitted_fields={"version"}) == expected
    new_row = make_mixed_csv(1, regression="task" in options)
    assert assert_success(client.post_file(f"/models/{name}/rows/file", new_row))["ids"] == [60]


def test_import_restores_keys_vectors_and_unlabeled_rows(client, valid_archive):
    original, imported = (
        f"/models/{name}/rows" for name in (client.create_model(KEYED_TABLE, key="sku")["name"], "keyed")
    )
    assert_success(client.post_file("/archives", valid_archive, name="keyed"))
    for path in ("", "/3"):
        assert assert_success(client.get(imported + path)) == assert_success(client.get(original + path))
    assert assert_success(client.post(f"{imported}/batch", json={"delete": ["A", "D"]}))["deleted"] == 2


def test_import_restores_text_column(client):
    table = "review,label\n" + "".join(f"{word} food number {i},{word}\n" for i in range(9) for word in ("good", "bad"))
    name = client.create_model(table, text="review", k=3)["name"]
    assert_success(client.post_file("/archives", client.get(f"/models/{name}/archive").content, name="reviews"))
    assert client.predict_one("reviews", ["good"]) == client.predict_one(name, ["good"])


def test_rejected_import_keeps_existing_model(client, valid_archive):
    name = client.create_model(make_mixed_csv(30), ignore="note")["name"]
    expected = collect_responses(client, name)
    causes = {
        make_mixed_csv(5): "not a model's archive",
        b"".join(write_frames([], 7)): "format 7",
        valid_archive[:-9]: "cut short",
    }
    for content, cause in causes.items():
        assert (
            cause in assert_error_response(client.post_file("/archives", content, name=name, replace=True))["message"]
        )
    assert assert_error_response(client.post_file("/archives", valid_archive, name=name), 409)["code"] == "model_exists"
    assert assert_error_response(client.post_file("/archives", valid_archive, name="a/b"))["code"] == "bad_name"
    assert collect_responses(client, name) == expected


def test_load_archive_reads_several_chunks_as_float32(tmp_path, registry, monkeypatch):
    monkeypatch.setattr(row_queries, "ARROW_CELLS_PER_BATCH", 27)
    header, manifest, metadata, *chunks = build_archive(
        "x,y,label\n" + "".join(f"{row}.5,{row % 3},a\n" for row in range(50))
    )
    assert len(chunks) == 5
    path = tmp_path / "m.knn"
    path.write_bytes(b"".join([header, manifest, metadata, *chunks]))
    values = archives.load_archive(path, IsolatedSettings()).rows.get_rows(np.arange(50)).examples.features.values
    assert values.dtype == np.float32
    assert values[:, 0].tolist() == [row + 0.5 for row in range(50)]
    for faulty_chunks in (chunks[:-1], chunks[1:], [*chunks, chunks[-1]]):
        with pytest.raises(InvalidInputError, match="damaged"):
            import_archive(registry, b"".join([header, manifest, metadata, *faulty_chunks]))


def test_truncated_or_changed_byte_stores_nothing(valid_archive, registry):
    for offset in [*range(40), *range(40, len(valid_archive), 23), len(valid_archive) - 1]:
        changed = bytearray(valid_archive)
        changed[offset] ^= 0x41
        for content in (valid_archive[:offset], changed):
            with pytest.raises(InvalidInputError):
                import_archive(registry, content)
    assert not registry.store.list_models()


def mutate_archive(content, path, value):
    """Set the value at a dotted `path`, which starts with the index of a frame, and recompute the checksums."""
    archive_format, contents = read_frames(io.BytesIO(content))
    frames = list(contents)
    frame_index, *keys, last_key = (int(key) if key.isdigit() else key for key in path.split("."))
    codec = msgspec.json if frames[frame_index].startswith(b"{") else msgspec.msgpack
    frame = codec.decode(frames[frame_index])
    target = frame
    for key in keys:
        target = target[key]
    target[last_key] = value(target[last_key]) if callable(value) else value
    frames[frame_index] = codec.encode(frame)
    return b"".join(write_frames(frames, archive_format))


def replace_first(dtype, value):
    """Return a function that replaces the first element of an array's bytes."""
    return lambda content: np.array([value], dtype).tobytes() + content[np.dtype(dtype).itemsize :]


# Frame 2 has the labeled rows, and frame 3 the other. The columns are those of KEYED_TABLE.
FORMAT2_MUTATIONS = {
    "0.rows": [0, 2, 4],
    "0.unlabeled_rows": [0, 2, -1],
    "0.next_id": [3, -1],
    "1.format": [3],
    "1.model": [b"", lambda content: content[:-1]],
    "2.ids": [replace_first("<i8", -1), replace_first("<i8", 1), b""],
    "3.ids": [replace_first("<i8", 0)],
    "2.columns": [[], lambda columns: columns[::-1]],
    "2.columns.1.values": [replace_first("<f8", np.inf), b""],
    "2.columns.2.values": [replace_first("<f8", 1e15)],
    "2.columns.3.content": [replace_first("u1", ord("x")), replace_first("u1", 0xFF), b""],
    "2.columns.3.lengths": [replace_first("<i4", 2**31 - 1), b""],
    "2.columns.4.values": [replace_first("<f8", np.inf)],
    "3.columns.5.lengths": [replace_first("<i4", 0)],
}
FORMAT1_MUTATIONS = {
    "1.fit.k": [0, 1000],
    "1.fit.metric": ["hamming"],
    "1.fit.column_weights": [[1], lambda weights: [-1] * len(weights), "many"],
    "1.fit.profile.median": [[0], lambda medians: [1e200] * len(medians)],
    "1.fit.profile.deviation": [lambda deviations: [0] * len(deviations)],
    "1.encoding.schema.task": ["regression"],
    "1.encoding.schema.integer_labels": [True],
    "1.encoding.schema.columns": [[]],
    "1.encoding.vocabularies.label": [["a"], lambda classes: classes * 2, lambda classes: [*classes, None]],
    "1.encoding.vocabularies.other": [["a"]],
    "2.labels": [replace_first("<f8", code) for code in (30, -1, 0.5, np.nan)],
    "2.values": [replace_first("<f8", np.inf), b""],
    "2.ignored": [[], [["one"]]],
}


@pytest.mark.parametrize(
    ("archive_format", "path"), [*((1, path) for path in FORMAT1_MUTATIONS), *((2, path) for path in FORMAT2_MUTATIONS)]
)
def test_mutation_with_valid_checksums_stores_nothing(valid_archive, registry, archive_format, path):
    content, mutations = (
        (FORMAT1_ARCHIVE, FORMAT1_MUTATIONS) if archive_format == 1 else (valid_archive, FORMAT2_MUTATIONS)
    )
    for value in mutations[path]:
        with pytest.raises(InvalidInputError, match="damaged or was edited"):
            import_archive(registry, mutate_archive(content, path, value))
    assert not registry.store.list_models()
    assert import_archive(registry, mutate_archive(content, "0.next_id", 1000)).version == 1


def test_duplicate_key_stores_nothing(valid_archive, registry):
    with pytest.raises(InvalidInputError, match="The key 'A'"):
        import_archive(registry, mutate_archive(valid_archive, "3.columns.0.content", b"A"))
    assert not registry.store.list_models()


@pytest.mark.parametrize(
    "limit", [{"max_rows": 3}, {"max_columns": 6}, {"max_cell_bytes": 4}, {"max_unpacked_bytes": 99}]
)
def test_import_enforces_limits_of_upload(valid_archive, limit):
    with closing(open_registry(IsolatedSettings(memory=True, **limit))) as registry:
        with pytest.raises(LimitExceededError, match=f"KNN_{next(iter(limit)).upper()}"):
            import_archive(registry, valid_archive)
        assert not registry.store.list_models()
