"""From DOT text to an image, with the system's `dot` or else the Graphviz inside pygraphviz."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

import graphviz

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".gv")


class Picture(graphviz.Digraph):
    """A `graphviz.Digraph` that can also be rendered where there is no `dot` program."""

    def pipe(self, format: str | None = None, *args: Any, **options: Any) -> Any:
        """The image, as bytes, or as text if an `encoding` is given. Jupyter calls this."""
        if shutil.which("dot"):
            return super().pipe(format, *args, **options)
        graph = _pygraphviz().AGraph(string=self.source)
        image = graph.draw(format=format or self.format, prog=options.get("engine") or self.engine)
        return image.decode(options["encoding"]) if options.get("encoding") else image

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> str:
        """What the inherited `render` and `view` call, once they have saved the DOT text."""
        if shutil.which("dot"):
            return graphviz.render(engine, format, filepath, **options)
        path = Path(options.get("outfile") or f"{filepath}.{format}")
        path.write_bytes(self.pipe(format, engine=engine))
        return str(path)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save as SVG, PNG, PDF or DOT, according to the suffix."""
        suffix = Path(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(f"cannot write {os.fspath(path)!r}: end it in {', '.join(SUFFIXES)}")
        content = self.source.encode() if suffix in (".dot", ".gv") else self.pipe(suffix[1:])
        Path(path).write_bytes(content)


def _pygraphviz() -> Any:
    otherwise = "or put Graphviz's `dot` on the PATH. A path ending in .dot needs neither."
    try:
        import pygraphviz
    except ModuleNotFoundError as error:
        raise ImportError(
            f'rendering a picture needs Graphviz: pip install "tinygrad-lite[draw]", {otherwise}'
        ) from error
    except ImportError as error:
        raise ImportError(
            f"pygraphviz is installed but cannot load ({error}). Install the system libraries it "
            "needs (on Debian and Ubuntu: apt install libx11-6 libxext6 libxrender1 libglib2.0-0 "
            f"libexpat1 fonts-dejavu-core), {otherwise}"
        ) from error
    return pygraphviz
