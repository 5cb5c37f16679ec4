"""The process entry point of the `knn` command."""

import gc

# Imports create about a million long-lived objects. Python's default threshold would scan them repeatedly.
_GC_THRESHOLD_ALLOCATIONS = 200_000


def main() -> None:
    """Run the command line."""
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    from app.cli import cli

    try:
        cli(prog_name="knn")
    finally:
        gc.freeze()  # skips the scan of all objects at exit


if __name__ == "__main__":
    main()
