"""The disk cache of compiled kernels."""

import runpy

import numba
import pytest

from app.core.jit import get_source_hash

KERNEL_SOURCE = "from app.core.jit import jit_kernel\n\n@jit_kernel\ndef add_one(value):\n    return value + 1\n"


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that defines and calls the kernel, as a new process would."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source_path = tmp_path / "kernels.py"
    source_path.write_text(KERNEL_SOURCE)

    def load():
        kernel = runpy.run_path(str(source_path), run_name="__main__")["add_one"]
        assert kernel(1) == 2
        return kernel

    return load


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_jit_kernel_with_corrupt_cache_file_recompiles_and_replaces_it(tmp_path, load_kernel, kept_fraction):
    load_kernel()
    [cache_path] = tmp_path.glob("cache/*/*")
    content = cache_path.read_bytes()
    cache_path.write_bytes(content[: int(len(content) * kept_fraction)])
    assert not load_kernel().stats.cache_hits
    assert load_kernel().stats.cache_hits


def test_get_source_hash_depends_on_package_but_not_subpackages(tmp_path):
    compute_hash = get_source_hash.__wrapped__
    original_hash = compute_hash(tmp_path)
    (tmp_path / "subpackage").mkdir()
    (tmp_path / "subpackage/kernels.py").write_text(KERNEL_SOURCE)
    assert compute_hash(tmp_path) == original_hash
    (tmp_path / "kernels.py").write_text(KERNEL_SOURCE)
    assert compute_hash(tmp_path) != original_hash
