"""Builds an index, and selects its algorithm by trying both on a sample."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, FloatMatrix, Int32Array, Int64Array
from app.search.base_index import BaseIndex
from app.search.candidates import STATUS_OK
from app.search.cells import build_cells
from app.search.costs import Algorithm, estimate_distance_cost_ns, estimate_query_cost_ns, estimate_scan_cost_ns
from app.search.distance import CHEBYSHEV, COSINE, DistanceSpec
from app.search.pca import fit_principal_axes
from app.search.quantization import QuantizedIndex, build_quantized_index
from app.search.request import NO_INDICES, NO_LIMITS, SearchRequest
from app.search.simd_codegen import HAS_AVX2, HAS_AVX512
from app.search.sketch import Sketcher
from app.search.tree import Tree
from app.search.tree_builder import build_tree
from app.search.unique_rows import UniqueRows, as_float64, find_unique_rows

_FIT_SAMPLE_SIZE = 2048
_MIN_PLANNING_COST_NS = 2500  # per query; a cheaper scan is not worth optimizing
_MAX_DIMENSION_FOR_DEFAULT_TREE = 4
_MIN_TRIAL_ROW_COUNT = 1024
_TRIAL_ROW_DIVISOR = 32
_TRIAL_QUERY_COUNT = 16
_TRIAL_K = 3
_TRIAL_CAPACITY = 2**14
_TRIAL_ALGORITHMS: tuple[Algorithm, ...] = ("tree", "scan")
_SHOULD_TRY_INT8 = HAS_AVX2 and not HAS_AVX512  # elsewhere its instruction is absent, or narrower than that of int16
_MIN_INT8_SAVINGS_NS = 5000  # per query, before the cost of its false candidates
_MIN_SCAN_COST_NS_FOR_INT8_SUB_INDEX = 10_000  # per query
_MIN_BREAK_EVEN_K = 5  # for int8 codes to be kept
_MIN_BREAK_EVEN_K_WITHOUT_INT16 = 256  # for them to replace the int16 codes


class _SearchWork(NamedTuple):
    """Means per query."""

    scanned_count: float
    distance_count: float


def build_index(spec: DistanceSpec, values: FloatMatrix, algorithm: Algorithm | None = None) -> BaseIndex:
    """Index `values`, as `Index.build` describes."""
    if values.ndim != 2 or values.shape[1] != spec.width or not values.size:
        raise ValueError(f"values must have shape (at least 1, {spec.width}), but has shape {values.shape}.")
    values, unique_index_by_row = _remove_duplicates(np.ascontiguousarray(values))
    sample = as_float64(values[_draw_shuffled_sample(len(values), _FIT_SAMPLE_SIZE)])
    sketcher = Sketcher.fit(spec, values, sample)
    scan_cost_ns = len(values) * estimate_scan_cost_ns(sketcher.dimension)
    is_small = scan_cost_ns < _MIN_PLANNING_COST_NS
    should_try_int8 = _SHOULD_TRY_INT8 and algorithm is None and spec.metric <= COSINE
    if spec.metric == CHEBYSHEV or (algorithm is None and sketcher.dimension <= _MAX_DIMENSION_FOR_DEFAULT_TREE):
        algorithm = "tree"
    elif is_small:
        algorithm = algorithm or "scan"
    elif spec.metric <= COSINE:
        axes = fit_principal_axes(sketcher.transform(spec, sample)[:, : sketcher.dimension], spec.width)
        sketcher = sketcher if axes is None else sketcher.with_projection(axes)

    sketches = sketcher.transform(spec, values)
    algorithm = algorithm or _select_algorithm(spec, values, sketcher, sketches)
    index = _assemble_index(spec, values, unique_index_by_row, sketcher, sketches, algorithm)
    if is_small:
        return replace(index, query_cost_ns=scan_cost_ns)
    work = _count_search_work(index)
    index = replace(index, query_cost_ns=_estimate_cost_ns(index, index.algorithm, *work))
    return _try_int8_codes(index, work, sketches) if should_try_int8 and algorithm == "scan" else index


def build_sub_index(parent: BaseIndex, row_indices: Int32Array) -> BaseIndex:
    """Index some rows of `parent`, at least one. Reusing its sketcher and algorithm saves most of the fixed cost."""
    spec = parent.distance_spec
    sketcher = parent.sketcher
    values, unique_index_by_row = _remove_duplicates(parent.get_values(row_indices))
    scan_cost_ns = len(values) * estimate_scan_cost_ns(sketcher.dimension)
    algorithm = parent.algorithm
    if algorithm == "scan_int8" and scan_cost_ns < _MIN_SCAN_COST_NS_FOR_INT8_SUB_INDEX:
        algorithm = "scan"
    index = _assemble_index(spec, values, unique_index_by_row, sketcher, sketcher.transform(spec, values), algorithm)
    return replace(index, query_cost_ns=min(scan_cost_ns, parent.query_cost_ns))


def _remove_duplicates(values: FloatMatrix) -> tuple[FloatMatrix, Int32Array]:
    """Return the unique rows, and the unique index of each row."""
    first_row_indices, unique_index_by_row = find_unique_rows(values)
    if len(first_row_indices) < len(values):
        values = values.take(first_row_indices, axis=0)
    return values, unique_index_by_row


def _estimate_cost_ns(index: BaseIndex, algorithm: Algorithm, scanned_count: float, distance_count: float) -> float:
    unique_count, width = index.unique_values.shape
    dimension = index.sketcher.dimension
    return estimate_query_cost_ns(algorithm, unique_count, dimension, width, scanned_count, distance_count)


def _try_int8_codes(index: BaseIndex, work: _SearchWork, sketches: Float32Array) -> BaseIndex:
    """Return an int16 index with int8 codes for the values of k for which they are estimated to be faster."""
    assert isinstance(index.structure, QuantizedIndex)
    savings_ns = index.query_cost_ns - _estimate_cost_ns(index, "scan_int8", *work)
    if savings_ns < _MIN_INT8_SAVINGS_NS:
        return index
    structure = build_quantized_index(
        index.distance_spec.metric,
        sketches,
        index.sketcher.dimension,
        sketches[_draw_shuffled_sample(len(sketches), _FIT_SAMPLE_SIZE)],
        index.structure.cells,
        index.structure.order,
        is_int8=True,
    )
    int8_index = replace(index, structure=structure)
    int8_work = _count_search_work(int8_index)
    false_candidate_count = max(int8_work.distance_count - work.distance_count, 1)
    refinement_cost_ns = false_candidate_count * estimate_distance_cost_ns(index.distance_spec.width)
    # The number of false candidates grows about as the square root of k.
    break_even_k = int(_TRIAL_K * (savings_ns / refinement_cost_ns) ** 2)
    if break_even_k >= _MIN_BREAK_EVEN_K_WITHOUT_INT16:
        return replace(int8_index, query_cost_ns=_estimate_cost_ns(index, "scan_int8", *int8_work))
    if break_even_k >= _MIN_BREAK_EVEN_K:
        return replace(index, small_k_structure=structure, max_small_k=break_even_k)
    return index


def _draw_shuffled_sample(population_size: int, sample_size: int) -> Int64Array:
    """The sample is not sorted, because parts of it are used as smaller samples."""
    if population_size <= sample_size:
        return np.arange(population_size)
    return np.random.default_rng(0).choice(population_size, sample_size, replace=False)


def _assemble_index(
    spec: DistanceSpec,
    values: FloatMatrix,
    unique_index_by_row: Int32Array,
    sketcher: Sketcher,
    sketches: Float32Array,
    algorithm: Algorithm,
) -> BaseIndex:
    structure: Tree | QuantizedIndex
    if algorithm != "tree":
        sample = sketches[_draw_shuffled_sample(len(sketches), _FIT_SAMPLE_SIZE)]
        cells, order = build_cells(sketches, sample)
        is_int8 = algorithm == "scan_int8" and spec.metric <= COSINE
        structure = build_quantized_index(
            spec.metric, sketches, sketcher.dimension, sample, cells, order, is_int8=is_int8
        )
    else:
        structure, order = build_tree(sketches, sketcher.dimension)
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order), dtype=np.int32)
        values = values.take(order, axis=0)
        unique_index_by_row = inverse_order.take(unique_index_by_row)
    unique_rows = UniqueRows.build(spec, values, unique_index_by_row)
    return BaseIndex(spec, unique_rows, unique_index_by_row, sketcher, structure, query_cost_ns=0.0)


def _count_search_work(index: BaseIndex) -> _SearchWork:
    """Search for some of the indexed rows. Unlike a timing, the result is deterministic."""
    unique_indices = _draw_shuffled_sample(len(index.unique_values), _TRIAL_QUERY_COUNT).astype(np.int32)
    request = SearchRequest(
        queries=as_float64(index.unique_values[unique_indices]),
        k=_TRIAL_K,
        capacity=_TRIAL_CAPACITY,
        max_distance_count=NO_LIMITS.max_distance_count,
        allow_estimated_radius=False,
        excluded_per_query=unique_indices,
        deleted=NO_INDICES,
    )
    status, _, scanned_count, distance_count = index.run_kernel(request)
    if status != STATUS_OK:  # so many rows tie that the search is no better than brute force
        return _SearchWork(len(index.unique_values), len(index.unique_values))
    return _SearchWork(scanned_count / len(unique_indices), distance_count / len(unique_indices))


def _select_algorithm(spec: DistanceSpec, values: FloatMatrix, sketcher: Sketcher, sketches: Float32Array) -> Algorithm:
    """Try both algorithms on a sample of the rows, and return the one whose extrapolated cost is lower."""
    sample = _draw_shuffled_sample(len(values), max(_MIN_TRIAL_ROW_COUNT, len(values) // _TRIAL_ROW_DIVISOR))
    identity = np.arange(len(sample), dtype=np.int32)

    def extrapolate_count(count: float) -> float:
        """Work on a small fraction of the sample is local, and grows slowly. Work on all of it grows linearly."""
        exponent = 0.2 + 0.8 * min(1.0, count / len(sample))
        return float(count * (len(values) / len(sample)) ** exponent)

    scanned_counts = {}
    distance_counts = {}
    for algorithm in _TRIAL_ALGORITHMS:
        index = _assemble_index(spec, values[sample], identity, sketcher, sketches[sample], algorithm)
        scanned_counts[algorithm], distance_counts[algorithm] = map(extrapolate_count, _count_search_work(index))

    def estimate_cost_ns(algorithm: Algorithm) -> float:
        # The sample's cells are too coarse to extrapolate. At full size, both scan about as many sketches.
        return estimate_query_cost_ns(
            algorithm, len(values), sketcher.dimension, spec.width, scanned_counts["tree"], distance_counts[algorithm]
        )

    return min(_TRIAL_ALGORITHMS, key=estimate_cost_ns)
