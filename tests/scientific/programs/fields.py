"""Partial differential equations on grids."""

import numpy as np


def heat_rod(kappa, steps=12):
    n = len(kappa) + 1
    x = np.linspace(0, 1, n)
    dx = x[1] - x[0]
    dt = 0.2 * dx**2
    u = np.sin(np.pi * x)
    flux = np.empty(n - 1)
    for _ in range(steps):
        flux[:] = kappa * (u[1:] - u[:-1]) / dx
        u[1:-1] += dt / dx * (flux[1:] - flux[:-1])
        u[0] = 0.0
        u[-1] = u[-2]
    return u


def wave_on_a_string(c, steps=10):
    n = c.size
    x = np.arange(n) / (n - 1)
    u_old = np.exp(-40 * (x - 0.4) ** 2)
    u = u_old.copy()
    u_new = np.zeros(n)
    courant2 = (0.5 * c) ** 2
    for _ in range(steps):
        u_new[1:-1] = 2 * u[1:-1] - u_old[1:-1] + courant2[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u_new[0] = u_new[-1] = 0
        u_old, u, u_new = u, u_new, u_old
    return u


def poisson_gauss_seidel(f, omega=1.4):
    ny, nx = f.shape
    phi = np.zeros((ny, nx), dtype=np.float64)
    phi[0, :] = 1.0
    h2 = 1.0 / (nx - 1) ** 2
    for _ in range(3):
        for j in range(1, ny - 1):
            for i in range(1, nx - 1):
                around = phi[j][i - 1] + phi[j][i + 1] + phi[j - 1][i] + phi[j + 1][i]
                phi[j][i] += omega * (0.25 * (around - h2 * f[j, i]) - phi[j][i])
    return phi


def _pressure(p, b, dx):
    pn = np.empty_like(p)
    for _ in range(3):
        pn = p.copy()
        p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]) / 4
        p[1:-1, 1:-1] -= dx**2 / 4 * b[1:-1, 1:-1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def driven_cavity(params, n=6, dt=0.01):
    nu, lid = params
    dx = 1 / (n - 1)
    u, v, p, b = (np.zeros((n, n)) for _ in range(4))
    inner = np.s_[1:-1, 1:-1]

    def ddx(a):
        return (a[1:-1, 2:] - a[1:-1, :-2]) / (2 * dx)

    def ddy(a):
        return (a[2:, 1:-1] - a[:-2, 1:-1]) / (2 * dx)

    def laplacian(a):
        return (a[1:-1, 2:] + a[1:-1, :-2] + a[2:, 1:-1] + a[:-2, 1:-1] - 4 * a[inner]) / dx**2

    for _ in range(3):
        un, vn = np.copy(u), np.copy(v)
        b[inner] = (ddx(u) + ddy(v)) / dt
        _pressure(p, b, dx)
        u[inner] += dt * (nu * laplacian(un) - un[inner] * ddx(un) - vn[inner] * ddy(un) - ddx(p))
        v[inner] += dt * (nu * laplacian(vn) - un[inner] * ddx(vn) - vn[inner] * ddy(vn) - ddy(p))
        u[-1, :] = lid
    return np.hypot(u + 1, v)


def shallow_water(depth, g=9.81, dt=0.01):
    n = len(depth)
    q = np.ndarray((2, n + 2), dtype=float)
    h, hu = q
    h[1:-1] = depth
    hu.fill(0.0)
    for _ in range(5):
        q[:, 0], q[:, -1] = q[:, 1], q[:, -2]
        hu[[0, -1]] *= -1
        flux = np.array([hu, hu**2 / h + 0.5 * g * h**2])
        speed = np.max(np.abs(hu / h) + np.sqrt(g * h))
        face = 0.5 * (flux[:, 1:] + flux[:, :-1]) - 0.5 * speed * np.diff(q, axis=1)
        q[:, 1:-1] -= dt * n * np.diff(face)
    return h[1:-1]


def gray_scott(rates, n=6):
    feed, kill = rates[0], rates[1]
    rng = np.random.default_rng(3)
    u = np.ones((n, n))
    v = 0.1 * rng.random((n, n))
    u[2:4, 2:4] = 0.5

    def laplacian(a):
        out = -4 * a
        for axis in (0, 1):
            out += np.roll(a, 1, axis) + np.roll(a, -1, axis)
        return out

    for _ in range(5):
        uvv = u * v * v
        u += 0.16 * laplacian(u) - uvv + feed * (1 - u)
        v += 0.08 * laplacian(v) + uvv - (feed + kill) * v
    return u - v


def burgers_spectral(params, n=16, dt=0.01):
    nu, amplitude = params
    x = np.linspace(0, 2 * np.pi, n, endpoint=False)
    k = np.fft.rfftfreq(n, 1 / n)
    u_hat = np.fft.rfft(amplitude * np.sin(x) + 0.2 * np.cos(2 * x))
    for _ in range(4):
        nonlinear = np.fft.rfft(np.fft.irfft(u_hat, n) ** 2)
        nonlinear[k > n // 3] = 0
        u_hat = (u_hat - 0.5j * dt * k * nonlinear) * np.exp(-nu * k**2 * dt)
    return np.fft.irfft(u_hat, n)


def schroedinger_split_step(potential, dt=0.05):
    n = len(potential)
    x = np.linspace(-4, 4, n)
    k = 2 * np.pi * np.fft.fftfreq(n, x[1] - x[0])
    psi = np.zeros(n, dtype=complex)
    psi[:] = np.exp(-(x**2) + 1j * x)
    psi /= np.linalg.norm(psi)
    for _ in range(3):
        psi *= np.exp(-1j * dt * potential)
        psi = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi))
    return np.abs(psi) ** 2


def finite_elements(stiffness):
    n = len(stiffness)
    nodes = np.linspace(0.0, 1.0, n + 1) ** 1.5
    elements = np.column_stack([np.arange(n), np.arange(1, n + 1)])
    K = np.zeros((n + 1, n + 1))
    load = np.zeros(n + 1)
    for e, dofs in enumerate(elements):
        length = nodes[dofs[1]] - nodes[dofs[0]]
        k = stiffness[e] / length
        K[np.ix_(dofs, dofs)] += np.array([[k, -k], [-k, k]])
        load[dofs] += length / 2
    free = np.setdiff1d(np.arange(n + 1), [0])
    u = np.zeros_like(load)
    u[free] = np.linalg.solve(K[np.ix_(free, free)], load[free])
    return u


random = np.random.default_rng(0).uniform
STARTS = {
    heat_rod: random(0.5, 1.5, 8),
    wave_on_a_string: random(0.8, 1.2, 9),
    poisson_gauss_seidel: random(-1, 1, (4, 5)),
    driven_cavity: np.array([0.1, 1.0]),
    shallow_water: random(1, 2, 6),
    gray_scott: np.array([0.035, 0.06]),
    burgers_spectral: np.array([0.1, 1.0]),
    schroedinger_split_step: random(0, 2, 8),
    finite_elements: random(1, 2, 4),
}
