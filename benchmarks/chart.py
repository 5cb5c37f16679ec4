"""Draws the speedup of each batch search over the fastest peer."""

from pathlib import Path

import matplotlib.pyplot as plt


def draw_speedup_chart(speedups: dict[str, float], output_path: Path) -> None:
    """Save a bar chart of `speedups`, which are keyed by the data set's label."""
    labels = sorted(speedups, key=speedups.get)
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(labels) + 1.1), layout="constrained")
    bars = axes.barh(labels, [speedups[label] for label in labels], color="#0072b2", height=0.62)
    axes.bar_label(bars, fmt="%.1fx", padding=4)
    axes.axvline(1, color="#222", linewidth=1, label="the fastest peer")
    axes.set_title("Batch prediction speed over the fastest peer's search (Euclidean, k = 5)", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(output_path, dpi=110)
