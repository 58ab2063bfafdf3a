"""The table's rows for SciPy. `sp` is `scipy.special`, whose ufuncs take Values as they are."""

from tinygrad_lite.scipy import fft, linalg, special, stats


def add_rows(rows, each, names):
    names.update(fft=fft, linalg=linalg, special=special, stats=stats)
    positive, unit = (0.3, 2.5), (0.1, 0.9)
    vector, matrix, square = (3,), (2, 3), (3, 3)

    def together(template, functions):
        """One row with several results, which takes less time to check than a row for each."""
        return "[" + each(template, functions).replace(";", ", ") + "]"

    for functions in ("erfcx expm1 gammasgn rgamma", "j0 j1 i0 i1 i0e i1e"):
        rows(together("sp.#(x)", functions), vector)
    for functions in ("erfcinv log1p entr loggamma", "y0 y1 k0 k1 k0e k1e"):
        rows(together("sp.#(x)", functions), vector, domain=unit)
    rows(together("sp.#(x, y)", "beta poch"), (2, 1), vector, domain=positive)
    for functions in ("gammainc gammaincc stdtr", "jv yv iv kv ive kve"):
        rows(together("sp.#(abs(C), x)", functions), matrix, domain=positive)
    rows(together("sp.#(I[:3], x)", "yn kn"), matrix, domain=(1.2, 3))
    rows(together("sp.#(abs(C), 2.5, x)", "betainc betaincc"), matrix, domain=unit)

    rows(together("special.#(x, axis=0)", "logsumexp softmax log_softmax"), matrix)
    rows("special.logsumexp(x, 1, y * [1, 0, 1], True)", matrix, vector, domain=positive)
    rows("special.logsumexp(x, b=y, return_sign=True)", matrix, vector)
    rows("special.polygamma(I[:3], x); special.multigammaln(x + 1, 3)", matrix, domain=positive)

    rows(
        together("stats.norm.#(x, y, z)", "logpdf cdf logcdf logsf"),
        (2, 1),
        vector,
        (),
        domain=positive,
    )
    rows("[stats.norm(y, 2).ppf(x), stats.norm.sf(x, y)]", vector, (), domain=unit)
    rows(
        "stats.t.logpdf(x, y, scale=z); stats.gamma.pdf(x, y, 1, z)",
        vector,
        vector,
        (),
        domain=positive,
    )
    rows(
        "stats.beta(y, z).logpdf(x); stats.chi2.logpdf(x, df=y, loc=-z)",
        vector,
        (),
        (),
        domain=unit,
    )
    for family in ("t(2.5, y)", "gamma(1.5, scale=y)", "beta(2, 1.5, 0.2, y)"):
        rows(together(f"stats.{family}.#(x)", "cdf logsf"), vector, (), domain=(0.05, 0.15))
    rows(together("stats.poisson.#([0, 2, 5], x)", "logpmf cdf sf"), matrix, domain=positive)
    rows("stats.multivariate_normal.logpdf(x, y, spd(z))", matrix, vector, square, domain=unit)
    rows("stats.multivariate_normal(C, x).entropy()", vector, domain=positive)
    rows("stats.dirichlet.logpdf(x / 2, y)", (2, 2), vector, domain=unit)

    rows(
        """linalg.solve_triangular(regular(x), y)
        linalg.solve_triangular(x, y[:, None], trans="T", lower=True, unit_diagonal=True)
        linalg.cho_solve(linalg.cho_factor(spd(x)), y)""",
        square,
        vector,
    )
    rows("linalg.expm(x); linalg.cholesky(spd(x), lower=True)", (2, 2), domain=(-1, 1))
    rows(
        """linalg.solve(regular(x), y); linalg.solve(regular(x), y, True, assume_a="sym")
        [linalg.inv(regular(x)), linalg.det(x), linalg.norm(x + y, 1, axis=0)]""",
        square,
        vector,
    )
    rows("split(fft.rfftn(x, 4, 1)); fft.irfft(fft.fft(x, workers=1), norm='ortho')", matrix)
