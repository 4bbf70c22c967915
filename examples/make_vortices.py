"""Writes vortices.csv: a made-up plane flow, a row of vortices in a shear layer.

Its stresses follow a known closure, with noise:
b = -0.2/(2 + I1 - I2) T1 - 0.15/(2 + I1 - I2) T2 + 0.01 T3.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from dimorph import Formula
from dimorph.closure import Closure

COEFFICIENTS = {"T1": "-0.2/(2 + I1 - I2)", "T2": "-0.15/(2 + I1 - I2)", "T3": "0.01"}

x, y = (a.ravel() for a in np.meshgrid(np.linspace(0, 3, 7), np.linspace(-2, 2, 40), indexing="ij"))
# Stuart's vortices have the stream function log(d).
d = np.cosh(y) + 0.4 * np.cos(x)
gradient = np.zeros((len(x), 3, 3))
gradient[:, 0, 0] = 0.4 * np.sin(x) * np.sinh(y) / d**2
gradient[:, 0, 1] = np.cosh(y) / d - np.sinh(y) ** 2 / d**2
gradient[:, 1, 0] = 0.4 * np.cos(x) / d + (0.4 * np.sin(x) / d) ** 2
gradient[:, 1, 1] = -gradient[:, 0, 0]
k = 0.01 + 0.03 * np.exp(-(y**2))
epsilon = k / (5 + np.sin(x))

closure = Closure({name: Formula.parse(g, ["I1", "I2"]) for name, g in COEFFICIENTS.items()})
b = closure.predict(gradient, k / epsilon)
b += np.random.default_rng(0).normal(0, 0.002, b.shape)
stress = 2 * k[:, None, None] * (b + np.eye(3) / 3)

table = pd.DataFrame({"x": x, "y": y})
table[["dUdx", "dUdy", "dVdx", "dVdy"]] = gradient[:, :2, :2].reshape(-1, 4)
table[["uu", "uv", "vv", "ww"]] = stress[:, [0, 0, 1, 2], [0, 1, 1, 2]]
table["epsilon"] = epsilon
table.to_csv(Path(__file__).with_name("vortices.csv"), index=False, float_format="%.5g")
