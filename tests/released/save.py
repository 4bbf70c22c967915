"""Saves what users store, with the installed release: `python save.py NEW_FOLDER`.

Run it once for a release that changes a format. A folder, once made, is never made again.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import odeint

from dimorph import BasisRegressor, Search, Settings, SymbolicClassifier, load

HERE = Path(__file__).resolve().parent
FITS = {
    "plain": ["--ignore", "error", "--islands", "2"],
    "units": ["--ignore", "error", "--units", "--islands", "1"],
    "knowledge": [
        *("--sigma", "error", "--loss", "mae", "--operators", "+,*,/,sat(a) = a/(1 + a)"),
        *("--guess", "2*sat(`L [m]`)", "--constraint", "constants <= 4", "--max-size", "20"),
        *("--islands", "1"),
    ],
}
ON_ASSAY = ["fit", "assay.csv", "--islands", "1", "--columns"]
KINDS = {
    "groups": [*ON_ASSAY, "dose,batch", "--target", "rate"],
    "curve": [*ON_ASSAY, "dose,batch", "--target", "rate", "--template", "Vm*dose/(K + dose)"],
    "template": [*ON_ASSAY, "dose", "--target", "decay", "--template", "A*exp(-f(dose))"],
    "switch": [*ON_ASSAY, "dose", "--target", "step"],
    "outputs": [*ON_ASSAY, "dose", "--target", "step,decay"],
    "compared": [
        *ON_ASSAY,
        "dose",
        "--target",
        "decay",
        "--template",
        "A*exp(-k*dose)",
        "--template",
        "gompertz",
    ],
    "censored": [*ON_ASSAY, "dose", "--target", "limited", "--template", "A*exp(-k*dose)"],
    "labels": [*ON_ASSAY, "batch", "--target", "rate"],
    "hidden-system": [
        *("dynamics", "enzyme.csv", "--columns", "P"),
        *("--template", "dC/dt = -V*C/(K + C); dP/dt = 2*V*C/(K + C); C(0) = 8"),
    ],
    "system": ["dynamics", "enzyme.csv"],
    "named-system": [
        *("dynamics", "enzyme.csv"),
        *("--template", "dS/dt = -V*S/(K + S); dP/dt = n*V*S/(K + S)"),
    ],
}


def dimorph(folder, *words):
    command = [sys.executable, "-m", "dimorph", *words]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def save_models(folder):
    rng = np.random.default_rng(0)
    length, gravity, lift = rng.uniform([1, 2, 0], [3, 20, 1], (40, 3)).T.round(3)
    period = np.sqrt(length / gravity) * (2 * np.pi + lift / length) * rng.normal(1, 0.005, 40)
    columns = {"L [m]": length, "g [m/s2]": gravity, "h [m]": lift, "error": 0.005 * period}
    columns["T [s]"] = period
    pd.DataFrame(columns).round(3).to_csv(folder / "pendulum.csv", index=False)
    pd.read_csv(HERE.parents[1] / "examples/vortices.csv")[::9].to_csv(
        folder / "flow.csv", index=False
    )
    budget = ["--seed", "1", "--max-evaluations", "20000", "--jobs", "1"]
    for name, options in FITS.items():
        dimorph(folder, "fit", "pendulum.csv", *options, *budget, "--out", f"{name}.json")
    dimorph(folder, "closure", "flow.csv", *budget, "--islands", "1", "--out", "closure.json")

    X, basis = rng.uniform(1, 2, (12, 1)).round(3), rng.normal(size=(12, 2, 2)).round(3)
    y = (2 * X * basis[:, 0] - basis[:, 1] / X + rng.normal(0, 0.01, (12, 2))).round(3)
    model = BasisRegressor(max_evaluations=10_000, settings=Settings(islands=1), random_state=1)
    model.fit(X, y, basis=basis).save(folder / "basis.json")

    table = pd.read_csv(folder / "pendulum.csv").iloc[:, :3]
    models = {name: load(folder / f"{name}.json") for name in FITS}
    return {
        "predictions": {
            name: {size: m.predict(table, size=size).tolist() for size in m.front_["size"]}
            for name, m in models.items()
        },
        "basis": {"X": X, "y": y, "basis": basis, "predictions": model.predict(X, basis)},
        "closure": dimorph(folder, "predict", "closure.json", "flow.csv").decode(),
    }


def save_kinds(folder):
    """The kinds of model that came after format 1, each with what `predict` prints for it."""
    rng = np.random.default_rng(1)
    dose, batch = rng.uniform(0.1, 4, 45).round(3), np.repeat(["A", "B", "C"], 15)
    top = np.repeat([2.1, 3.4, 5.2], 15)
    columns = {
        "dose": dose,
        "batch": batch,
        "rate": top * dose / (0.7 + dose) * rng.normal(1, 0.01, 45),
        "step": np.where(dose > 1.9, 1.3 * dose + 2.2, 0.4) + rng.normal(0, 0.01, 45),
        "decay": 2.3 * np.exp(-0.8 * dose) + rng.normal(0, 0.01, 45),
    }
    assay = pd.DataFrame(columns).round(3)
    assay["limited"] = assay["decay"].astype(str).mask(assay["decay"] < 0.2, "<0.2")
    assay.to_csv(folder / "assay.csv", index=False)
    time = np.linspace(0, 10, 30)
    exact = odeint(lambda x, t: np.array([-1, 2]) * 1.7 * x[0] / (2.3 + x[0]), [8, 0], time)
    states = pd.DataFrame(exact * rng.normal(1, 0.02, exact.shape), columns=["S", "P"])
    states.assign(time=time).round(4).to_csv(folder / "enzyme.csv", index=False)
    budget = ["--seed", "1", "--max-evaluations", "60000", "--jobs", "1"]
    tables = {}
    for name, words in KINDS.items():
        dimorph(folder, *words, *budget, "--out", f"{name}.json")
        tables[name] = words[1]

    labels = np.digitize(dose + rng.normal(0, 0.3, 45), [1.3, 2.6])
    classifier = SymbolicClassifier(
        max_evaluations=10_000, settings=Settings(islands=1), random_state=1
    )
    classifier.fit(assay[["dose"]], np.array(["low", "mid", "high"])[labels])
    classifier.save(folder / "classes.json")
    tables["classes"] = "assay.csv"

    kinds = {}
    for name, table in tables.items():
        kinds[name] = {
            "table": table,
            "predictions": dimorph(folder, "predict", f"{name}.json", table).decode(),
        }
        if table == "assay.csv" and name != "classes":
            words = ["predict", f"{name}.json", table, "--interval", "0.9"]
            kinds[name]["intervals"] = dimorph(folder, *words).decode()
    return kinds


def save_search(folder):
    search = Search(
        ["x", "wall dist"],
        ["f", "g"],
        ranges={"x": (0.5, 2), "wall dist": (0, 1)},
        guesses=[{"f": "x", "g": "1"}],
        random_state=1,
    )
    points = np.c_[np.linspace(0.5, 2, 6), [0.3, 1, 0, 0.6, 0.1, 0.8]]
    search.add({"f": "x**2", "g": "`wall dist`"}, 7.5, bias=np.linspace(1, -1, 12))
    for _ in range(8):
        for candidate in reversed(search.ask(5)):
            f, g = (formula(points) for formula in candidate.formulas.values())
            errors = np.array([np.sqrt(points[:, 0]) - f, 2 * points[:, 1] - g])
            cost = None if candidate.id % 7 == 3 else np.mean(errors**2)
            search.tell(candidate.id, cost, bias=errors.ravel())
    search.ask(3)
    search.save(folder / "search.json")
    return {
        "front": [[c.id, c.texts, c.cost, c.bias] for c in search.front],
        "pending": [[c.id, c.texts] for c in search.pending],
    }


def save_runs(folder):
    case = folder / "case"
    if not case.exists():
        shutil.copytree(HERE / "0.1.0/case", case, ignore=shutil.ignore_patterns("done"))
    result = json.loads(dimorph(case, "evolve", "case.toml", "--jobs", "1", "--json"))
    (case / "calls").unlink()
    for name in ("runs", "logs"):
        shutil.rmtree(case / "done" / name)
    return result


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    if (folder / "expected.json").exists():
        sys.exit(f"{folder.name} is saved already")
    expected = save_models(folder) | {"search": save_search(folder), "runs": save_runs(folder)}
    expected["kinds"] = save_kinds(folder)
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")
