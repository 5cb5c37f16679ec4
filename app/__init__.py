"""knn-service: exact, explainable nearest-neighbour predictions over HTTP."""
