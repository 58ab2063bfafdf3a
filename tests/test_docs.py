"""The README and the pages under docs/ run as they are written; public names have docstrings."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tinygrad_lite as tl

ROOT = Path(__file__).parents[1]
PAGES = {
    page.stem: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# A Python block, and the text block right after it, if there is one, which shows what it prints.
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$(?:\s*^ *```text\n(.*?)^ *```$)?", re.M | re.S)


def script_of(page):
    """The page's code, with each line at its own number, so that a traceback fits the page."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if "```python" in page])
def test_a_page_runs_and_prints_what_it_shows(name, tmp_path):
    page, script = PAGES[name], tmp_path / f"{name}.md.py"
    blocks = BLOCK.findall(page)
    assert len(blocks) == page.count("```python")
    script.write_text(script_of(page), encoding="utf-8")
    # In a process of its own, since a page may seed the generator or give a ufunc a rule.
    printed = subprocess.check_output(
        [sys.executable, script],
        cwd=tmp_path,
        encoding="utf-8",
        env={**os.environ, "PYTHONUTF8": "1"},
    )
    for _, shown in blocks:
        for line in shown.splitlines():
            if not re.search(r"line \d+", line):  # a place in a file, which is another one here
                assert line.strip() in printed


@pytest.mark.parametrize("module", [tl, tl.nn, tl.optim], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    def documented(x):
        # An op or another instance would otherwise pass with the docstring of its class.
        return x.__doc__ and x.__doc__ != type(x).__doc__

    assert [name for name in module.__all__ if not documented(getattr(module, name))] == []
