import contextlib
import errno
import json
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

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


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    path, state = tmp_path / "a.npz", [np.arange(9000.0)]  # longer than zipfile's read-ahead
    tl.save(path, state)
    whole = path.read_bytes()
    for k in [*range(200), *range(len(whole) - 400, len(whole), 7)]:
        path.write_bytes(whole[:k] + bytes([whole[k] ^ (1 << k % 4)]) + whole[k + 1 :])
        with contextlib.suppress(ValueError):
            assert_same(tl.load(path), state)


@pytest.mark.skipif(os.name != "posix", reason="needs a FIFO")
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="regular file.*pipe"):
        tl.save(tmp_path / "pipe", 1)
    assert (tmp_path / "pipe").is_fifo()


def test_a_save_clears_the_drafts_of_killed_saves_only(tmp_path, monkeypatch):
    def save_another_meanwhile(descriptor):
        monkeypatch.undo()
        tl.save(tmp_path / "b.npz", 2)

    (tmp_path / ".checkpoint-0123456789abcdef.tmp").write_bytes(b"PK")
    (tmp_path / ".checkpoint-mine.tmp").write_bytes(b"PK")
    monkeypatch.setattr(os, "fsync", save_another_meanwhile)
    tl.save(tmp_path / "a.npz", 1)
    assert sorted(os.listdir(tmp_path)) == [".checkpoint-mine.tmp", "a.npz", "b.npz"]
    assert tl.load(tmp_path / "a.npz") == 1


def test_bfloat16_is_refused_and_not_garbled(tmp_path):
    weights = np.array([[1.5, -2]], pytest.importorskip("ml_dtypes").bfloat16)
    with pytest.raises(TypeError, match=r"bfloat16.*astype"):
        tl.save(tmp_path / "a.npz", weights)
    layer = nn.Linear(2, 1, bias=False)
    layer.load_state_dict({"weight": weights})
    assert layer.weight.tolist() == [[1.5, -2]]


def test_states_are_in_c_order(tmp_path):
    layer, w = nn.Linear(2, 3, bias=False), np.arange(6, dtype="f").reshape(2, 3)
    layer.weight.data = layer.weight.grad = w.T
    pytest.importorskip("safetensors.numpy").save_file(
        layer.state_dict(), tmp_path / "a.safetensors"
    )
    assert_array_equal(tl.load(tmp_path / "a.safetensors")["weight"], w.T)
    optimizer = tl.optim.Adam(layer.parameters())
    optimizer.step()
    assert optimizer.state_dict()["state"][0]["exp_avg"].flags.c_contiguous


@pytest.mark.parametrize(
    ("name", "compiled"),
    [("SGD", False), ("Adam", False), ("AdamW", False), ("RMSprop", False), ("AdamW", True)],
)
def test_a_checkpoint_of_the_first_release_resumes(name, compiled):
    folder = Path(__file__).with_name("released")
    saved = tl.load(folder / f"{name}.npz")
    resume = runpy.run_path(folder / "run.py")["run"]
    got, expected = resume(name, saved, *[tl.jit] * compiled), saved["later"]
    assert_equal(got["dropout"], expected["dropout"])
    for key, x in expected["model"].items():
        assert_allclose(got["model"][key], x, rtol=1e-5, atol=1e-6, err_msg=key)
    for k, slots in expected["optimizer"]["state"].items():
        for key, x in slots.items():
            assert_allclose(got["optimizer"]["state"][k][key], x, rtol=1e-4, atol=1e-6)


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
    monkeypatch.setitem(sys.modules, "safetensors", None)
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
