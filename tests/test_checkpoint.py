import errno
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import tinygrad_lite as tl
from tinygrad_lite import nn

# What checkpoint_format_1.npz holds. That file is never to be written again.
STATE = {
    "model": {"0.weight": np.float32([[1, 2], [3, 4]]), "0.bias": np.array(0.5)},
    "optimizer": {0: {"betas": (0.9, 0.999)}, "params": [0, 1], "empty": {}},
    "numbers": [2**100, -np.inf, 0.1, True, None, np.float32(1.5), np.array([True])],
    "θ": "text",
}


def assert_same(got, expected):
    assert_equal(got, expected)
    assert repr(got) == repr(expected)  # which shows the types too


def test_round_trip(tmp_path):
    tl.save(tmp_path / "run.ckpt", STATE)
    assert os.listdir(tmp_path) == ["run.ckpt"]
    assert_same(tl.load(tmp_path / "run.ckpt"), STATE)
    with np.load(tmp_path / "run.ckpt") as archive:
        assert_array_equal(dict(archive)["model/0.weight"], [[1, 2], [3, 4]])


def test_format_1_still_loads():
    assert_same(tl.load(Path(__file__).with_name("checkpoint_format_1.npz")), STATE)


def test_awkward_keys(tmp_path):
    keys = ["file", "a/b", "a_b", "../up", "", "\0", 1, "1", "x", "x.npy", "__tinygrad_lite__"]
    state = {key: np.array([i]) for i, key in enumerate(keys)} | {"a": {"b": np.zeros(1)}}
    tl.save(tmp_path / "a.npz", state)
    assert_same(tl.load(tmp_path / "a.npz"), state)


def test_a_value_is_saved_as_its_numbers(tmp_path):
    tl.save(tmp_path / "a.npz", [tl.Value([1.0]) * 2, tl.Value(3.0)])
    assert_same(tl.load(tmp_path / "a.npz"), [np.array([2.0]), np.array(3.0)])


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "disk full")])
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, trouble):
    def fail(file, *args, **kwargs):
        file.write(b"half an array")
        raise trouble

    tl.save(tmp_path / "a.npz", STATE)
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(trouble)):
        tl.save(tmp_path / "a.npz", {"x": np.ones(3)})
    assert os.listdir(tmp_path) == ["a.npz"]
    assert_same(tl.load(tmp_path / "a.npz"), STATE)


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_keeps_links_and_permissions(tmp_path):
    tl.save(tmp_path / "real.npz", 1)
    (tmp_path / "real.npz").chmod(0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    tl.save(tmp_path / "link.npz", 2)
    assert tl.load(tmp_path / "real.npz") == 2
    assert (tmp_path / "real.npz").stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_saved(tmp_path):
    for state, message in [
        ({"model": nn.ReLU()}, r"state\['model'\] is a ReLU.*state_dict"),
        ({"a": [np.array([None])]}, r"state\['a'\]\[0\]"),
        ({"a": np.ma.array([1], mask=[1])}, "MaskedArray"),
        ({(1, 2): 3}, "key"),
    ]:
        with pytest.raises(TypeError, match=message):
            tl.save(tmp_path / "a.npz", state)
    with pytest.raises(TypeError, match="path comes first"):
        tl.save({}, tmp_path / "a.npz")
    with pytest.raises(ValueError, match="writes .npz"):
        tl.save(tmp_path / "a.safetensors", {})
    with pytest.raises(FileNotFoundError, match="a.npz"):
        tl.save(tmp_path / "absent" / "a.npz", {})
    assert not os.listdir(tmp_path)


def test_damaged_files_are_named(tmp_path):
    path = tmp_path / "broken.npz"
    tl.save(path, STATE)
    whole = path.read_bytes()
    changed = whole.replace(np.float32([3, 4]).tobytes(), np.float32([3, 5]).tobytes())
    for content in [changed, pickle.dumps(STATE), *(whole[:n] for n in range(0, len(whole), 97))]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="broken.npz"):
            tl.load(path)


def test_foreign_and_newer_files_are_named(tmp_path):
    def manifest(format, tree):
        text = json.dumps({"format": format, "tree": tree})
        return {"__tinygrad_lite__": np.frombuffer(text.encode(), np.uint8)}

    for entries, message in [
        ({"x": np.ones(1)}, "did not write it"),
        (manifest(2, None), "format 2.*upgrade"),
        (manifest(1, {"set": []}), "unknown entry"),
        (manifest(1, {"array": "x"}) | {"x": np.array([None])}, "allow_pickle"),
    ]:
        np.savez(tmp_path / "other.npz", **entries)
        with pytest.raises(ValueError, match=f"other.npz: .*{message}"):
            tl.load(tmp_path / "other.npz")


def test_safetensors(tmp_path, monkeypatch):
    path = tmp_path / "a.safetensors"
    pytest.importorskip("safetensors.numpy").save_file(STATE["model"], path)
    assert_equal(tl.load(path), STATE["model"])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="a.safetensors"):
        tl.load(path)
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(ImportError, match=r"tinygrad-lite\[all\]"):
        tl.load(path)


def run(steps, checkpoint=None):
    """Train a model that has every kind of state, and return that state."""
    layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(18, 3)
    model = nn.Sequential(*layers)
    optimizer, rng = tl.optim.AdamW(model.parameters()), np.random.default_rng(0)
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        tl.set_rng_state(checkpoint["dropout"])
        rng.bit_generator.state = checkpoint["batches"]
    for _ in range(steps):
        optimizer.zero_grad()
        nn.cross_entropy(model(rng.random((8, 1, 4, 4))), rng.integers(3, size=8)).backward()
        optimizer.step()
        optimizer.lr *= 0.9
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "dropout": tl.get_rng_state(),
        "batches": rng.bit_generator.state,
    }


def test_a_new_process_continues_bit_for_bit(tmp_path):
    tl.seed(0)
    never_stopped = run(10)
    tl.seed(0)
    tl.save(tmp_path / "run.npz", run(4))
    subprocess.run([sys.executable, __file__, tmp_path / "run.npz"], check=True)
    assert_equal(tl.load(tmp_path / "run.npz"), never_stopped)


if __name__ == "__main__":
    tl.save(sys.argv[1], run(6, tl.load(sys.argv[1])))
