"""Random NumPy programs, as text. The same seed always gives the same program.

A program grows a statement at a time. Each is a template with its blanks filled in at random, and
is kept only if NumPy can run it. The blanks are the methods of `Blanks`.
"""

import random
import re
import textwrap
import types
from typing import NamedTuple

import numpy as np


def templates(text):
    return [t.strip() for t in re.split("[;\n]", text) if t.strip()]


ARITHMETIC = templates("""
    {a} + {b}; {a} - {b}; {a} * {b}; {a} / {b}; {a} * {b} + {x}; {a} * {c}; {c} - {a}; {a} + {c}
    {a} / {c}; {c} / {x}; -{a}; {x} ** 2; {x} ** 3; {x} ** -1; (abs({x}) + 1) ** {y}
    abs({a}); np.square({a}); np.sqrt({x}); np.sqrt(abs({x}) + 1); np.exp({x}); np.expm1({x})
    np.log({x}); np.log1p({x} * {x}); np.sin({x}); np.cos({x}); np.tanh({x}); np.sinh({x})
    np.cosh({x}); np.arctan({x}); np.arctan2({x}, {y}); np.hypot({x}, {y}); np.logaddexp({x}, {y})
    np.floor({x}); np.rint({x}); np.sign({x}); {a}.astype(np.{float}); {i} // 3; {i} % 3
    np.clip(np.nan_to_num(np.real({a})) * 50, 0, 120).astype(np.{int})
    np.tan({x}); np.arcsin(np.tanh({x})); np.arcsinh({x}); np.exp2({x}); np.log2({x}); {x} % 0.75
    np.maximum({x}, -9) ** 0.5
    np.reciprocal({x}); np.ceil({x}); 2.0 ** {x}; {i} ** 2; {i} & 5; {x} * 1e30; {x} * 1e-30
""")
CHOICES = templates("""
    {a} > {b}; {a} <= {c}; {a} == {b}; {a} != {b}; np.isnan({x}); np.isfinite({x}); ~{m}
    {m} & ({a} < {b}); {m} | ({a} >= 0); np.where({m}, {a}, {b}); np.where({a} > 0, {b}, {c})
    np.maximum({a}, {b}); np.minimum({a}, {c}); np.maximum({x}, 0); np.clip({x}, -0.75, 0.625)
    np.where(np.isfinite({x}), {x}, 0.5)
""")
REDUCTIONS = templates("""
    np.sum({a}, {axes}); np.sum({a} * {b}, {axes}); np.mean({a}, {axes}); np.max({a}, {axes})
    np.min({a}, {axes}); np.prod({x}, {axes}); np.var({x}, {axes}); np.std({tame}, {axes})
    np.cumsum({a}, {axis}); np.cumprod({x}, {axis}); np.any({m}, {axes}); np.all({m}, {axes})
    np.argmax({a}, {axis}); np.sort({x}, {axis}); np.diff({a}, axis={axis})
    {a} - np.mean({a}, {axis}, keepdims=True)
""")
VIEWS = templates("""
    {a}; {a}[{slices}]; {a}[{slices}]; {a}[{slices}]; {a}.T; np.swapaxes({a}, 0, -1)
    np.flip({a}, {axis}); np.expand_dims({a}, {axis}); {a}.reshape({shape}); {a}.ravel()
""")
MOVES = templates("""
    {a}[{key}]; {a}[{key}]; {a}.copy(); np.concatenate([{a}, {b}], {axis}); np.zeros_like({x})
    np.stack([{a}, {b}], {axis}); np.roll({a}, {n}, {axis}); np.tile({a}, 2); np.pad({a}, 1)
    np.repeat({a}, 2, {axis}); np.tril({a}); np.diagonal({a}).copy()
    np.broadcast_to({a}, (2, *{a}.shape)).copy(); np.pad({a}, (0, 2), 'edge'); np.triu({a}, 1)
    np.take_along_axis({a}, np.argmax({a}, {axis}, keepdims=True), {axis})
""")
PRODUCTS = templates("""
    {a} @ {b}; {a} @ {b}; {a}.T @ {b}; {a} @ {b}.T; {a} @ np.swapaxes({a}, -1, -2); np.dot({a}, {b})
    np.outer({short}, {b}); np.vdot({a}, {b}); np.tensordot({a}, {b}, 1); np.trace({a})
    np.einsum('ij,kj->ik', {a}, {b}); np.einsum('...i,...i->...', {a}, {b})
    np.einsum('i...,i->...', {a}, {b}); np.convolve({short}, {y})
    np.linalg.norm({tame}, axis={axis})
    np.linalg.solve(np.tanh({x}) + len({short}) * np.eye(len({x}), dtype={x}.dtype), {y})
""")
COMPLEX = templates("""
    {a} + {b} * 1j; {a} * (0.5 - 2j); np.exp(1j * {x}); {a}.astype(np.{complex}); np.conj({z})
    {z}.real; {z}.imag; np.angle({z}); abs({z}); {z} * {a}; {a} / {z}
    np.fft.fft({x}, axis={axis}); np.fft.ifft({x}, {n}); np.fft.rfft({x}, {n}, {axis})
    np.fft.irfft({x}, {n}, norm='ortho'); np.fft.fft2({x}); np.fft.hfft({x}); np.fft.fftshift({x})
""")
WRITES = templates("""
    {w}[{key}] = {b}; {w}[{key}] = {fit}; {w}[{slices}] = {fit}; {w}[{slices}] = {fit}
    {w}[{key}] = {c}; {w}[{key}] += {fit}; {w}[{slices}] *= {fit}; {w}[{slices}] -= {fit}
    {w} += {b}; {w} *= {b}; {w} -= {c}; {w} /= {b}; {w} **= 2; {w}.fill({c})
    {w}[1:] = {w}[:-1]; {w}[:-1] += {w}[1:]; {w}[...] = {w}[::-1]; {w} *= {w}.T
    {w}[1:-1] = 0.5 * ({w}[2:] + {w}[:-2]); {w}[{slices}][...] = {c}; {w}.T[0] = {b}
    np.multiply({a}, {b}, out={w}); np.sin({w}, out={w}); np.add({w}[::-1], {b}, out={w})
    np.add.at({w}, {rows}, {fit}.copy()); {w}[{w} > 0] = {c}; {w}[{w} < 0.25] *= {c}; {w}[{m}] = {c}
    {w}[{w} > 0] = np.sqrt({w}[{w} > 0]); {w}.real[{slices}] = {c}; {w}.imag[...] *= {c}
""")
KINDS = [ARITHMETIC] * 4 + [CHOICES, REDUCTIONS, REDUCTIONS, VIEWS, MOVES, PRODUCTS]
FEATURES = {"writes": 0.5, "complex": 0.2, "loops": 0.12, "branches": 0.12}  # and how often
MAX_SIZE = 20_000


# What `tl.scan`, `tl.while_loop` and `tl.cond` mean, for the references to run.
def _scan(f, carry, xs=None, length=None, reverse=False):
    ys = {}
    for k in range(length if xs is None else len(xs))[:: -1 if reverse else 1]:
        carry, ys[k] = f(carry, None if xs is None else xs[k])
    return carry, np.stack([ys[k] for k in sorted(ys)])


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


PLAIN_LOOPS = types.SimpleNamespace(
    scan=_scan, while_loop=_while_loop, cond=lambda p, yes, no, *xs: (yes if p else no)(*xs)
)


class Program(NamedTuple):
    arguments: dict  # the expression for each, which draws from `rng`
    statements: list
    results: list

    def __str__(self):
        body = "\n".join([*self.statements, f"return [{', '.join(self.results)}]"])
        drawn = "".join(f"        {text},\n" for text in self.arguments.values())
        return (
            "def arguments(seed):\n    rng = np.random.default_rng(seed)\n"
            f"    return [\n{drawn}    ]\n\n\n"
            f"def f({', '.join(self.arguments)}):\n{indented(body)}\n"
        )


def indented(text):
    return textwrap.indent(text, "    ")


class Blanks(dict):
    """Fills in one template. A blank that occurs twice gets the same text twice."""

    def __init__(self, block):
        self.block, self.random = block, block.random
        self.subject = None  # the first array chosen, which axes and keys must suit
        self.target = ()  # the shape that the last key selected

    def __missing__(self, blank):
        self[blank] = str(getattr(self, blank)())
        return self[blank]

    def variable(self, kinds, among=None):
        known = self.block.known
        names = [name for name in among or known if known[name].dtype.kind in kinds]
        name = names[-1 - int(self.random.expovariate(0.5)) % max(len(names), 1)]  # a recent one
        self.subject = known[name] if self.subject is None else self.subject
        return name

    def a(self):
        return self.variable(self.random.choice(["fc", "fc", "fciub"]))

    def x(self):
        return self.variable("fc")

    b, y = a, x

    def tame(self):
        """NumPy's `norm` and `std` overflow where ours do not."""
        name = self["x"]
        sizes = abs(self.block.known[name])
        if np.any(np.isfinite(sizes) & (sizes > 0) & (abs(np.log10(sizes)) > 12)):
            raise ValueError
        return name

    def short(self):
        """For a step whose cost is the square of this length, or more."""
        if max(self.block.known[self["x"]].shape) > 130:
            raise ValueError
        return self["x"]

    def z(self):
        return self.variable("c")

    def i(self):
        return self.variable("iu")

    def m(self):
        return self.variable("b", [name for name, x in self.block.known.items() if x.size])

    def w(self):
        return self.variable("fc", self.block.writable)

    def c(self):
        return self.random.choice([0, 1, 2, -3, 0.0, 0.5, -1.25, 0.1, 7.0])

    def n(self):
        return self.random.randint(1, 6)

    def float(self):
        return self.random.choice(["float32", "float64"])

    def complex(self):
        return self.random.choice(["complex64", "complex128"])

    def int(self):
        return self.random.choice(["int8", "uint8", "int16", "int32", "uint32", "int64"])

    def axis(self):
        return self.random.randrange(-self.subject.ndim, self.subject.ndim)

    def axes(self):
        some = self.random.sample(range(self.subject.ndim), min(2, self.subject.ndim))
        axis = self.random.choice([None, tuple(some), *some, *some])
        return f"axis={axis}" + self.random.choice(["", "", ", keepdims=True"])

    def shape(self):
        sizes = self.subject.shape
        return self.random.choice([-1, (1, -1), sizes[::-1], (-1, *sizes[-1:]), (2, -1)])

    def _slice(self, n):
        low, high = sorted(self.random.randint(0, n) for _ in range(2))
        one = self.random.randint(-n, max(n - 1, 0))
        return self.random.choice([":", "1:", ":-1", "::-1", "::2", f"{low}:{high}", one, one])

    def _indices(self, n):
        if self.random.random() < 0.4:
            # Of repeated indices, the one that is last in memory wins, so `copy` sets the order.
            return f"{self.i()}.astype(int).copy() % {n or None}"
        return [self.random.randrange(-n, n) for _ in range(self.random.choice([1, 3, 3]))]

    def _key(self, entries):
        text = ", ".join(map(str, entries)) or "..."
        self.target = np.shape(
            eval(f"subject[{text}]", {"subject": self.subject, "np": np}, self.block.known)
        )
        return text

    def slices(self, *others):
        sizes, count = self.subject.shape, self.random.randint(1, 3)
        from_end = self.random.random() < 0.25
        entries = [
            self.random.choice([self._slice, *others])(n)
            for n in (sizes[-count:] if from_end else sizes[:count])
        ]
        return self._key(["..."] * from_end + entries + [None] * (self.random.random() < 0.1))

    def key(self):
        return self.slices(self._indices, self._indices)

    def rows(self):
        # With indices of two axes and values of one, NumPy 2.4's `add.at` reads past the values.
        return self._key([f"np.ravel({self._indices(len(self.subject))})"])

    def fit(self):
        """Something to assign to what the key selected, often a part of the same memory."""
        for _ in range(8):
            other = Blanks(self.block)
            text = f"{other.a()}[{other.slices()}]"
            if other.target and other.target == self.target[-len(other.target) :]:
                return text
        return f"np.sum({self.x()})"


class Block:
    """A list of statements, and the arrays that they have made so far."""

    def __init__(self, random, features, known, writable, prefix="v"):
        self.random, self.features, self.prefix = random, features, prefix
        self.known, self.statements = known, []
        self.writable = writable  # these are Values when the arguments are

    def grow(self, count):
        kinds = KINDS + [COMPLEX] * 4 * ("complex" in self.features)
        kinds += [WRITES, WRITES, VIEWS] * 3 * ("writes" in self.features)
        compound = [self.for_loop, self.scan, self.while_loop] * ("loops" in self.features)
        compound += [self.if_else, self.cond] * ("branches" in self.features)
        chance = [0.4, 0.12, 0][self.prefix.count("_")]  # nested loops compile slowly
        for _ in range(20 * count):
            if len(self.statements) == count:
                break
            try:
                if compound and self.random.random() < chance:
                    self.random.choice(compound)()
                    chance /= 4
                else:
                    self.simple(self.random.choice(kinds))
            except (ValueError, TypeError, IndexError, OverflowError):
                pass  # NumPy does not allow it

    def fresh(self):
        return f"{self.prefix}{len(self.statements)}"

    def simple(self, kind):
        blanks = Blanks(self)
        text = self.random.choice(kind).format_map(blanks)
        if kind is WRITES:
            if not self.known[blanks["w"]].ndim and (
                "_" in self.prefix or not re.match(r"\w+ \S+= ", text)
            ):
                raise TypeError  # a Value with no axes is a scalar, which `+=` replaces
            return self.add(text, blanks["w"])
        name = self.fresh()
        self.add(f"{name} = {text}", name)
        operands = {blanks.get(blank) for blank in "abxyz"}
        new = self.known[name]  # with no axes and no base, it is a scalar to us but not to NumPy
        ambiguous = type(new) is np.ndarray and not new.ndim and not np.ndim(new.base)
        is_value = new.dtype.kind in "fc" and operands & set(self.writable)
        if is_value and "np.where" not in text and not ambiguous:
            self.writable.append(name)

    def add(self, statement, *names):
        scope = {"np": np, "tl": PLAIN_LOOPS, **self.known}
        exec(statement, scope)
        made = {name: scope[name] for name in names}
        if any(x.size > MAX_SIZE or x.ndim > 4 or x.dtype == np.float16 for x in made.values()):
            raise ValueError
        self.known.update(made)
        self.statements.append(statement)

    # Loops and branches. A body is a block of its own, and gives back an array like `state`.

    def body(self, state, header, last, writes_outside=False, **given):
        name = self.fresh()
        known = self.known | given | {f"{name}s": self.known[state].copy()}
        writable = list(self.writable) if writes_outside else [f"{name}s"]
        inner = Block(self.random, self.features, known, writable, f"{name}_")
        if not writes_outside:  # a view of an outer array must not be written to either
            inner.writable = _Only(writable)
        inner.grow(self.random.randint(1, 3))
        made, like = Blanks(inner).x(), self.known[state]
        new = made if known[made].shape == like.shape else f"np.sum({made})"
        new = new if like.dtype.kind == "c" or known[made].dtype.kind == "f" else f"abs({new})"
        new = f"(0.5 * {name}s + np.sin({new})).astype(np.{like.dtype})"
        lines = [*header, *inner.statements, last.format(new=new, made=made)]
        return indented("\n".join(lines))

    def state(self):
        return self.fresh(), Blanks(self).w()

    def test(self):
        return "np.sum(np.real({x})) > {c}".format_map(Blanks(self))

    def for_loop(self):
        name, state = self.state()
        body = self.body(state, [], f"{name}s = {{new}}", writes_outside=True)
        steps = self.random.choice([2, 3] if "_" in name else [2, 3, 12])
        loop = f"for _ in range({steps}):"
        self.add(f"{name}s = {state}.copy()\n{loop}\n{body}\n{name} = {name}s", name)

    def if_else(self):
        name, state = self.state()
        yes, no = (self.body(state, [], f"{name} = {{new}}", writes_outside=True) for _ in range(2))
        self.add(f"{name}s = {state}.copy()\nif {self.test()}:\n{yes}\nelse:\n{no}", name)

    def scan(self):
        name, state = self.state()
        xs, given = Blanks(self).x(), {}
        if self.known[xs].ndim and len(self.known[xs]) < 20 and self.random.random() < 0.7:
            given[f"{name}x"] = self.known[xs][0]
            over = f"{xs}, reverse={self.random.random() < 0.3}"
        else:
            over = f"length={self.random.choice([1, 2, 9])}"
        header = [f"{name}s = carry.copy()"]
        body = self.body(state, header, "return {new}, {made}.copy()", **given)
        call = f"{name}y, {name} = tl.scan({name}f, {state}, {over})[::-1]"
        self.add(f"def {name}f(carry, {name}x):\n{body}\n{call}", name, f"{name}y")

    def while_loop(self):
        name, state = self.state()
        body = self.body(state, [f"{name}s = carry[1].copy()"], "return carry[0] + 1, {new}")
        test = "lambda c: (c[0] < 1) | ((c[0] < 5) & (np.sum(abs(c[1])) > 0.5 * c[1].size))"
        call = f"{name} = tl.while_loop({test}, {name}f, (0, {state}))[1]"
        self.add(f"def {name}f(carry):\n{body}\n{call}", name)

    def cond(self):
        name, state = self.state()
        yes, no = (self.body(state, [f"{name}s = x.copy()"], "return {new}") for _ in range(2))
        both = f"def {name}f(x):\n{yes}\ndef {name}g(x):\n{no}\n"
        self.add(f"{both}{name} = tl.cond({self.test()}, {name}f, {name}g, {state})", name)


class _Only(list):
    """A list of names that takes no more."""

    def append(self, name):
        pass


def _argument(random, sizes, dtype, hostile):
    shape = tuple(random.choices(sizes, k=random.choice([0, 1, 1, 1, 2, 2, 2, 2, 3])))
    shape = shape if np.prod(shape) <= MAX_SIZE / 4 else shape[:1]
    layout = random.choice(["", "", "", ".T", "[::-1]", "[..., ::2]"]) if shape else "[()]"
    if layout == ".T":
        shape = shape[::-1]
    elif layout == "[..., ::2]":
        shape = (*shape[:-1], 2 * shape[-1])
    if dtype == "bool":
        text = f"rng.integers(0, 2, {shape})"
    elif "int" in dtype:
        text = f"rng.integers(-4, 9, {shape})"
    elif "complex" in dtype:
        text = f"(rng.normal(size={(*shape, 2)}) @ [1, 1j])"
    elif hostile:
        text = f"rng.choice([np.nan, np.inf, -np.inf, 0, 1, -1, *rng.normal(size=9)], {shape})"
    else:
        text = f"rng.normal(size={shape})"
    return f"{text}.astype(np.{dtype}){layout}"


def generate(seed, features=FEATURES):
    """A program that uses some of these features."""
    draw = random.Random(seed)
    features = [name for name in features if draw.random() < FEATURES[name]]
    # Lengths lie on both sides of each vector width, and some arrays are long enough for threads.
    sizes = [draw.choice([2, 3, 4, 5]), draw.choice([0, 1, 2, 3, 3, 4, 7, 8, 9, 16, 17, 33, 70])]
    sizes += [draw.choice([130, 1025, 4100])] * (draw.random() < 0.04)
    floats = draw.choice([["float64"], ["float64"], ["float32"], ["float32", "float64"]])
    floats += [f"complex{2 * int(floats[0][-2:])}"] * ("complex" in features)
    dtypes = draw.choices(floats, k=draw.randint(1, 3))
    dtypes += draw.sample(["int64", "int32", "int8", "uint8", "bool"], draw.choice([0, 1, 1, 2]))
    hostile = draw.random() < 0.2
    arguments = {f"x{k}": _argument(draw, sizes, d, hostile) for k, d in enumerate(dtypes)}
    scope = {"np": np, "rng": np.random.default_rng(0)}
    known = {name: eval(text, scope) for name, text in arguments.items()}
    block = Block(draw, features, known, [x for x in known if known[x].dtype.kind in "fc"])
    block.grow(draw.randint(2, 8))
    # What nothing reads is returned, so no statement is dead. So are some of the others.
    text = "\n".join(block.statements)
    results = [x for x in known if x[0] == "v" and len(re.findall(rf"\b{x}\b", text)) == 1]
    results += [x for x in known if draw.random() < (0.6 if "writes" in features else 0.15)]
    return Program(arguments, block.statements, list(dict.fromkeys(results)) or ["x0"])
