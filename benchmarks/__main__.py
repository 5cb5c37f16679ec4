"""`make bench`: runs one benchmark with its options, or every benchmark. Each prints Markdown tables."""

import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import version

BENCHMARK_NAMES = [
    "search",
    "filters",
    "predictions",
    "interfaces",
    "files",
    "text_and_vectors",
    "service_costs",
    "keys",
    "accuracy",
]
REPORTED_PACKAGES = ["numpy", "numba", "scikit-learn", "faiss-cpu", "scipy", "pykdtree", "catboost", "lightgbm"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("name", nargs="?", choices=[*BENCHMARK_NAMES, "scaling"], help="by default, all but scaling")
arguments, benchmark_options = parser.parse_known_args()

package_versions = ", ".join(f"{name} {version(name)}" for name in REPORTED_PACKAGES)
print(
    f"{platform.machine()}, {os.process_cpu_count()} cores; Python {platform.python_version()}, {package_versions}",
    flush=True,
)
for name in [arguments.name] if arguments.name else BENCHMARK_NAMES:
    # Each has its own process, so that none inherits another's thread pools or memory.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *benchmark_options], check=True)
