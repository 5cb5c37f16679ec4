"""The subprocess of `search_baseline`. It runs the case named by each input line, and then prints that line.

It imports `app` from the checkout under test, whose names may be those of release 0.1.
"""

import sys

import numpy as np

from app import search

K = 5
SINGLE_QUERY_COUNT = 500

with np.load(sys.argv[1]) as arrays:
    rows = arrays["rows"]
    queries = arrays["queries"]
width = rows.shape[1]
build_spec = search.DistanceSpec.build if hasattr(search, "DistanceSpec") else search.Space.of
spec = build_spec("euclidean", np.ones(width), np.zeros(width), np.ones(width))
index = search.Index.build(spec, rows)
find_nearest = getattr(index, "find_nearest", None) or index.nearest
cases = {
    "batch": lambda: find_nearest(queries, K),
    "single": lambda: [find_nearest(query, K) for query in queries[:SINGLE_QUERY_COUNT, None]],
    "build": lambda: search.Index.build(spec, rows),
}
for line in sys.stdin:
    cases[line.strip()]()
    print(line, end="", flush=True)
