"""Thresholds of the registry and its background work."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RegistryLimits:
    """Thresholds whose defaults suit production. Tests inject smaller ones.

    Attributes:
        min_index_file_bytes: Size above which an index is shared between workers as a file.
        max_pending_edit_count: Number of edited rows above which an index is rebuilt. None scales it with the table.
        max_sample_row_count: Number of rows of a sharded model that a refit or a cross-validation reads.
        max_sample_cell_count: The same limit, in cells.
        maintenance_interval_seconds: Interval between checks for due purges and refits.
        eviction_interval_seconds: Interval at which a worker releases what other workers deleted or purged.
        purge_cooldown_seconds: Minimum interval between purges of one model, so that many deletions share a rewrite.
        lease_seconds: Time after which the task of a killed process can be taken over.
        progress_interval_seconds: Interval at which a fit publishes its current step.
    """

    min_index_file_bytes: int = 16 * 2**20
    max_pending_edit_count: int | None = None
    max_sample_row_count: int = 1_000_000
    max_sample_cell_count: int = 32_000_000
    maintenance_interval_seconds: float = 3.0
    eviction_interval_seconds: float = 9.0
    purge_cooldown_seconds: float = 15.0
    lease_seconds: float = 15.0
    progress_interval_seconds: float = 0.5
