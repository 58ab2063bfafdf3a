"""`save` and `load`: nested dicts of arrays and numbers, in an `.npz` file with no pickle.

Format 1. Each array is an entry named by its path, such as "model/0.weight". One more entry,
"__tinygrad_lite__", holds UTF-8 JSON as bytes: {"format": 1, "tree": node}. A node is null, a
boolean, a number, a string, or an object with one of these keys:

    "dict"            a list of [key, node] pairs; a key is a string or an integer
    "list", "tuple"   a list of nodes
    "array", "scalar" the name of an entry
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from .arrays.data import Array
from .core.value import Value, numbers_of

FORMAT = 1
MANIFEST = "__tinygrad_lite__"
DRAFT = ".checkpoint-{}.tmp"


def stored_numbers(x: Array) -> np.ndarray:
    """An entry of a state as an array. NumPy has no bfloat16, but float32 holds it exactly."""
    if str(getattr(x, "dtype", "")).endswith("bfloat16"):
        x = x.float() if hasattr(x, "float") else x.astype(np.float32)
    return np.asarray(numbers_of(x))


def _describe(x: object, path: tuple[str | int, ...], arrays: dict[str, np.ndarray]) -> object:
    """The manifest's node for `x`. Its arrays go into `arrays`."""
    where = "state" + "".join(f"[{key!r}]" for key in path)
    if isinstance(x, Value):
        x = np.asarray(numbers_of(x))
    if type(x) is np.ndarray or isinstance(x, np.generic | np.memmap):
        if x.dtype.hasobject:
            raise TypeError(f"{where} is an array of objects; save an array of numbers")
        if npy.descr_to_dtype(npy.dtype_to_descr(x.dtype)) != x.dtype:
            raise TypeError(f"an .npz cannot hold {x.dtype}; save {where}.astype(np.float32)")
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


def _rebuild(node: object, archive: Mapping[str, np.ndarray]) -> object:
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


def save(path: str | os.PathLike[str], state: object) -> None:
    """Write nested dicts, lists and tuples of arrays, numbers and strings to exactly `path`.

    The file is an `.npz` that `np.load` opens. It takes the old one's place only once it is
    complete, so an interruption or a full disk loses nothing.
    """
    import json  # these would slow the package's import
    import zipfile

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path comes first, tl.save(path, state): got {type(path).__name__}")
    if os.fspath(path).endswith(".safetensors"):
        raise ValueError("tl.save writes .npz files; for that format use safetensors.numpy")
    arrays: dict[str, np.ndarray] = {}
    manifest = json.dumps({"format": FORMAT, "tree": _describe(state, (), arrays)})
    arrays[MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)

    try:
        with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in arrays.items():  # np.savez would refuse a key "file"
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, data, allow_pickle=False)
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A hidden draft to write to, which takes the place of `path` once it is safely on disk."""
    import shutil
    from pathlib import Path

    target = Path(path).resolve()  # write through a link, not over it
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "a checkpoint can only replace a regular file")
    # A save holds its draft's lock while it runs, so a free draft is that of a killed save.
    for draft in target.parent.glob(DRAFT.format("[0-9a-f]" * 16)):
        with contextlib.suppress(OSError), _locked(draft):
            if draft.stat().st_size or draft.stat().st_mtime < time.time() - 1:  # not just begun
                draft.unlink()
    draft = target.with_name(DRAFT.format(os.urandom(8).hex()))
    try:
        with contextlib.ExitStack() as lock:
            with open(draft, "xb") as file:
                with contextlib.suppress(OSError):  # some file systems have no locks
                    lock.enter_context(_locked(draft, wait=True))
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(path: os.PathLike[str], wait: bool = False) -> Iterator[None]:
    if sys.platform == "win32":  # there, a file that is open cannot be deleted anyway
        yield
    else:
        import fcntl

        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, or a `.safetensors` file as a dict of arrays. No code is run."""
    import json
    import zipfile

    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            if name.endswith(".safetensors"):
                return _load_safetensors(file)
            if file.read(2) != b"PK":
                raise ValueError("it is not an .npz file")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # NumPy trusts an entry's header, and may stop before the checksum at its end.
                if damaged := zipfile.ZipFile(file).testzip():
                    raise ValueError(f"it is damaged: {damaged} does not match its checksum")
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


def _load_safetensors(file: BinaryIO) -> dict[str, np.ndarray]:
    try:
        import safetensors
    except ImportError:
        raise ImportError(f'reading {file.name} needs: pip install "tinygrad-lite[all]"') from None
    arrays = {}
    for key, entry in sorted(safetensors.deserialize(file.read())):
        kind, data = entry["dtype"], entry["data"]
        if kind == "BF16":  # the upper half of a float32
            flat = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
        elif kind == "BOOL":
            flat = np.frombuffer(data, bool)
        elif kind[1:].isdecimal():  # such as F32 or I64
            flat = np.frombuffer(data, f"<{kind[0].lower()}{int(kind[1:]) // 8}")
        else:
            raise ValueError(f"NumPy has no dtype for {key}'s {kind}; save it as float32")
        arrays[key] = flat.reshape(entry["shape"])
    return arrays
