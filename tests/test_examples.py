"""Each example runs as a program, from an empty folder and with no `dot` on the PATH."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import lambertw

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    """Runs an example, as if the packages in `missing` were not installed."""

    def run(name, *arguments, missing=(), status=0):
        launcher = (
            f"import runpy, sys; sys.modules.update(dict.fromkeys({missing!r})); del sys.argv[0]\n"
            "runpy.run_path(sys.argv[0], run_name='__main__')"
        )
        result = subprocess.run(
            [sys.executable, "-c", launcher, EXAMPLES / f"{name}.py", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PATH": "", "PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    return run


def numbers(printed, start):
    """The decimals on the last line that begins with `start`, after it."""
    line = re.findall(rf"^{re.escape(start)}(.*)", printed, re.M)[-1]
    return [float(x) for x in re.findall(r"-?\d+\.\d*(?:e[-+]\d+)?", line)]


def assert_plotted(path, printed):
    assert str(path.resolve()) in printed
    assert path.read_bytes().startswith(b"\x89PNG")


def test_every_example_has_a_test():
    names = [path.stem for path in EXAMPLES.glob("*.py")]
    assert names and [name for name in names if f"test_{name}" not in globals()] == []


def test_xor(run, tmp_path):
    printed = run("xor")
    table = np.array(re.findall(r"^ +([01]) +([01]) +[01] +(\S+)$", printed, re.M), float)
    assert table.round().tolist() == [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert str(tmp_path.resolve() / "xor.svg") in printed
    svg = (tmp_path / "xor.svg").read_text(encoding="utf-8")
    assert int(re.search(r'<svg width="(\d+)pt"', svg)[1]) <= 1200  # it fits a page
    assert all(f">w{k} = " in svg for k in range(10))
    assert "∂loss/∂w9" in (tmp_path / "xor.html").read_text(encoding="utf-8")


def test_regression(run, tmp_path):
    printed = run("regression")
    ours, polyfit = numbers(printed, "gradient descent"), numbers(printed, "least squares")
    assert len(ours) == 2
    assert_allclose(ours, polyfit, rtol=0, atol=1e-8)
    assert_plotted(tmp_path / "regression.png", printed)


@pytest.mark.parametrize("name, result", [("xor", "0.977"), ("regression", "a = 1.48")])
def test_without_extras_an_example_trains_and_names_the_extra(run, tmp_path, name, result):
    printed = run(name, missing=("pygraphviz", "matplotlib", "llvmlite", "sympy"))
    assert result in printed and 'pip install "tinygrad-lite[' in printed
    assert not list(tmp_path.iterdir())


def test_conductivity(run, tmp_path):
    printed = run("conductivity")
    assert numbers(printed, "Mean error of the conductivity:")[0] < 0.02
    assert_plotted(tmp_path / "conductivity.png", printed)


def test_curve_fit(run, tmp_path):
    printed = run("curve_fit")
    rows = np.array([numbers(printed, name) for name in ("final weight", "delay", "rate", "shape")])
    assert_allclose(rows[:, :2], rows[:, 2:], rtol=1e-6)  # ours, and those that NIST certifies
    assert_plotted(tmp_path / "curve_fit.png", printed)


def test_ode(run):
    def slope(t, y, birth, predation, conversion, death):
        return y * [birth - predation * y[1], conversion * y[0] - death]

    def populations(rates):
        times = np.linspace(0.1, 10, 100)
        return solve_ivp(slope, (0, 10), [10, 2], t_eval=times, args=rates, rtol=1e-10).y.T

    printed, truth = run("ode"), [1.1, 0.4, 0.1, 0.4]
    rates = numbers(printed, "fitted rates")
    assert_allclose(rates, truth, rtol=0.03)
    counts = populations(truth) * np.random.default_rng(0).lognormal(sigma=0.05, size=(100, 2))
    misfit = np.mean(np.log(populations(rates) / counts) ** 2)
    assert_allclose(numbers(printed, "misfit"), [misfit], rtol=2e-3)


def test_new_op(run):
    printed = run("new_op")
    x = np.array([0.5, 1.0, 2.0])
    w = lambertw(x).real
    first, second = w / (x * (1 + w)), -(w**2) * (w + 2) / (x**2 * (1 + w) ** 3)
    for start, expected in [
        ("W(1)", [w[1]]),
        ("W'(1), reverse", [first[1]]),
        ("W'(1), forward", [first[1]]),
        ("W''(1)", [second[1]]),
        ("W'([", [*x, *first]),
    ]:
        assert_allclose(numbers(printed, start), expected, rtol=1e-7, strict=True)
    assert "sign" in printed.partition("gradcheck says")[2]


def test_digits(run, tmp_path):
    printed = run("digits", "--steps", "300")
    assert numbers(printed, "held-out accuracy")[0] >= 98
    assert_plotted(tmp_path / "digits.png", printed)


def test_transformer(run, tmp_path):
    printed = run("transformer", "--steps", "300")
    ours, bigram = numbers(printed, "held-out loss")
    symbols = int(re.search(r"(\d+) different", printed)[1])
    assert ours < bigram < np.log(symbols)
    assert_plotted(tmp_path / "transformer.png", printed)


def test_the_transformer_reads_another_encoding_once_it_is_named(run, tmp_path):
    (tmp_path / "text.txt").write_bytes("déjà vu\r\n".encode("cp1252") * 50)
    assert "--encoding cp1252" in run("transformer", "text.txt", status=2)
    printed = run("transformer", "text.txt", "--encoding", "cp1252", "--steps", "1")
    assert "400 characters, 8 different" in printed


def test_distributed_gradient(run):
    assert numbers(run("distributed_gradient"), "4 shards against one process")[0] < 1e-9


def benchmark(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=EXAMPLES / "benchmarks", encoding="utf-8")


def test_the_benchmark_runs_without_its_peers(tmp_path):
    rows, chart = "XOR|line fit, 100$|Gaussian", tmp_path / "chart.svg"
    options = "--libraries", "ours", "ours.jit", "--rounds", "1", "--chart", chart
    printed = benchmark("run.py", "--rows", rows, *options)  # it fails if the two disagree
    assert printed.count("| XOR step |") == 3 and "Unchecked" not in printed
    assert "XOR step" in chart.read_text(encoding="utf-8")


def test_each_scaling_job_runs():
    code = "import scaling as s; print(min(s.peak(build(10)) for _, build in s.JOBS.values()))"
    assert int(benchmark("-c", code)) > 0
