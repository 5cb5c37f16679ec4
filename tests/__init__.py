"""A regular package, so that a top-level `tests` that some library installs cannot shadow it."""
