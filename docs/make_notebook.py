"""Write examples/tutorial.ipynb from tutorial.md: python docs/make_notebook.py"""

import re
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

DOCS = Path(__file__).resolve().parent
NOTEBOOK = DOCS.parent / "examples" / "tutorial.ipynb"
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook() -> nbformat.NotebookNode:
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    # What the page shows right after a block of code, the cell will show when it runs.
    page = re.sub(r"(?<=```\n)\n(```text\n[^`]*```|!\[.*)\n", "", page)
    page = re.sub(r"\]\((?!http|#|\.\./)", "](../docs/", page)
    parts = re.split(r"```python\n(.*?)```", page, flags=re.S)  # text, code, text, code, …
    cells = [
        (new_code_cell if k % 2 else new_markdown_cell)(part.strip(), id=f"cell-{k}")
        for k, part in enumerate(parts)
        if part.strip()
    ]
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


if __name__ == "__main__":
    nbformat.write(notebook(), NOTEBOOK)
