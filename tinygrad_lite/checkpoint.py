"""`save` and `load`: nested dicts of arrays and numbers, in an `.npz` file with no pickle.

Format 1. Each array is an entry named by its path, such as "model/0.weight". One more entry,
"__tinygrad_lite__", holds UTF-8 JSON as bytes: {"format": 1, "tree": node}. A node is null, a
boolean, a number, a string, or an object with one of these keys:

    "dict"            a list of [key, node] pairs; a key is a string or an integer
    "list", "tuple"   a list of nodes
    "array", "scalar" the name of an entry
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .core.value import Value, numbers_of

FORMAT = 1
MANIFEST = "__tinygrad_lite__"


def _describe(x: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """The manifest's node for `x`. Its arrays go into `arrays`."""
    where = "state" + "".join(f"[{key!r}]" for key in path)
    if isinstance(x, Value):
        x = np.asarray(numbers_of(x))
    if type(x) is np.ndarray or isinstance(x, np.generic | np.memmap):
        if x.dtype.hasobject:
            raise TypeError(f"{where} is an array of objects; save an array of numbers")
        # The manifest holds the real keys, so a name need only be safe to unzip, and distinct.
        parts = ("".join(c if c.isalnum() or c in "._-" else "_" for c in str(k)) for k in path)
        name = "/".join(part.strip(".")[:100] or "_" for part in parts) or "array"
        if name in arrays or name == MANIFEST or name.endswith(".npy"):
            name += f"~{len(arrays)}"
        arrays[name] = np.asarray(x)
        return {"scalar" if isinstance(x, np.generic) else "array": name}
    if x is None or isinstance(x, int | float | str):
        return x
    if isinstance(x, list | tuple):
        nodes = [_describe(item, (*path, i), arrays) for i, item in enumerate(x)]
        return {"list" if isinstance(x, list) else "tuple": nodes}
    if isinstance(x, Mapping):
        for key in x:
            if not isinstance(key, str | int):
                raise TypeError(f"{where} has the key {key!r}; a key must be a str or an int")
        return {"dict": [[key, _describe(item, (*path, key), arrays)] for key, item in x.items()]}
    remedy = "its .state_dict()" if hasattr(x, "state_dict") else "arrays, numbers and strings"
    raise TypeError(f"{where} is a {type(x).__name__}, which cannot be saved; save {remedy}")


def _rebuild(node: Any, archive: Any) -> Any:
    match node:
        case None | int() | float() | str():
            return node
        case {"dict": pairs}:
            return {key: _rebuild(item, archive) for key, item in pairs}
        case {"list": items}:
            return [_rebuild(item, archive) for item in items]
        case {"tuple": items}:
            return tuple(_rebuild(item, archive) for item in items)
        case {"array": name}:
            return archive[name]
        case {"scalar": name}:
            return archive[name][()]
    raise ValueError(f"its manifest has the unknown entry {node!r:.60}")


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write nested dicts, lists and tuples of arrays, numbers and strings to exactly `path`.

    The file is an `.npz` that `np.load` opens. It takes the old one's place only once it is
    complete, so an interruption or a full disk loses nothing.
    """
    import json  # these would slow the package's import
    import shutil
    import zipfile

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path comes first, tl.save(path, state): got {type(path).__name__}")
    if os.fspath(path).endswith(".safetensors"):
        raise ValueError("tl.save writes .npz files; for that format use safetensors.numpy")
    arrays: dict[str, np.ndarray] = {}
    manifest = json.dumps({"format": FORMAT, "tree": _describe(state, (), arrays)})
    arrays[MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)

    target = os.path.realpath(path)  # write through a link, not over it
    draft = os.path.join(os.path.dirname(target), f".checkpoint-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:  # np.savez would refuse a key "file"
                for name, data in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, data, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, or a `.safetensors` file as a dict of arrays. No code is run."""
    import json

    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            if name.endswith(".safetensors"):
                return _load_safetensors(name)
            if file.read(2) != b"PK":
                raise ValueError("it is not an .npz file")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if MANIFEST not in archive:
                    raise ValueError(
                        "tl.save did not write it. Open a plain .npz with np.load; convert a "
                        "torch.save file to .safetensors"
                    )
                manifest = json.loads(archive[MANIFEST].tobytes())
                if manifest["format"] != FORMAT:
                    raise ValueError(
                        f"it has format {manifest['format']}, and this version reads format "
                        f"{FORMAT}; upgrade tinygrad-lite"
                    )
                return _rebuild(manifest["tree"], archive)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # damage can surface as almost any error of zipfile's or NumPy's
            reason = error if type(error) is ValueError else f"it is cut short or damaged ({error})"
            raise ValueError(f"cannot load {name}: {reason}") from error


def _load_safetensors(name: str) -> dict[str, np.ndarray]:
    try:
        from safetensors.numpy import load_file
    except ImportError:
        raise ImportError(f'reading {name} needs: pip install "tinygrad-lite[all]"') from None
    try:
        return load_file(name)
    except TypeError as error:
        raise ValueError(f"NumPy lacks one of its dtypes ({error}); save it as float32") from None
