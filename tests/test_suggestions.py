"""The code that an error suggests works."""

import ast
import functools
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.arrays.operand import TABLE


def scope():
    p = tl.Value([1.0, 2.0])
    np.sum(p * p).backward()
    s = tl.Value(3.0)
    (s * s).backward()
    names = {"np": np, "tl": tl, "nn": tl.nn, "scipy": scipy, "f": np.sin, "lr": 0.1}
    return names | {"p": p, "s": s, "v": 2 * p, "x": np.array([1.0, 2.0]), "a": np.arange(3.0)}


def message_of(mistake, names):
    with pytest.raises((TypeError, ValueError, RuntimeError, AttributeError, IndexError)) as error:
        exec(mistake, names)
    return str(error.value)


# A mistake, the words of its remedy, and the mistake with that remedy applied.
REMEDIES = [
    ("p[0] = 1", "with tl.no_grad():", "with tl.no_grad(): p[0] = 1"),
    ("p[0] = 1", ".copy()", "p.copy()[0] = 1"),
    ("p[0] = 1", "np.zeros_like(v)", "np.zeros_like(v)[0] = p[0]"),
    ("s -= lr * s.grad", "p.data -= lr * p.grad", "s.data -= lr * s.grad"),
    ("x += v", "np.zeros_like(value)", "x = np.zeros_like(v); x += v"),
    ("x += v", "array = array + value", "x = x + v"),
    ("v += np.ones((3, 2))", "v = v + ...", "v = v + np.ones((3, 2))"),
    ("v += 1j", "v = v + ...", "v = v + 1j"),
    ("np.broadcast_to(v, (2, 2))[0] = 1", ".copy()", "np.broadcast_to(v, (2, 2)).copy()[0] = 1"),
    ("float(s)", ".item()", "float(s.item()), float(s.data), float(s.detach())"),
    (
        "tl.grad(lambda s: np.mean([s, s]))(1.0)",
        "import tinygrad_lite.numpy as np",
        "import tinygrad_lite.numpy as np; tl.grad(lambda s: np.mean([s, s]))(1.0)",
    ),
    ("v.backward()", ".sum()", "v.sum().backward()"),
    ("(s * 1j).backward()", "abs()", "abs(s * 1j).backward()"),
    ("v[x]", ".astype(int)", "v[(x - 1).astype(int)]"),
    ("v * np.ma.array(x)", "masked.filled(0)", "v * np.ma.array(x).filled(0)"),
    ("v + scipy.sparse.eye_array(2)", ".toarray()", "v + scipy.sparse.eye_array(2).toarray()"),
    ("tl.grad(f(1.0))", "tl.grad(f)(x)", "tl.grad(f)(1.0)"),
    ("tl.grad(f)(x)", "tl.jacobian", "tl.jacobian(f)(x)"),
    ("tl.jvp(f, x, x)", "tl.jvp(f, (x,), (v,))", "tl.jvp(f, (x,), (v,))"),
    ("tl.vmap(lambda u: u.backward())(x)", "tl.vmap(tl.grad(f))", "tl.vmap(tl.grad(f))(x)"),
    (
        "tl.vmap(lambda i: x.tolist()[i])(np.arange(2))",
        "tl.Value(a)[i]",
        "tl.vmap(lambda i: tl.Value(a)[i])(np.arange(2))",
    ),
    ("tl.optim.SGD([0.1 * p], lr)", "tl.Value(0.1 * x)", "tl.optim.SGD([tl.Value(0.1 * x)], lr)"),
    ("tl.group(f)", 'tl.group("block")', 'tl.group("block")(f)(s)'),
    (
        "tl.primitive(np.linalg.qr, None)(np.outer(v, v))",
        "tl.custom_gradient",
        "tl.custom_gradient(lambda a: (np.linalg.qr(a), lambda g: (a,)))(np.outer(v, v)).R",
    ),
    ("v.at", "tl.at(v)[i].set(new)", "tl.at(v)[0].set(s); v[0] = s"),
    ("v.unsqueeze", "np.expand_dims(v, axis)", "np.expand_dims(v, 0)"),
    ("v.gather", "np.take_along_axis(v, indices, axis)", "np.take_along_axis(v, np.arange(2), 0)"),
    ("v.softmax", "tl.softmax(v, axis)", "tl.softmax(v, 0)"),
    ("v.masked_fill", "np.where(mask, fill, v)", "np.where(v > 3, 0, v)"),
    ("v.zero_", "v.fill(c)", "v.fill(0)"),
    ("tl.jit(lambda: np.random.rand())()", "pass", "tl.jit(lambda r: r)(np.random.rand())"),
]


@pytest.mark.parametrize(("mistake", "words", "mended"), REMEDIES)
def test_a_remedy_works(mistake, words, mended):
    assert words in message_of(mistake, scope())
    exec(mended, scope())


@pytest.mark.parametrize(
    ("call", "blanks", "slope"),
    [
        ("scipy.special.bei(s)", ["scipy.special.beip(x)"], scipy.special.beip(3.0)),
        ("scipy.special.huber(s, 5.0)", ["(x1 - x0)", "x0"], 2),
        (
            "scipy.special.sici(s)[0]",
            ["g[0] * np.sin(x) / x + g[1] * np.cos(x) / x"],
            np.sin(3) / 3,
        ),
        ("np.trim_zeros(s * x)[1]", ["g", "g"], 2),
    ],
)
def test_the_lines_that_add_a_missing_rule_work(call, blanks, slope):
    names, known = scope(), set(TABLE)
    message = message_of(call, names)
    for blank in blanks:
        message = message.replace("...", blank, 1)
    call = re.sub(r"^[\w.]+\.", "", call) if "in its place" in message else call
    try:
        for lines in [part for part in message.split("\n\n") if part.startswith("    ")] or [None]:
            exec(textwrap.dedent(lines), names)
            assert_allclose(tl.grad(lambda s: eval(call, names | {"s": s}))(3.0), slope)
    finally:
        for added in set(TABLE) - known:
            del TABLE[added]


def test_every_name_that_a_message_mentions_exists():
    mentioned = set()
    for file in Path(tl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                is_code = "codegen" in file.parts  # the names of native functions
                mentioned |= set(
                    re.findall(r"\b(?:tl|np|nn)(?:\.\w+)+", node.value * (not is_code))
                )
    modules = {"tl": tl, "np": np, "nn": tl.nn}

    def exists(name):
        top, *path = name.split(".")
        return functools.reduce(lambda x, part: getattr(x, part, None), path, modules[top])

    assert len(mentioned) > 60
    assert {name for name in mentioned if exists(name) is None} <= {"np.f"}
