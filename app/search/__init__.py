"""Exact nearest-neighbor search over rows of floats.

The design is filter and refine: a cheap lower bound discards most rows, and exact distances decide among the rest.

1. `distance` specifies the distance, and `exact` computes it in float64 from direct differences. No other
   distance is reported, so a result cannot depend on the algorithm, the batch or the threads.
2. `unique_rows` stores each unique row once, with the list of its duplicates, which therefore cost nothing to search.
3. `sketch` maps a row to a short float32 vector. The distance between two sketches is at most that between their
   rows, up to a bounded rounding error. Categories, missing values, scales, geographic pairs, cosine and Minkowski
   are all handled there: the later steps see only plain vectors under the 1-, 2- or maximum norm.
4. An algorithm skips the rows whose sketch is provably beyond the current k-th distance. `tree` uses nested
   bounding boxes, which is faster for a low intrinsic dimension. Otherwise `scan` compares the integer codes of
   `quantization`, in tiles of queries and rows, within the `cells` that are near enough.
5. `candidates` refines the remaining rows, and keeps all that are at or within the k-th distance, ties included.
6. `index_builder` selects the algorithm by trying both on a sample and comparing their `costs`.
7. `filtered_search` applies a `row_filter` on top of that search, or scans the allowed rows directly.

Kernels are numba functions that release the GIL (`app.core.jit`), run on one bounded pool (`app.core.parallel`),
and use the portable vector operations of `simd`.
"""

from app.core.model_options import Metric
from app.search.distance import TIE_RELATIVE_TOLERANCE, DistanceSpec
from app.search.geo import compute_great_circle_km
from app.search.index import INDEX_TYPES, Index, warm_up
from app.search.request import NO_INDICES, NO_LIMITS, SearchLimitError, SearchLimits, SearchResults
from app.search.row_filter import RangeCondition, RowFilter, RowKeys
from app.search.unique_rows import find_unique_rows

__all__ = [
    "INDEX_TYPES",
    "NO_INDICES",
    "NO_LIMITS",
    "TIE_RELATIVE_TOLERANCE",
    "DistanceSpec",
    "Index",
    "Metric",
    "RangeCondition",
    "RowFilter",
    "RowKeys",
    "SearchLimitError",
    "SearchLimits",
    "SearchResults",
    "compute_great_circle_km",
    "find_unique_rows",
    "warm_up",
]
