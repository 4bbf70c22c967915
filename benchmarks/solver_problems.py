"""The problems of `solver.py`: laws that show only in the solution of a differential equation.

A solver reads a formula from its values on a grid, so that one compiled integrator serves all.
Past the ranges, a formula keeps its last value.
"""

import numba
import numpy as np

from dimorph import Formula
from dimorph.formula.evaluate import evaluate

GRID = {1: 256, 2: 25, 3: 11}  # points along each variable


@numba.njit(error_model="numpy", cache=True)
def look_up(table, box, side, point):
    """Multilinear interpolation."""
    total = 0.0
    for corner in range(1 << len(box)):
        at, weight = 0, 1.0
        for j in range(len(box)):
            u = min(max((point[j] - box[j, 0]) / (box[j, 1] - box[j, 0]), 0.0), 1.0) * (side - 1)
            i, upper = min(int(u), side - 2), corner >> j & 1
            at, weight = at * side + i + upper, weight * (u - i if upper else 1 - u + i)
        total += weight * table[at]
    return total


@numba.njit(error_model="numpy", cache=True)
def runge_kutta(tables, box, side, coupling, starts, duration, steps):
    """The state's rate is `coupling` times the state, the formulas and 1, end to end."""
    count, h = starts.shape[1], duration / steps
    paths, terms = np.full((len(starts), steps, count), np.nan), np.ones(coupling.shape[1])
    rate, change = np.zeros(count), np.zeros(count)
    for k in range(len(starts)):
        state = starts[k].copy()
        for step in range(steps):
            change[:] = 0.0
            for reach, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
                for j in range(count):
                    terms[j] = state[j] + reach * h * rate[j]
                    if not abs(terms[j]) < 1e6:
                        return paths
                for j in range(len(tables)):
                    terms[count + j] = look_up(tables[j], box, side, terms)
                for j in range(count):
                    rate[j] = 0.0
                    for i in range(len(terms)):
                        rate[j] += coupling[j, i] * terms[i]
                    change[j] += weight * rate[j] * h / 6
            state += change
            paths[k, step] = state
    return paths


@numba.njit(error_model="numpy", cache=True)
def diffuse(table, box, side, is_source, starts, duration):
    """u_t = (D u_x)_x + s between insulated ends, by explicit steps. An unstable run fails."""
    cells, steps = starts.shape[1], 160
    frames, flux = np.full((len(starts), 4, cells), np.nan), np.zeros(cells + 1)
    h, point = duration / steps, np.zeros(2)
    for k in range(len(starts)):
        u = starts[k].copy()
        for step in range(steps):
            for i in range(1, cells):
                point[0] = (u[i] + u[i - 1]) / 2
                diffusivity = 0.01 if is_source else look_up(table, box, side, point)
                flux[i] = diffusivity * (u[i] - u[i - 1]) * cells**2
            for i in range(cells):
                point[0], point[1] = u[i], (i + 0.5) / cells
                u[i] += h * (flux[i + 1] - flux[i])
                u[i] += h * look_up(table, box, side, point) if is_source else 0.0
                if not abs(u[i]) < 1e3:
                    return frames
            frames[k, step * 4 // steps] = u
    return frames


class Problem:
    """The cost is the mean squared error over the variance. The bias is every signed error."""

    def __init__(self, laws, ranges, solve, noise=0.0):
        self.ranges, self.solve, self.side = ranges, solve, GRID[len(ranges)]
        self.laws = {f"f{k}": Formula.parse(law, list(ranges)) for k, law in enumerate(laws, 1)}
        self.box = np.array(list(ranges.values()), float)
        axes = [np.linspace(low, high, self.side) for low, high in self.box]
        self.grid = np.array([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])
        self.truth = self.solution(self.laws)
        self.spread = self.truth.std()
        scatter = np.random.default_rng(0).standard_normal(len(self.truth))
        self.offset = noise * scatter  # of the reference from the truth

    @property
    def arguments(self):
        return {"variables": list(self.ranges), "outputs": list(self.laws), "ranges": self.ranges}

    def solution(self, formulas):
        tables = np.array([evaluate(formula.tree, self.grid) for formula in formulas.values()])
        return self.solve(tables, self.box, self.side).ravel()

    @np.errstate(all="ignore")
    def __call__(self, formulas):
        errors = (self.truth - self.solution(formulas)) / self.spread + self.offset
        return float(np.mean(errors**2)), errors

    def true_cost(self, errors):
        """Against the solution without its noise."""
        return np.mean((errors - self.offset) ** 2)


def ode(coupling, starts, duration, steps=50, every=1, seen=1):
    """The first `seen` parts of the state are compared, after every so many steps."""
    given = np.array(coupling, float), np.array(starts, float), float(duration), steps
    return lambda *tables: runge_kutta(*tables, *given)[:, every - 1 :: every, :seen]


def pde(is_source, duration):
    x = (np.arange(20) + 0.5) / 20
    starts = np.array([np.exp(-40 * (x - 0.4) ** 2), 0.5 + 0.5 * np.tanh(15 * (x - 0.5)), x**2 / 2])
    return lambda tables, box, side: diffuse(tables[0], box, side, is_source, starts, duration)


def starts(count, *ranges):
    """A Latin hypercube."""
    rng = np.random.default_rng(0)
    return np.array([rng.permutation(np.linspace(*ends, count)) for ends in ranges]).T


FIRST_ORDER = [[0, 1, 0]]
SECOND_ORDER = [[0, 1, 0, 0], [0, 0, 1, 0]]
TWO_RATES = [[0, 0, 1, 0, 0], [0, 0, 0, 1, 0]]
TWO_PARAMETERS = [[0, 0, 0, 1, 0], [0] * 5, [0] * 5]

DEVELOPMENT = {
    "logistic": lambda: Problem(
        ["1.3*x*(1 - x/4)"], {"x": (0, 6)}, ode(FIRST_ORDER, [[0.1], [1], [3], [5.5]], 6)
    ),
    "saturation": lambda: Problem(
        ["-2*x/(0.5 + x)"], {"x": (0, 5)}, ode(FIRST_ORDER, [[0.5], [2], [3.5], [5]], 4)
    ),
    "pendulum": lambda: Problem(
        ["-9.81*sin(x)"], {"x": (-3, 3)}, ode(SECOND_ORDER, [[x, 0] for x in (0.3, 1, 1.7, 2.5)], 4)
    ),
    "van der Pol": lambda: Problem(
        ["0.8*(1 - x**2)*v - 1.3*x"],
        {"x": (-2.5, 2.5), "v": (-3.5, 3.5)},
        ode(SECOND_ORDER, starts(8, (-2, 2), (-2, 2)), 3, 30),
    ),
    "predators": lambda: Problem(
        ["1.1*x - 0.7*x*y", "0.5*x*y - 0.9*y"],
        {"x": (0, 5), "y": (0, 4)},
        ode(TWO_RATES, starts(8, (0.7, 3.5), (0.6, 3)), 2, 32, 2, 2),
    ),
    "reactor": lambda: Problem(
        ["-4*c*sqrt(p)*exp(-2.5/T)"],
        {"c": (0, 2), "T": (0.8, 2), "p": (0.5, 3)},
        ode(TWO_PARAMETERS, starts(16, (0.5, 2), (0.8, 2), (0.5, 3)), 2, 16),
    ),
    "diffusion": lambda: Problem(["0.01*exp(2.3*u)"], {"u": (0, 1)}, pde(False, 0.8)),
    "noisy drag": lambda: Problem(
        ["9.81 - 0.35*v**1.7"],
        {"v": (0, 15)},
        ode(FIRST_ORDER, [[0], [4], [10], [15]], 1.5),
        noise=0.05,
    ),
}
# These came later, and were in view only when parts of the method were removed.
UNSEEN = {
    "source": lambda: Problem(
        ["2.2*u*(1 - u) - 0.9*x*u"], {"u": (0, 1.2), "x": (0, 1)}, pde(True, 2.0)
    ),
    "chemostat": lambda: Problem(
        ["1.2*b*s/(0.8 + s) - 0.4*b", "0.4*(3 - s) - 1.5*b*s/(0.8 + s)"],
        {"b": (0, 3.5), "s": (0, 3.5)},
        ode(TWO_RATES, starts(8, (0.2, 2.5), (0.2, 3)), 3, 32, 2, 2),
    ),
    "noisy cooling": lambda: Problem(
        ["-0.6*w**0.6*(T - a) - 0.05*T**4"],
        {"T": (0.4, 3), "a": (0.5, 1.5), "w": (0.3, 4)},
        ode(TWO_PARAMETERS, starts(16, (1.5, 3), (0.5, 1.5), (0.3, 4)), 1.6, 16),
        noise=0.02,
    ),
}
