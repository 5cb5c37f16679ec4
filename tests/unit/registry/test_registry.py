"""Loading, caching and sharing of model versions, without a server."""

import io
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from app.core.progress import ignore_progress
from app.registry import index_files, metadata
from app.services import models, row_edits
from app.services.container import open_registry
from app.services.options import UploadOptions
from tests.support.in_process import NO_MAINTENANCE, make_sequential_csv, make_settings, wait_until
from tests.support.server import BASELINE_OPTIONS


@pytest.fixture
def open_worker(tmp_path):
    """A function that opens another registry on one database, with the given `RegistryLimits` fields."""
    with ExitStack() as stack:

        def open_with_limits(cache_bytes=2**30, **limits):
            settings = make_settings(tmp_path, cache_bytes=cache_bytes)
            return stack.enter_context(closing(open_registry(settings, limits=replace(NO_MAINTENANCE, **limits))))

        yield open_with_limits


def create_model(registry, name="m"):
    file = io.BytesIO(make_sequential_csv(20).encode())
    return models.create_model(registry, file, name, UploadOptions(**BASELINE_OPTIONS), ignore_progress)


def append_row(registry, label="a"):
    row_edits.append_rows(registry, "m", [{"x": -1, "label": label}], None)


def list_index_versions(directory):
    return [path.suffix for path in directory.glob("models/indexes/*.[0-9]")]


def test_cache_evicts_least_recently_used_model(open_worker):
    create_model(writer := open_worker(), "first")
    create_model(writer, "second")
    create_model(writer, "third")
    registry = open_worker(cache_bytes=180_000)
    for name in ("first", "second", "first", "third"):
        registry.get_model(name)
    assert [name for name in ("first", "second", "third") if registry.get_cached_model(name)] == ["first", "third"]


def test_model_version_is_unchanged_by_later_edits(open_worker):
    registry = open_worker()
    model = create_model(registry)
    row_edits.delete_row(registry, "m", 0)
    assert not registry.get_model("m").rows.contains_id(0)
    assert model.rows.contains_id(0)


def test_edit_reuses_base_index(open_worker):
    registry = open_worker()
    base = create_model(registry).rows.base
    append_row(open_worker())
    assert registry.get_model("m").rows.base is base


def test_index_is_rebuilt_after_many_edits(open_worker):
    registry = open_worker(max_pending_edit_count=2)
    create_model(registry)
    for _ in range(3):
        append_row(registry)
    wait_until(lambda: registry.get_model("m").rows.pending_edit_count == 0)
    assert registry.get_model("m").rows.row_count == 23


def test_new_categories_do_not_decode_metadata_again(open_worker, monkeypatch):
    writer = open_worker()
    reader = open_worker()
    create_model(writer)
    reader.get_model("m")
    monkeypatch.setattr(metadata, "decode_metadata", lambda _: pytest.fail("The metadata was decoded."))
    for label in ("c", "d"):
        append_row(writer, label)
    assert reader.get_model("m").fitted.encoder.classes == ["a", "b", "c", "d"]


def test_eviction_releases_model_that_other_worker_deleted(open_worker):
    registry = open_worker()
    create_model(registry)
    models.delete_model(open_worker(), "m")
    registry.evict_stale_models()
    assert registry.get_cached_model("m") is None


def test_second_worker_maps_index_file_and_applies_later_edits(open_worker, tmp_path):
    writer = open_worker(min_index_file_bytes=0)
    create_model(writer)
    wait_until(lambda: list_index_versions(tmp_path))
    append_row(writer)
    rows = open_worker(min_index_file_bytes=0).get_model("m").rows
    assert not rows.base.ids.flags.owndata
    assert rows.pending_edit_count == 1
    assert rows.get_rows(np.array([3, 20])).examples.features.values.tolist() == [[3.5], [-1]]


def test_layout_hash_covers_class_names(monkeypatch):
    original_hash = index_files.get_layout_hash()
    renamed = {f"Renamed{name}": stored_class for name, stored_class in index_files.CLASS_BY_NAME.items()}
    monkeypatch.setattr(index_files, "CLASS_BY_NAME", renamed)
    assert index_files.get_layout_hash() != original_hash
