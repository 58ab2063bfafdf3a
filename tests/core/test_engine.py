"""`core/` is small, stands alone, and is the code that runs."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.core.backward import backward
from tinygrad_lite.core.value import record

ROOT = Path(__file__).parents[2]
CORE = "".join(f.read_text("utf-8") for f in (ROOT / "tinygrad_lite" / "core").glob("*.py"))


def test_the_readmes_example_runs_through_record_and_backward():
    example = re.search(r"```python\n(.*?)tl\.draw", (ROOT / "README.md").read_text("utf-8"), re.S)
    recorded, swept = [], []

    def watch(frame, event, _):
        if event == "call" and frame.f_code is record.__code__:
            recorded.append(frame.f_locals["op"].name)
        elif event == "call" and frame.f_code is backward.__code__:
            swept.append([node.op.name for node in frame.f_locals["steps"] if node.op])

    sys.setprofile(watch)
    try:
        exec(example[1], {})
    finally:
        sys.setprofile(None)
    assert recorded == ["multiply", "add", "subtract", "power", "mean"]
    assert swept == [recorded[::-1]]


def test_core_is_small_and_knows_nothing_of_the_layers_above():
    assert CORE.count("\n") <= 700
    assert not re.findall(r"(?i)\b(?:jit|vmap|trac(?:e|er|ing)|debug\w*|pictures?|draw\w*)\b", CORE)


def test_the_excerpts_in_the_architecture_page_are_the_code():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    excerpts = re.findall(r"```py\n# (\S+)\n(.*?)```", page, re.S)
    assert len(excerpts) >= 5
    for file, excerpt in excerpts:
        source = (ROOT / "tinygrad_lite" / file).read_text("utf-8")
        lines = iter(line.strip() for line in source.splitlines())
        for line in excerpt.splitlines():
            assert line.strip() in ("", "...") or line.strip() in lines, (file, line)


@pytest.mark.parametrize("n", [1, 4096, 4097, 100_000])
def test_a_rule_gets_what_it_reads_at_every_size(n):
    scope = {"__name__": "tinygrad_lite.ops.mine", "tl": tl}
    exec("square = tl.elementwise(lambda x: x * x, lambda g, y, *a: g * 2 * a[0])", scope)
    assert set(tl.grad(lambda x: scope["square"](x * 1).sum())(np.full(n, 3.0))) == {6}
