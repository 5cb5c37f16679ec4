"""Server settings. Each is also an environment variable: `data_dir` is `KNN_DATA_DIR`."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.core.errors import InvalidInputError
from app.core.resources import get_memory_limit_bytes

MIB = 2**20
GIB = 2**30
# Fractions of a worker's memory. Reading a file peaks at up to six times its size, so together they use 85%.
CACHE_MEMORY_FRACTION = 0.25
UPLOAD_MEMORY_FRACTION = 0.1


def _get_worker_memory_bytes(fraction: float, worker_count: int) -> int:
    return int(fraction * get_memory_limit_bytes() / worker_count)


def _limit_by_memory(max_bytes: int, fraction: float) -> Any:
    """Return a field whose default is `max_bytes`, or this fraction of a worker's memory if that is less."""
    return Field(default_factory=lambda values: min(max_bytes, _get_worker_memory_bytes(fraction, values["workers"])))


class Settings(BaseSettings):
    """docs/operations.md describes each setting."""

    model_config = SettingsConfigDict(env_prefix="KNN_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = 8000
    workers: PositiveInt = 1

    data_dir: Path = Path("models")
    memory: bool = False
    database_url: SecretStr | None = None
    ray_address: str | None = None
    shard_rows: PositiveInt = 5_000_000

    api_key: SecretStr | None = None
    read_key: SecretStr | None = None
    no_auth: bool = False

    max_upload_bytes: PositiveInt = _limit_by_memory(GIB, UPLOAD_MEMORY_FRACTION)
    max_json_bytes: PositiveInt = 64 * MIB
    max_unpacked_bytes: PositiveInt = _limit_by_memory(2 * GIB, UPLOAD_MEMORY_FRACTION)
    max_rows: PositiveInt = 50_000_000
    max_columns: PositiveInt = 20_000
    max_cell_bytes: PositiveInt = MIB
    max_neighbors: PositiveInt = 2_000_000
    body_timeout_seconds: PositiveFloat = 30

    cache_bytes: PositiveInt = _limit_by_memory(4 * GIB, CACHE_MEMORY_FRACTION)
    search_queue: PositiveInt = 64
    fit_queue: PositiveInt = 8
    access_log: bool = True

    @model_validator(mode="after")
    def _check_memory_mode(self) -> Self:
        if self.memory and (self.workers > 1 or self.database_url or self.ray_address):
            raise InvalidInputError(
                "bad_options",
                "--memory (KNN_MEMORY) keeps models in one process, so it cannot be combined with several workers, "
                "KNN_DATABASE_URL or KNN_RAY_ADDRESS.",
            )
        return self

    @property
    def requires_key(self) -> bool:
        """Whether requests must have an API key."""
        return bool(self.api_key or self.read_key) and not self.no_auth

    @property
    def concurrent_upload_bytes(self) -> int:
        """The total size of the files that one worker accepts at a time. One file of the maximum size always fits."""
        return max(self.max_upload_bytes, _get_worker_memory_bytes(UPLOAD_MEMORY_FRACTION, self.workers))

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables from which a worker process reads the same settings."""
        values = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in self}
        return {f"KNN_{name.upper()}": "" if value is None else str(value) for name, value in values.items()}


def format_settings_error(error: ValidationError) -> str:
    """Name the environment variable of the first invalid setting, without quoting its value."""
    detail = error.errors()[0]
    return f"KNN_{str(detail['loc'][0]).upper()}: {detail['msg']}."
