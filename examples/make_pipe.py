"""Writes pipe.csv and pipe.xlsx: made-up measurements of the pressure drop in smooth pipes.

They follow Blasius's correlation, f = 0.3164 Re^(-1/4), with 1% noise. With Darcy and Weisbach's
equation that is dp = 0.1582 U^1.75 rho^0.75 mu^0.25 / D^1.25. The room's temperature is idle.
"""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 200

rng = np.random.default_rng(1)
D = rng.choice([0.025, 0.032, 0.04, 0.05], ROWS)  # bore, m
U = rng.uniform(1, 2.5, ROWS).round(2)  # mean velocity, m/s
rho = rng.uniform(750, 1200, ROWS).round()  # density, kg/m³
mu = (0.001 * 4 ** rng.random(ROWS)).round(5)  # viscosity, Pa s
room = rng.normal(21, 1.5, ROWS).round(1)  # °C
friction = 0.3164 * (rho * U * D / mu) ** -0.25
dp = (friction / D * rho * U**2 / 2 * rng.normal(1, 0.01, ROWS)).round(1)  # Pa/m

table = pd.DataFrame({"D": D, "U": U, "rho": rho, "mu": mu, "room": room, "dp": dp})
table.to_csv(Path(__file__).with_name("pipe.csv"), index=False, lineterminator="\n")

# The same table as a laboratory would keep it: with a title, units, labels and a failed reading.
table.insert(0, "run", [f"R{number:03}" for number in range(1, ROWS + 1)])
table.loc[17, "dp"] = np.nan
head = [
    ["Pipe rig, second campaign", *[None] * 6],
    [None] * 7,
    list(table),
    ["", "m", "m/s", "kg/m³", "Pa s", "°C", "Pa/m"],
]
sheet = pd.DataFrame([*head, *table.to_numpy().tolist()])
sheet.to_excel(Path(__file__).with_name("pipe.xlsx"), header=False, index=False)
