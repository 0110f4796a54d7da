"""Time pancrisk beside its peers. Exits with status 1 if a target is missed or answers differ."""

import argparse
import importlib
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.harness import REGISTRY, run_benchmark


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="benchmarks to run; * is a wildcard")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the number of rows")
    parser.add_argument("--shapes", action="store_true", help="also run the other table shapes")
    parser.add_argument("--list", action="store_true", help="list the benchmarks")
    options = parser.parse_args()
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        importlib.import_module(f"benchmarks.{path.stem}")

    if options.list:
        for entry in REGISTRY.values():
            print(f"{entry.name:<28}{entry.description}")
        return 0
    selected_names = [name for name, entry in REGISTRY.items() if options.shapes or not entry.shape]
    if options.names:
        selected_names = []
        for pattern in options.names:
            matches = [name for name in REGISTRY if fnmatchcase(name, pattern)]
            if not matches:
                parser.error(f"no benchmark is called {pattern!r}; see --list")
            selected_names += matches
    missed = [
        name
        for name in dict.fromkeys(selected_names)
        if not run_benchmark(REGISTRY[name], options.scale)
    ]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target was met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
