"""Time tinygrad-lite beside micrograd, HIPS autograd, PyTorch and JAX, and print Markdown tables.

The peers come with the `bench` extra. Each library runs in its own process, one at a time,
and all must give the same results. The exit status is 1 if any fails or disagrees.
"""

import argparse
import json
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions
from multiprocessing import get_context
from pathlib import Path
from time import sleep
from typing import Any

from groups import GROUPS, ROWS
from libraries import LIBRARIES
from measure import prepare, times
from report import Report
from threadpoolctl import threadpool_info
from tqdm import tqdm
from workloads import Row

PAUSE = 0.1  # seconds, in which the last library's idle threads stop spinning
PAGE_TOP = """\
# Benchmarks

`python examples/benchmarks/run.py --page docs/benchmarks.md` wrote this page.
[Performance](performance.md) gives the method, and says what the figures mean."""


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def run_row(row: Row, processes: dict[str, Any], seconds: float, rounds: int) -> dict[str, dict]:
    """Each library's figures. They take turns, so that a busy spell of the machine slows all."""
    names = [name for name in processes if name in GROUPS[row.group]]
    names = [name for name in names if name not in row.skipped_by]
    figures: dict[str, dict] = {}
    for name in names * (1 + rounds):  # a library's first turn prepares the row
        try:
            if name not in figures:
                figures[name] = processes[name].submit(prepare, name, row.name).result()
            elif any("error" not in form for form in figures[name].values()):
                sleep(PAUSE)
                for form, time in processes[name].submit(times, seconds).result().items():
                    figures[name][form]["time"] = min(time, figures[name][form].get("time", time))
        except Exception as error:  # the process may have crashed, or run out of time
            figures[name] = {"process": {"error": f"{type(error).__name__}: {error}"}}
            processes[name] = new_process()
    return figures


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    packages = {library.package for library in LIBRARIES.values()} | {"llvmlite"}
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in packages})
    blas = [
        f"{pool['internal_api']} {pool['version']} with its {pool.get('architecture', 'default')} "
        f"kernel on {pool['num_threads']} thread(s)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}; {', '.join(versions)}. "
        f"NumPy's BLAS: {', '.join(blas) or 'unknown'}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help="those whose names match")
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS, help="default: all")
    add("--libraries", nargs="*", choices=LIBRARIES, help="default: all, or with --peers only ours")
    add("--peers", type=Path, metavar="FILE.json", help="saved figures for whatever is not run")
    add("--save", type=Path, metavar="FILE.json", help="save the figures")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios, as SVG, PNG or PDF")
    add("--page", type=Path, metavar="FILE.md", help="write the tables to a page of their own")
    add("--seconds", type=float, default=0.06, help="time for each turn (default: 0.06)")
    add("--rounds", type=int, default=3, help="turns, of which the best counts (default: 3)")
    args = parser.parse_args()

    rows = [row for row in ROWS if args.rows.search(row.name) and row.group in args.groups]
    if not rows:
        parser.error("no row matches; the rows are: " + "; ".join(row.name for row in ROWS))
    for path in filter(None, [args.save, args.chart, args.page]):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    if args.libraries is None:
        args.libraries = ["ours", "ours.jit"] if args.peers else list(LIBRARIES)

    saved = json.loads(args.peers.read_text("utf-8")) if args.peers else {"figures": {}}
    figures, machine = saved["figures"], hardware() if args.libraries else saved.get("hardware", "")
    if saved.get("hardware", machine) != machine:
        machine += f" Saved figures: {saved['hardware']}"
    processes = {name: new_process() for name in args.libraries}
    for row in tqdm(rows, unit="row", disable=None):
        for name, forms in run_row(row, processes, args.seconds, args.rounds).items():
            figures.setdefault(name, {})[row.name] = forms
        if args.save:
            args.save.write_text(json.dumps({"hardware": machine, "figures": figures}), "utf-8")

    report = Report(rows, figures)
    sys.stdout.reconfigure(encoding="utf-8")
    print(report.markdown(), machine, sep="\n\n")
    if args.page:
        args.page.write_text(f"{PAGE_TOP}\n\n{machine}\n\n{report.markdown()}\n", "utf-8")
    if args.chart:
        report.chart(args.chart)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
