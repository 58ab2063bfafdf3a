"""Particles, orbits and ordinary differential equations."""

import numpy as np


def _accelerations(pos, mass, softening=0.1):
    d = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r3 = (d**2).sum(axis=-1) + softening**2
    inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** -1.5
    np.fill_diagonal(inv_r3, 0.0)
    return np.einsum("ijk,ij,j->ik", d, inv_r3, mass)


def gravity(mass, dt=0.05, steps=3):
    np.random.seed(17)
    n = len(mass)
    pos = np.random.randn(n, 3)
    vel = np.random.randn(n, 3)
    vel -= np.mean(mass[:, None] * vel, axis=0) / np.mean(mass)
    energy = np.ndarray(steps, dtype=np.float64)
    acc = _accelerations(pos, mass)
    for i in range(steps):
        vel += acc * dt / 2
        pos += vel * dt
        acc = _accelerations(pos, mass)
        vel += acc * dt / 2
        energy[i] = 0.5 * np.sum(mass * np.sum(vel**2, 1))
    return energy


def lennard_jones(flat, box=3.0):
    r = np.asarray(flat, dtype=np.float64).reshape(-1, 2)
    forces = np.zeros(r.shape)
    energy = 0.0
    for i in range(len(r) - 1):
        for j in range(i + 1, len(r)):
            d = r[i] - r[j]
            d -= box * np.round(d / box)
            s6 = np.dot(d, d) ** -3
            energy += 4 * (s6**2 - s6)
            f = 24 * (2 * s6**2 - s6) / np.dot(d, d) * d
            forces[i] += f
            forces[j] -= f
    return np.append(forces, energy)


def cloud_in_cell(x, cells=8):
    left = np.floor(x * cells).astype(int)
    weight = x * cells - left
    density = np.zeros(cells)
    np.add.at(density, left % cells, 1 - weight)
    np.add.at(density, (left + 1) % cells, weight)
    field = np.cumsum(density - density.mean()) / cells
    return field[left % cells] * (1 - weight) + field[(left + 1) % cells] * weight


def _rk4(f, y0, t):
    y = np.zeros((len(t), len(y0)))
    y[0] = y0
    for i, h in enumerate(np.diff(t)):
        k1 = f(y[i])
        k2 = f(y[i] + h / 2 * k1)
        k3 = f(y[i] + h / 2 * k2)
        k4 = f(y[i] + h * k3)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def epidemic(params):
    beta, gamma, infected = params

    def rates(y):
        S, I, _ = y  # noqa: E741
        return np.array([-beta * S * I, beta * S * I - gamma * I, gamma * I])

    return _rk4(rates, [1 - infected, infected, 0], np.linspace(0, 4, 5))[:, 1]


class Arm:
    def __init__(self, lengths):
        self.lengths = np.array(lengths)
        self.pose = np.identity(3)

    def turn(self, angle, length):
        c, s = np.cos(angle), np.sin(angle)
        self.pose = self.pose @ np.array([[c, -s, length * c], [s, c, length * s], [0, 0, 1]])


def robot_arm(angles):
    arm = Arm([1.0, 0.7, 0.3])
    reaches = []
    for angle, length in zip(angles, arm.lengths, strict=True):
        arm.turn(angle, length)
        reaches.append(np.linalg.norm([arm.pose[0, 2], arm.pose[1, 2]]))
    return np.mean(reaches) + np.std(reaches) + np.max(reaches)


random = np.random.default_rng(2).uniform
STARTS = {
    gravity: random(0.5, 2, 4),
    lennard_jones: np.array([0.1, 0.2, 1.3, 0.3, 0.5, 1.4]),
    cloud_in_cell: random(0, 1, 5),
    epidemic: np.array([0.9, 0.2, 0.05]),
    robot_arm: random(-1, 1, 3),
}
