"""Run one generated program in NumPy, eagerly, under jit and in PyTorch, and compare them."""

import contextlib
import functools
import importlib.util
import random
import sys
import traceback
import warnings
from collections import Counter
from unittest import mock

import numpy as np

import tinygrad_lite as tl
from tests.fuzz import rounding
from tests.fuzz.generate import FEATURES, PLAIN_LOOPS, generate
from tinygrad_lite.compiler.lowering import templates
from tinygrad_lite.transforms import draws

WIDTHS = 16, 32, 64
TRIALS = 1, 2, 4, 12, 48  # disturbed runs; more are made only while a difference is unexplained

# All that runs is text, so that a failure can print it. `xs` are the floating-point arguments.
HELPERS = """
def inexact(arrays):
    return [x for x in arrays if np.result_type(x).kind in "fc"]


def pattern(x):
    waves = np.exp(1j * np.arange(1, np.size(x) + 1)).reshape(np.shape(x))
    return (waves if np.result_type(x).kind == "c" else waves.real).astype(np.result_type(x))[()]


def own(x):
    return {own}


def g(*args):
    xs = inexact(args)
    results = lambda *xs: f(*map(own, xs), *args[len(xs) :])
    floats = lambda *xs: inexact(results(*xs))
    total = lambda ys: sum(np.sum(np.real(y * np.conj(pattern(y)))) for y in inexact(ys))
    loss = lambda xs: total(results(*xs)) + np.float32(0)
    directions = [pattern(x) for x in xs]
    {mode}
"""
_VALUES = "xs = [tl.Value(x) for x in xs]\n    "
_PAIR = "[np.stack([x, x]) for x in xs]"
# What each mode gives, and how.
MODES = {
    "values": ("values", _VALUES + "with tl.no_grad():\n        return results(*xs)"),
    "arrays": ("values", "return results(*xs)"),
    "vmap": ("values", f"return [y[1] for y in tl.vmap(results)(*{_PAIR})]"),
    "backward": (
        "gradient",
        _VALUES + "(loss(xs) + sum(np.sum(np.real(x[None][:0])) for x in xs)).backward()\n"
        "    return [x.grad for x in xs]",
    ),
    "grad": ("gradient", "return tl.grad(loss)(xs)"),
    "jacobian": (
        "gradient",
        "rows = tl.jacobian(lambda xs: loss(xs) * np.arange(2.0))(xs)\n"
        "    return [j.astype(x.dtype)[1] for j, x in zip(rows, xs)]",
    ),
    "vmap of grad": ("gradient", f"return [d[1] for d in tl.vmap(tl.grad(loss))({_PAIR})]"),
    "grad of vmap": (
        "gradient",
        f"return [d[1] for d in tl.grad(lambda xs: np.sum(tl.vmap(loss)(xs)))({_PAIR})]",
    ),
    "jvp": ("tangents", "return tl.jvp(floats, xs, directions)[1]"),
    "jvp of grad": ("curvature", "return tl.jvp(tl.grad(loss), [xs], [directions])[1]"),
    "grad of grad": ("curvature", "return tl.grad(lambda xs: total(tl.grad(loss)(xs)))(xs)"),
}
_SHOW = """
with np.errstate(all="ignore"):
    print("NumPy:", f(*arguments({0})))
    print("eager:", g(*arguments({0})))
    compiled = tl.jit(g)
    print("jit:", [compiled(*arguments(seed)) for seed in (0, 1)][{0}])
"""


class Difference(Exception):
    """Its arguments say what was compared, how it differs, and on which set of arguments."""


def text_of(program, mode):
    # A transform's arguments may be written to. A leaf, or an argument of `g`, is copied first.
    own = "x.copy()" if mode in ("values", "arrays", "backward") else "x"
    own = "x.copy() if x.ndim > 1 else x" if "vmap" in mode else own  # in the order of one example
    helpers = HELPERS.format(mode=MODES[mode][1], own=own)
    return f"import numpy as np\nimport tinygrad_lite as tl\n\n\n{program}\n{helpers}"


@contextlib.contextmanager
def vectors_of(width):
    """Compile for registers of `width` bytes. LLVM splits vectors that are too wide for these."""
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("tinygrad_lite.") and "register_bytes" in vars(module):
                stack.enter_context(mock.patch.object(module, "register_bytes", lambda: width))
        yield


@functools.cache
def _twin():
    return importlib.import_module("tests.fuzz.twin") if importlib.util.find_spec("torch") else None


def _arrays(results):
    return [np.array(x.data if isinstance(x, tl.Value) else x) for x in results]


def _inf_as_nan(x):
    return np.where(np.isinf(x), np.nan, x) if x.dtype.kind == "f" else x


class Case:
    """One program in one mode. Each way to run it takes the scope in which it was defined."""

    def __init__(self, program, mode):
        self.text, self.kind = text_of(program, mode), MODES[mode][0]
        self.code, self.seed = compile(self.text, "<program>", "exec"), 0
        self.counts = Counter()

    def scope(self, code, loops=tl):
        scope = rounding.noise()
        exec(code, scope)
        scope["tl"] = loops
        return scope

    def numpy(self, scope):
        return scope["f"](*[x.copy() for x in scope["arguments"](self.seed)])

    def eager(self, scope):
        return scope["g"](*scope["arguments"](self.seed))

    def torch(self, scope):
        args, inexact = scope["arguments"](self.seed), scope["inexact"]
        xs = [scope["own"](x) for x in inexact(args)]
        floats = lambda *twins: inexact(scope["f"](*twins, *args[len(xs) :]))  # noqa: E731
        return _twin().derivatives(self.kind, floats, xs, scope["pattern"])

    def compare(self, name, got, reference, expected=None):
        """Raise unless `got` is what `reference` gives, to rounding."""
        name, loops = f"{name} and {reference.__name__}", PLAIN_LOOPS
        loops = tl if reference == self.eager else loops
        got, expected = _arrays(got), _arrays(expected or reference(self.scope(self.code, loops)))
        forms = [[(x.shape, x.dtype.name) for x in xs] for xs in (got, expected)]
        if forms[0] != forms[1]:
            raise Difference(name, f"the results are {forms[0]}, not {forms[1]}", self.seed)
        # Where PyTorch gives NaN for an entry that is not used, we give a number.
        judged = [np.isfinite(x) | (reference != self.torch) for x in expected]
        if self.overflows:  # then the order of a sum decides between inf and NaN
            got, expected = ([_inf_as_nan(x) for x in xs] for xs in (got, expected))
        trials, scope = [], None
        for count in (0, *TRIALS):
            while len(trials) < count:
                scope = scope or self.scope(rounding.disturbed(self.text), loops)
                trials.append(_arrays(reference(scope)))
            wrong = [
                rounding.differing(a, b, [trial[k] for trial in trials]) & judged[k]
                for k, (a, b) in enumerate(zip(got, expected, strict=True))
            ]
            if not any(map(np.any, wrong)):
                self.counts[f"{name}: {'differ by rounding' if count else 'agree'}"] += 1
                return
        k = list(map(np.any, wrong)).index(True)
        at = tuple(np.argwhere(wrong[k])[0].tolist())
        detail = f"result {k} at {at} is {got[k][at]!r}, not {expected[k][at]!r}"
        raise Difference(name, detail, self.seed)

    def attempt(self, name, run, *args):
        try:
            return run(*args)
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{error} ({where.filename}:{where.lineno})"
            raise Difference(f"{name} raises {type(error).__name__}", detail, self.seed) from error

    def check(self):
        scope = self.scope(self.code)
        compiled = tl.jit(scope["g"])
        for self.seed in (0, 1):  # the second call must not remember the numbers of the first
            self.overflows = []
            with np.errstate(over="call", call=lambda *flag: self.overflows.append(flag)):
                self.numpy(self.scope(self.code, PLAIN_LOOPS))
            eager = self.attempt("eager", self.eager, scope)
            if self.kind == "values":
                self.compare("eager", eager, self.numpy)
            elif _twin() and not self.seed:
                with contextlib.suppress(_twin().NoReference):
                    self.compare("eager", eager, self.torch)
            got = self.attempt("jit", compiled, *scope["arguments"](self.seed))
            if self.kind == "values":
                self.compare("jit", got, self.numpy)
            else:
                self.compare("jit", got, self.eager, eager)
        self.counts["ran uncompiled under jit"] += "not compiled" in compiled.report()
        return self.counts


def _smaller(program):
    statements, results = program.statements, program.results
    for k in range(len(results) * (len(results) > 1)):
        yield program._replace(results=results[:k] + results[k + 1 :])
    for k in reversed(range(len(statements))):
        yield program._replace(statements=statements[:k] + statements[k + 1 :])
    for name in [*program.arguments, *(f"v{k}" for k in range(9))]:
        if len(results) == 1 and name[0] == "v" and name < results[0] and results[0][0] == "v":
            yield program._replace(results=[name])


def shrink(program, mode, difference):
    """Drop results and statements for as long as the same comparison fails."""
    for candidate in _smaller(program):
        try:
            Case(candidate, mode).check()
        except Difference as found:
            if found.args[0] == difference.args[0]:
                return shrink(candidate, mode, found)
        except (NameError, ValueError, TypeError, IndexError):
            pass  # it is no longer a valid program
    return program, difference


def check(seed, width=None, features=FEATURES):
    """Count the comparisons of one program, or raise with a small one that shows the fault."""
    width = width or WIDTHS[seed % len(WIDTHS)]
    # Every fourth program takes the passes that are otherwise for long ones.
    limit = -1 if seed % 4 == 3 else templates.MAX_WRITES
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        vectors_of(width),
        mock.patch.object(templates, "MAX_WRITES", limit),
        mock.patch.object(draws, "_near", lambda _: []),  # examples may share a disturbance
    ):
        program = generate(seed, features)
        branches = any(word in str(program) for word in (" if ", "> 0]", "0.25]"))
        modes = [name for name in MODES if not (branches and "vmap" in name)]
        mode = random.Random(f"mode {seed}").choice(modes + ["values", "arrays"] * 2 + ["grad"])
        try:
            return Case(program, mode).check()
        except Difference as found:
            program, difference = shrink(program, mode, found)
    name, detail, arguments = difference.args
    summary = f"Program {seed}, mode {mode!r}, {width}-byte vectors. {name}: {detail}"
    comment = "".join(f"# {line}\n" for line in summary.splitlines())
    raise AssertionError(comment + text_of(program, mode) + "\n" + _SHOW.format(arguments))
