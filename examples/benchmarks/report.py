"""Check the libraries' results against each other, and show their figures as tables and a chart."""

from math import dist, hypot, log10
from pathlib import Path
from statistics import geometric_mean

from workloads import Row

EAGER_PEERS = ["micrograd", "autograd", "torch"]
JIT_PEERS = ["jax.jit", "torch.compile"]
TOLERANCE = {"float32": 2e-5, "float64": 1e-9}
METHOD = """\
Times are microseconds per call. A peer is credited with its best form of each row, for each \
figure; on the scalar rows the array libraries use matrices. A speed-up is the fastest peer's time \
over ours, so below 1 (in bold) we lose. Peak memory leaves out the inputs; it counts a call's \
Python objects, but not PyTorch's graph nodes."""


def agree(results: list, expected: list, tolerance: float) -> bool:
    pairs = zip(results, expected, strict=False)
    close = all(dist(a, b) <= tolerance * hypot(*b) for a, b in pairs)
    return close and len(results) == len(expected)


def number(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def table(title: str, rows: list[Row], columns: dict[str, list[str]]) -> str:
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = [["", *columns], [":--"] + ["--:"] * len(columns)]
    lines += zip([row.name for row in rows], *columns.values(), strict=True)
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"## {title}\n\n{text}" if columns else ""


class Report:
    """`figures[library][row][form]` is what `measure` gave. A wrong result counts as a failure."""

    def __init__(self, rows: list[Row], figures: dict[str, dict]) -> None:
        self.rows, self.figures = rows, figures
        self.failures: dict[tuple[str, str, str], str] = {}
        self.unchecked: list[str] = []
        for row in rows:
            self.check(row)

    def forms(self, library: str, row: Row) -> dict[str, dict]:
        return self.figures.get(library, {}).get(row.name, {})

    def check(self, row: Row) -> None:
        results = {}
        for library in [*reversed(EAGER_PEERS), *JIT_PEERS, "ours", "ours.jit", "numpy"]:
            for form, figures in self.forms(library, row).items():
                if "error" in figures:
                    self.failures[library, row.name, form] = figures["error"]
                elif library != "numpy":
                    results[library, row.name, form] = figures["results"]
        first = next(iter(results), None)
        for key, result in results.items():
            if not agree(result, results[first], TOLERANCE[row.dtype]):
                self.failures[key] = f"its results differ from those of {first[0]}"
        if len({library for library, _, _ in results}) == 1:
            self.unchecked.append(row.name)

    def best(self, library: str, row: Row, figure: str = "time", prefix: str = "") -> float | None:
        """The lowest figure among the forms that gave the right result."""
        values = [
            figures[figure]
            for form, figures in self.forms(library, row).items()
            if form.startswith(prefix) and (library, row.name, form) not in self.failures
        ]
        return min(values, default=None)

    def ratios(self, rows: list[Row], ours: str, peers: list[str], figure: str = "time") -> dict:
        """The best peer's figure over ours, for each row that has both."""
        ratios = {}
        for row in rows:
            theirs = [value for peer in peers if (value := self.best(peer, row, figure))]
            if theirs and (value := self.best(ours, row, figure)):
                ratios[row.name] = min(theirs) / value
        return ratios

    def cells(self, rows: list[Row], library: str, figure: str = "time", prefix: str = "") -> list:
        def cell(row: Row) -> str:
            if (value := self.best(library, row, figure, prefix)) is not None:
                return number(value * {"time": 1e6, "first": 1e3, "memory": 1e-3}[figure])
            return "failed" if any(key[:2] == (library, row.name) for key in self.failures) else ""

        return [cell(row) for row in rows]

    def ratio_cells(self, rows: list[Row], *comparison: object) -> list[str]:
        ratios = self.ratios(rows, *comparison)
        text = {n: f"**{r:.2f}×**" if r < 1 else f"{number(r)}×" for n, r in ratios.items()}
        return [text.get(row.name, "") for row in rows]

    def summary(self, label: str, rows: list[Row], *comparison: object) -> str:
        if not (ratios := self.ratios(rows, *comparison)):
            return ""
        worst = min(ratios, key=ratios.__getitem__)
        return (
            f"{label}: geometric mean {geometric_mean(ratios.values()):.2f}× over {len(ratios)} of "
            f"{len(rows)} rows; worst {ratios[worst]:.2f}× ({worst})."
        )

    def group(self, name: str) -> list[Row]:
        return [row for row in self.rows if row.group == name]

    def compiled(self, title: str, rows: list[Row], eager: bool = False) -> list[str]:
        """A table of `tl.jit` against the compiling peers, and the lines that sum it up."""
        speed, first_call = ("ours.jit", JIT_PEERS), ("ours.jit", ["jax.jit"], "first")
        names = ["ours"] * eager + ["ours.jit", *JIT_PEERS]
        columns = {name: self.cells(rows, name) for name in names} | {
            "speed-up": self.ratio_cells(rows, *speed),
            "matrix products alone": self.cells(rows, "numpy"),
            "first call, ours (ms)": self.cells(rows, "ours.jit", "first"),
            "first call, JAX (ms)": self.cells(rows, "jax.jit", "first"),
            "first-call speed-up": self.ratio_cells(rows, *first_call),
        }
        products = [row for row in rows if row.floor]
        return [
            table(title, rows, columns),
            self.summary("Speed-up", rows, *speed),
            self.summary("Matrix products alone / ours", products, "ours.jit", ["numpy"]),
            self.summary("First-call speed-up", rows, *first_call),
        ]

    def markdown(self) -> str:
        workloads, transforms = self.group("workloads"), self.group("transforms")
        cells, ratios, summary = self.cells, self.ratio_cells, self.summary
        scalar = [row for row in workloads if row.kind == "scalar"]
        eager_columns = {name: cells(workloads, name) for name in ["ours", *EAGER_PEERS]}
        eager_columns["speed-up"] = ratios(workloads, "ours", EAGER_PEERS)
        transform_columns = {name: cells(transforms, name) for name in ("ours", "autograd")} | {
            "torch.func": cells(transforms, "torch", prefix="func"),
            "torch.autograd": cells(transforms, "torch", prefix="autograd"),
            "speed-up": ratios(transforms, "ours", EAGER_PEERS),
            "function alone": cells(transforms, "numpy"),
        }
        weighed = [row for row in self.rows if row.group != "in-place"]
        memory = {n: cells(weighed, n, "memory") for n in ["ours", "ours.jit", *EAGER_PEERS]}
        memory["torch / ours"] = ratios(weighed, "ours", ["torch"], "memory")
        memory["ours / ours.jit"] = ratios(weighed, "ours.jit", ["ours"], "memory")
        failures = [f"- {a}, {b} ({c}): {error}" for (a, b, c), error in self.failures.items()]
        parts = [
            METHOD,
            table("Eager", workloads, eager_columns),
            summary("Speed-up", workloads, "ours", EAGER_PEERS),
            summary("Against micrograd", scalar, "ours", ["micrograd"]),
            *self.compiled("Compiled", workloads),
            *self.compiled("Compiled loops", self.group("loops")),
            *self.compiled("Code that writes in place", self.group("in-place"), eager=True),
            table("Transforms", transforms, transform_columns),
            summary("Speed-up", transforms, "ours", EAGER_PEERS),
            table("Peak memory (kB)", weighed, memory),
            failures and "\n".join(["## Failures", "", *failures]),
            self.unchecked and f"Unchecked, as one library ran them: {'; '.join(self.unchecked)}.",
        ]
        return "\n\n".join(filter(None, parts))

    def chart(self, path: Path) -> None:
        """Bars from 1× on a log scale, so that a loss is as long as a win of the same factor."""
        from matplotlib.figure import Figure

        workloads, transforms = self.group("workloads"), self.group("transforms")
        loops = self.group("loops") + self.group("in-place")
        panels = [
            ("Eager, against micrograd,\nautograd and PyTorch", workloads, "ours", EAGER_PEERS),
            ("jit, against jax.jit\nand torch.compile", workloads, "ours.jit", JIT_PEERS),
            ("jit on loops and writes,\nagainst jax.jit", loops, "ours.jit", JIT_PEERS),
            ("Transforms, against\nautograd and PyTorch", transforms, "ours", EAGER_PEERS),
        ]
        panels = [(title, rows, self.ratios(rows, *c)) for title, rows, *c in panels if rows]
        height = max(len(rows) for _, rows, _ in panels)
        figure = Figure(figsize=(5 * len(panels), 1.5 + 0.26 * height), layout="constrained")
        figure.supxlabel("fastest peer's time / ours: left of 1× we lose", fontsize="medium")
        grid = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
        reach = [log10(ratio) for _, _, ratios in panels for ratio in ratios.values()]
        for axes, (title, rows, ratios) in zip(grid, panels, strict=True):
            values = [ratios.get(row.name) for row in rows]
            colours = ["#0072b2" if (value or 0) >= 1 else "#d55e00" for value in values]
            bars = axes.barh(range(len(rows)), [log10(v or 1) for v in values], color=colours)
            labels = [f"{number(value)}×" if value else "no figure" for value in values]
            axes.bar_label(bars, labels, padding=3, fontsize="small")
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set_xticks(range(-3, 4), [f"{10.0**power:g}×" for power in range(-3, 4)])
            axes.set_yticks(range(len(rows)), [row.name for row in rows])
            axes.set(title=title, ylim=(height - 0.4, -0.6))
            axes.set_xlim(min([-0.5, *reach]) - 0.6, max([0.5, *reach]) + 0.6)
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, dpi=120)
