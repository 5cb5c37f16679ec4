"""The matrices that searches are timed on."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
GAUSSIAN_SHAPES = [(1_000_000, 8), (100_000, 32), (100_000, 128), (30_000, 768)]
MAX_NARROW_WIDTH = 16
NARROW_QUERY_COUNT = 10_000
WIDE_QUERY_COUNT = 2000


@dataclass
class Dataset:
    """Labeled rows, shape (row_count, width), and held-out queries, shape (query_count, width)."""

    name: str
    rows: np.ndarray
    labels: np.ndarray
    queries: np.ndarray

    @classmethod
    def from_matrix(cls, name: str, values: np.ndarray, labels: np.ndarray) -> Dataset:
        """Shuffle the rows and hold out the queries. Standardize, unless the columns are codes such as pixels."""
        order = np.random.default_rng(0).permutation(len(values))
        values = values[order].astype(np.float64)
        is_wide = values.shape[1] > MAX_NARROW_WIDTH
        ranges = np.ptp(values, axis=0)
        has_common_coding = is_wide and np.median(ranges) == ranges.max() and (values == values.round()).all()
        if not has_common_coding:
            values = (values - values.mean(axis=0)) / np.where(ranges > 0, values.std(axis=0), 1)
        query_count = min(_get_max_query_count(values.shape[1]), max(WIDE_QUERY_COUNT, len(values) // 5))
        query_count = min(query_count, len(values) // 3)
        return cls(name, values[query_count:], labels[order][query_count:], values[:query_count])

    @property
    def shape(self) -> str:
        return f"{len(self.rows):,} x {self.rows.shape[1]}"


def _get_max_query_count(width: int) -> int:
    return NARROW_QUERY_COUNT if width <= MAX_NARROW_WIDTH else WIDE_QUERY_COUNT


def make_gaussian_dataset(row_count: int, width: int) -> Dataset:
    """Return independent normal columns, which have no structure that an index could use."""
    values = np.random.default_rng(width).normal(size=(row_count + _get_max_query_count(width), width))
    return Dataset.from_matrix(f"gaussian{width}", values, (values[:, 0] > 0).astype(int))


def load_fashion_mnist() -> Dataset:
    """Read the training and the test images from FASHION_MNIST_DIRECTORY."""

    def read_bytes(suffix: str, header_size: int) -> np.ndarray:
        paths = [FASHION_MNIST_DIRECTORY / f"{split}-{suffix}-ubyte.gz" for split in ("train", "t10k")]
        return np.frombuffer(b"".join(gzip.decompress(path.read_bytes())[header_size:] for path in paths), np.uint8)

    images = read_bytes("images-idx3", 16).reshape(-1, 784)
    return Dataset.from_matrix("fashion-mnist", images, read_bytes("labels-idx1", 8))


def load_npz_dataset(path: Path) -> Dataset:
    """Read the matrix `X` and the labels `y` of a .npz file."""
    with np.load(path) as arrays:
        return Dataset.from_matrix(path.stem, arrays["X"], arrays["y"])


def list_datasets(data_directory: Path | None) -> dict[str, Callable[[], Dataset]]:
    """Return loaders by name: each .npz file in `data_directory`, the Gaussian sets, and Fashion-MNIST if installed."""
    paths = sorted(data_directory.glob("*.npz")) if data_directory else []
    loaders = {path.stem: partial(load_npz_dataset, path) for path in paths}
    for row_count, width in GAUSSIAN_SHAPES:
        loaders[f"gaussian{width}"] = partial(make_gaussian_dataset, row_count, width)
    if FASHION_MNIST_DIRECTORY.exists():
        loaders["fashion-mnist"] = load_fashion_mnist
    return loaders
