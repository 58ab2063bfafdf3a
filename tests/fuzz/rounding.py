"""Tell rounding from faults, by running the reference again with other rounding errors.

Two right implementations differ because each rounds in its own way. So the program is rewritten to
disturb the operands and the result of every inexact step by a unit or two in the last place. How
far that moves an entry of the result is how far rounding can move it. An entry that is well
conditioned must therefore match to a few dozen units, and only one that cancels gets more room.
"""

import ast
import re

import numpy as np

ULPS = 4  # results this close agree without more ado
MARGIN = 8  # a few random trials fall short of the worst case, by about this factor at most
EXACT = {
    *("where", "maximum", "minimum", "max", "min", "argmax", "clip", "floor", "rint", "sign"),
    *("isnan", "isfinite", "any", "all", "nan_to_num", "real", "conj", "copy", "fill", "at"),
    *("reshape", "ravel", "swapaxes", "flip", "expand_dims", "concatenate", "stack", "roll"),
    *("tile", "pad", "repeat", "tril", "diagonal", "broadcast_to", "zeros_like", "fftshift"),
    *("ceil", "triu", "take_along_axis", "len", "eye", "range", "scan", "while_loop", "cond"),
}


def _disturb(node):
    return ast.Call(ast.Name("disturb", ast.Load()), [node], [])


class _Rewriter(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        return _disturb(ast.BinOp(_disturb(node.left), node.op, _disturb(node.right)))

    def visit_Call(self, node):
        self.generic_visit(node)
        name = ast.unparse(node.func).rpartition(".")[2]
        if name in EXACT:
            return node
        node.args = list(map(_disturb, node.args))
        return _disturb(node)

    def visit_AugAssign(self, node):
        return self._around(node, node.target, value=True)

    def visit_Expr(self, node):
        call = node.value
        written = [k.value for k in call.keywords if k.arg == "out"]
        written += call.args[:1] * (ast.unparse(call.func) == "np.add.at")
        return self._around(node, written[0]) if written else self.generic_visit(node)

    def _around(self, node, target, value=False):
        """An update in place: its array is disturbed in place, before and after."""
        name = re.match(r"\w+", ast.unparse(target))[0]
        self.generic_visit(node)
        node.value = _disturb(node.value) if value else node.value
        shake = ast.parse(f"{name} *= factors({name})").body[0]
        return [shake, node, shake]

    def visit_Return(self, node):
        self.generic_visit(node)
        if isinstance(node.value, ast.List):  # gradients are summed from here on
            node.value.elts = list(map(_disturb, node.value.elts))
        return node


def disturbed(source):
    """The code of `source`, with its function `f` rewritten. It needs the names in `noise()`."""
    tree = ast.parse(source)
    _Rewriter().visit(next(node for node in tree.body if getattr(node, "name", "") == "f"))
    return compile(ast.fix_missing_locations(tree), "<disturbed>", "exec")


def noise():
    rng = np.random.default_rng(0)

    def units(x, unit):
        steps = rng.integers(-2, 3, (*x.shape, 2)) * unit
        return np.asarray(steps @ [1, 1j if x.dtype.kind == "c" else 0]).astype(x.dtype)[()]

    def factors(x):
        return 1 + units(x, np.finfo(x.dtype).eps)

    def disturb(x):
        if isinstance(x, type) or not hasattr(x, "dtype") or x.dtype.kind not in "fc":
            return x
        # Near underflow, errors are absolute. This also varies the sign of a zero.
        return x * factors(x) + units(x, np.finfo(x.dtype).smallest_subnormal)

    return {"factors": factors, "disturb": disturb}


def _numbers(x):
    return np.asarray(x, complex if x.dtype.kind == "c" else float)


def _same(a, b):
    """Equal, or both NaN. Among complex numbers, all that are not finite count as one."""
    if a.dtype.kind == "c":
        return (a == b) | ~(np.isfinite(a) | np.isfinite(b))
    return (a == b) | (np.isnan(a) & np.isnan(b))


def differing(got, expected, trials=()):
    """The entries of `got` that rounding does not explain, given disturbed runs of `expected`."""
    inexact = expected.dtype.kind in "fc"
    limits = np.finfo(expected.dtype if inexact else float)
    if not (inexact or trials):
        return got != expected
    room = ULPS * (limits.eps * abs(_numbers(expected)) + limits.smallest_subnormal) * inexact
    got, expected = _numbers(got), _numbers(expected)
    fine = _same(got, expected) | (abs(got - expected) <= np.where(np.isfinite(room), room, 0))
    for trial in map(_numbers, trials):
        fine |= _same(got, trial) | (abs(got - expected) < MARGIN * abs(trial - expected))
        fine |= np.isfinite(trial) != np.isfinite(expected)  # a pole lies within rounding
    return ~fine
