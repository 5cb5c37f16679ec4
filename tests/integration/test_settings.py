"""Defaults that follow the memory limit."""

import pytest

from app import settings as settings_module
from app.settings import GIB
from tests.support.server import IsolatedSettings

PEAK_BYTES_PER_FILE_BYTE = 6


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("memory_limit_bytes", [2 * GIB, 8 * GIB])
def test_defaults_fit_memory_limit(monkeypatch, memory_limit_bytes, workers):
    monkeypatch.setattr(settings_module, "get_memory_limit_bytes", lambda: memory_limit_bytes)
    settings = IsolatedSettings(workers=workers)
    upload_bytes = max(settings.concurrent_upload_bytes, settings.max_unpacked_bytes)
    assert workers * (settings.cache_bytes + PEAK_BYTES_PER_FILE_BYTE * upload_bytes) < memory_limit_bytes


def test_explicit_upload_limit_overrides_memory_limit(monkeypatch):
    monkeypatch.setattr(settings_module, "get_memory_limit_bytes", lambda: GIB)
    assert IsolatedSettings(max_upload_bytes=5 * GIB).concurrent_upload_bytes == 5 * GIB
