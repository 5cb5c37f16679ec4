"""HTTP: routes, wire schemas, access, limits and the explorer page."""
