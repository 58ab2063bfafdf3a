import runpy
from pathlib import Path

import nbformat

MAKER = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_notebook.py"))


def test_the_notebook_is_the_tutorial():
    """If this fails, run docs/make_notebook.py. The tutorial's code is run by the docs' tests."""
    assert nbformat.read(MAKER["NOTEBOOK"], as_version=4) == MAKER["notebook"]()
