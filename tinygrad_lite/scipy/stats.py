"""`scipy.stats`, with distributions whose points and parameters may be Values."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import scipy.stats

from ..arrays.data import Array
from ..core.op import Params
from ..mirror import Mirrored, assignable, holds_values, mirror
from ..ops.dispatch import Arguments, array
from . import _distributions as formulas

if TYPE_CHECKING:
    from scipy.stats import *  # noqa: F403


class Distribution(Mirrored):
    """One of SciPy's distributions. Given a Value, a method is that of the class `ours`."""

    _ours: type

    def __init__(self, name: str, ours: type) -> None:
        super().__init__(getattr(scipy.stats, name), f"{__name__}:{name}", ours)

    def __call__(self, *args: Array, **kwargs: Array) -> Frozen:
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> object:
        method = super().__getattr__(name)
        if not name.startswith("_") and hasattr(self._ours, name):
            method._ours = functools.partial(_evaluate, self._ours, name)
        return method


def _evaluate(ours: type, name: str, *args: Array, **kwargs: Array) -> Array:
    """SciPy's methods take a point and then the parameters, all but `entropy`."""
    if name == "entropy":
        return ours(*args, **kwargs, allow_singular=True).entropy()
    point, *parameters = args or [kwargs.pop(key) for key in "xkq" if key in kwargs]
    return getattr(ours(*parameters, **kwargs), name)(array(point))


class Frozen:
    """A distribution with its parameters, as `norm(loc, scale)` gives."""

    def __init__(self, family: Distribution, args: Arguments, kwargs: Params) -> None:
        self.family, self.args, self.kwds = family, args, kwargs

    @functools.cached_property
    def original(self) -> Mirrored:
        return Mirrored(self.family.__wrapped__(*self.args, **self.kwds))

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self.family._ours, name):
            return getattr(self.original, name)
        return functools.partial(self._call, name)

    def _call(self, name: str, *args: Array, **kwargs: Array) -> Array:
        point = *args, *kwargs.values()
        if not holds_values((*point, *self.args, *self.kwds.values())):
            return getattr(self.original, name)(*args, **kwargs)
        parameters = {key: x for key, x in self.kwds.items() if key != "seed"}
        distribution = self.family._ours(*self.args, **parameters)
        return assignable(getattr(distribution, name)(*map(array, point)), point)


norm = Distribution("norm", formulas.Normal)
t = Distribution("t", formulas.Student)
gamma = Distribution("gamma", formulas.Gamma)
chi2 = Distribution("chi2", formulas.ChiSquared)
beta = Distribution("beta", formulas.Beta)
poisson = Distribution("poisson", formulas.Poisson)
multivariate_normal = Distribution("multivariate_normal", formulas.MultivariateNormal)
dirichlet = Distribution("dirichlet", formulas.Dirichlet)

mirror(__name__)
