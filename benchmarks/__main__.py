"""`python -m benchmarks [NAME]...` runs each benchmark's `main()`, by default all of them."""

import argparse
import importlib
import pkgutil
import sys

import benchmarks

found = {module.name for module in pkgutil.iter_modules(benchmarks.__path__)}
parts = {"captures", "common", "exact", "exact_trees", "flow_meters", "official_files"}
known = sorted(found - parts - {"__main__", "packet_edits"})
parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
names = parser.parse_args().names or known
if unknown := [name for name in names if name not in known]:
    parser.error(f"there is no benchmark {unknown[0]!r}. Choose from: {', '.join(known)}.")
if __name__ == "__main__":
    del sys.argv[1:]
    for name in names:
        importlib.import_module(f"benchmarks.{name}").main()
