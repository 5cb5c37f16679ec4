"""The `knn` command. Each command imports the services when it runs, so that help and usage errors are immediate."""

from app.cli.main import cli

__all__ = ["cli"]
