"""Approximate CPU time of each kind of work. The estimates only guide choices, so their ratios are what matters."""

from typing import Literal

from app.search.cells import CELL_SIZE

type Algorithm = Literal["tree", "scan", "scan_int8"]
ALGORITHMS: tuple[Algorithm, ...] = ("tree", "scan", "scan_int8")
_CELL_TEST_COST_NS = 4
_SCAN_SETUP_COST_NS = 500


def estimate_scan_cost_ns(dimension: int, algorithm: Algorithm = "scan") -> float:
    """Return the cost of comparing one query with one quantized sketch of `dimension` coordinates."""
    return (0.55 * dimension + 8 if algorithm == "scan_int8" else dimension + 6) / 68


def estimate_distance_cost_ns(width: int) -> float:
    """Return the cost of one exact distance between rows of `width` columns."""
    return 35 + width / 2


def estimate_query_cost_ns(
    algorithm: Algorithm, unique_count: int, dimension: int, width: int, scanned_count: float, distance_count: float
) -> float:
    """Return the cost of a query that scans `scanned_count` sketches and computes `distance_count` exact distances."""
    refinement_cost_ns = distance_count * estimate_distance_cost_ns(width)
    if algorithm == "tree":
        return scanned_count * (dimension + 8) / 10 + refinement_cost_ns
    scanned_fraction = min(1.0, scanned_count / unique_count)
    effective_fraction = scanned_fraction * (2 - scanned_fraction)  # a small fraction leaves tiles partly empty
    row_cost_ns = _CELL_TEST_COST_NS / CELL_SIZE + effective_fraction * estimate_scan_cost_ns(dimension, algorithm)
    return unique_count * row_cost_ns + _SCAN_SETUP_COST_NS + refinement_cost_ns


def estimate_sub_index_build_cost_ns(row_count: int, width: int) -> float:
    """Return the cost of indexing `row_count` rows of an existing index."""
    return 200_000 + row_count * (120 + 4 * width)
