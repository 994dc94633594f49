"""Speed and memory, each as a ratio to a peer measured in the same run: `python -m tests.benchmarks [NAME ...]`."""

import argparse
import importlib
import pkgutil
import platform
import sys
import tempfile
from pathlib import Path

import psutil

from engine.core.folders import own_folders

BENCHMARKS = [
    module.name
    for module in pkgutil.iter_modules([Path(__file__).parent])
    if module.name not in ("__main__", "measure")
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark called {unknown.pop()}")
    print(f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}")
    missed = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, own_folders(Path(scratch, "own")):
            for figure in importlib.import_module(f"tests.benchmarks.{name}").run(Path(scratch)):
                print(figure, flush=True)
                missed += figure.met is False
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
