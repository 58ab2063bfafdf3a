"""Time tinygrad-lite beside micrograd, HIPS autograd, PyTorch and JAX, and print Markdown tables.

The peers come with the `bench` extra. Each library runs in its own process, one after another,
and all must give the same results. The exit status is 1 if any fails or disagrees.
"""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from importlib.metadata import distributions
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from libraries import LIBRARIES
from measure import measure
from report import Report
from tqdm import tqdm
from workloads import ROWS, Row

TIMES = {"time", "first"}


def run_library(name: str, rows: list[Row], seconds: float) -> Iterator[tuple[str, dict]]:
    """Each row's figures. If the process dies, that row has failed and a new process goes on."""
    rows = [row for row in rows if row.compiles or not LIBRARIES[name].compiled]
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    for row in tqdm(rows, desc=name, unit="row", disable=None):
        try:
            yield row.name, pool.submit(measure, name, row.name, seconds).result()
        except BrokenProcessPool:
            yield row.name, {"process": {"error": "the process crashed or ran out of time"}}
            pool = ProcessPoolExecutor(1, get_context("spawn"))
    pool.shutdown()


def fastest(old: dict[str, dict], new: dict[str, dict]) -> dict[str, dict]:
    """Two rounds of a row as one: each form's lower times, and any error of either round."""
    merged = old | new
    for form in old.keys() & new.keys():
        a, b = old[form], new[form]
        merged[form] = a | b | {key: min(a[key], b[key]) for key in TIMES & a.keys() & b.keys()}
    return merged


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    packages = {library.package for library in LIBRARIES.values()} | {"llvmlite"}
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in packages})
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}; {', '.join(versions)}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help="by name, or by group")
    add("--libraries", nargs="*", choices=LIBRARIES, help="default: all, or with --peers only ours")
    add("--peers", type=Path, metavar="FILE.json", help="saved figures for whatever is not run")
    add("--save", type=Path, metavar="FILE.json", help="save the figures")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios, as SVG, PNG or PDF")
    add("--seconds", type=float, default=0.3, help="time spent on each figure (default: 0.3)")
    add("--rounds", type=int, default=1, help="keep the best of several runs, on a noisy machine")
    args = parser.parse_args()

    rows = [row for row in ROWS if args.rows.search(row.name) or args.rows.fullmatch(row.group)]
    if not rows:
        parser.error("no row matches; the rows are: " + "; ".join(row.name for row in ROWS))
    for path in filter(None, [args.save, args.chart]):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    if args.libraries is None:
        args.libraries = ["ours", "ours.jit"] if args.peers else list(LIBRARIES)

    saved = json.loads(args.peers.read_text("utf-8")) if args.peers else {"figures": {}}
    figures, machine = saved["figures"], hardware() if args.libraries else saved.get("hardware", "")
    if saved.get("hardware", machine) != machine:
        machine += f" Saved figures: {saved['hardware']}"
    for round_number, name in product(range(args.rounds), args.libraries):
        kept = figures.setdefault(name, {})
        for row, forms in run_library(name, rows, args.seconds):
            kept[row] = fastest(kept[row], forms) if round_number else forms
        if args.save:
            args.save.write_text(json.dumps({"hardware": machine, "figures": figures}), "utf-8")

    report = Report(rows, figures)
    sys.stdout.reconfigure(encoding="utf-8")
    print(report.markdown(), machine, sep="\n\n")
    if args.chart:
        report.chart(args.chart)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
