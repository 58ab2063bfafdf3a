"""What differs from one processor, system or file format to the next."""

import ctypes
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from packaging.requirements import Requirement

import tinygrad_lite as tl
from tinygrad_lite.arrays import threads
from tinygrad_lite.compiler import machine
from tinygrad_lite.compiler.running import checks, program


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_floats_become_integers_over_their_whole_range(source):
    kinds = [np.iinfo(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
    spans = [np.linspace(0.999 * k.min, 0.999 * k.max, 19).astype(source) for k in kinds]

    def convert(spans):
        pairs = zip(spans, kinds, strict=True)
        return [part.astype(k.dtype) for x, k in pairs for part in (x, x[-1])]

    for got, expected in zip(tl.jit(convert)(spans), convert(spans), strict=True):
        assert_array_equal(got, expected, strict=True)


def test_arrays_in_the_other_byte_order(backend):
    def swapped(values, kind):
        return np.array(values, np.dtype(kind).newbyteorder())

    scale, index = swapped([1, 2, 3], "f8"), swapped([2, 0], "i4")
    w = tl.Value(swapped([4, 5, 6], "f8"), dtype=scale.dtype)

    def f(x):
        with tl.no_grad():
            return x * scale, x[index], (w * x).data, x.astype(scale.dtype) + 1

    compiled = tl.jit(f)
    for x in (np.full(3, 2.0), np.arange(3.0)):
        expected = x * [1, 2, 3], x[[2, 0]], x * [4, 5, 6], x + 1
        for got, want in zip(compiled(x), expected, strict=True):
            assert_array_equal(got, want)


def test_a_long_chain_of_scalars_needs_no_recursion():
    def f(p):
        y = np.ones_like(p)
        for _ in range(1000):
            y = y + 0.001 * np.stack([p[0] * y[1], -p[1] * y[0]])
        return y[0]

    def exact(p):
        return np.linalg.matrix_power([[1, 0.001 * p[0]], [-0.001 * p[1], 1]], 1000)[0].sum()

    p = np.array([0.7, 1.3])
    slopes = [exact(p + 1e-20j * e).imag / 1e-20 for e in np.eye(2)]
    assert_allclose(tl.jit(tl.grad(f))(p), slopes, 1e-10)


def test_an_empty_write_into_an_inverse():
    a = np.array([[2.0, 1.0], [0.0, 4.0]])
    f = tl.jit(lambda a, v: tl.at(np.linalg.inv(a))[1:1].add(v))
    assert_allclose(f(a, np.ones(2)), np.linalg.inv(a))


def test_windows_takes_its_maths_from_the_current_c_runtime(monkeypatch):
    class Runtime:
        def __getattr__(self, name):
            return ctypes.c_void_p(len(name))

    bound = {}
    monkeypatch.setattr(machine.llvm(), "add_symbol", bound.__setitem__)
    monkeypatch.setattr(ctypes, "CDLL", {"ucrtbase": Runtime()}.get)
    windows = SimpleNamespace(platform="win32", implementation=sys.implementation)
    monkeypatch.setattr(machine, "sys", windows)
    machine.llvm.__wrapped__()
    assert (bound["exp"], bound["powf"], bound["atan2"]) == (3, 4, 5)


def test_objects_of_another_layout_are_left_to_numpy(monkeypatch):
    assert machine.objects_are_readable()
    monkeypatch.setattr(machine, "HEADER", machine.HEADER + 8)
    for module in (checks, program):
        monkeypatch.setattr(module, "llvm", machine.llvm.__wrapped__)
    f = tl.jit(lambda x: x + 1)
    assert_array_equal(f(np.arange(2.0)), [1, 2])
    assert "lays out its objects" in f.report()


@pytest.mark.parametrize(
    "asked, files, expected",
    [
        ("", {}, 6),
        ("1,1", {}, 1),
        (" 3, 2", {"cpu.max": "max 100000\n"}, 3),
        ("many", {"cpu.max": "150000 100000\n"}, 2),
        ("", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ("", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_thread_limits(asked, files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads._quota, "__defaults__", (tmp_path,))
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.cores.__wrapped__() == expected


@pytest.mark.parametrize("processor, newest_fits", [("x86_64", False), ("arm64", True)])
def test_intel_macs_get_the_last_llvmlite_with_a_wheel(processor, newest_fits):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    mac = {"sys_platform": "darwin", "platform_machine": processor}
    rules = map(Requirement, project["project"]["optional-dependencies"]["jit"])
    limits = [rule.specifier for rule in rules if not rule.marker or rule.marker.evaluate(mac)]
    assert all("0.45.1" in limit for limit in limits)
    assert all("0.46.0" in limit for limit in limits) == newest_fits
