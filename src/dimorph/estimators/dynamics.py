"""Differential equations from time series, as an estimator."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dimorph.dynamics.series import Series, names_for
from dimorph.errors import InputError
from dimorph.estimators.base import FIGURES, FormulaEstimator, estimates_frame, frame
from dimorph.estimators.inputs import names_in
from dimorph.formula.formula import Formula
from dimorph.formula.times import as_numbers
from dimorph.io.files import PathLike
from dimorph.model.noise import Noise
from dimorph.model.system import Conditions, Course, Dynamics, band, check_times
from dimorph.report.findings import Findings
from dimorph.report.page import write_report
from dimorph.report.system_findings import cautions, system_findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DynamicsRegressor(FormulaEstimator):
    """Finds the differential equations that states follow over time.

    Parameters
    ----------
    time_limit : float, optional
        Seconds for the whole system. With no budget, the search ends when it finds nothing better.
    max_evaluations : int, optional
        About so many formulas are tried.
    max_size, operators, constraints : optional
        As for `SymbolicRegressor`. They bind each equation, or each unknown function of a template.
    template : str or dict, optional
        Equations with gaps, such as ``"dA/dt = -k*A; dB/dt = f(A, B); A(0) = 2; A(12) += D"``, or
        their right sides by their left ones. A state need not be measured, and one that has no
        equation is searched freely.
    loss : {"auto", "mse"}
        With "mse", all readings have one noise and no state drifts.
    units : bool or dict, optional
        Of the states, inputs and time. The equations obey them; the constants get theirs.
    warm_start, random_state, n_jobs, verbose : optional
        As for `SymbolicRegressor`.

    Attributes
    ----------
    states_ : list of str
        The measured states, and then the hidden ones. Starts and paths have this order.
    formulas_ : list of Formula
        The rate of each state, in the states and then the inputs; or a reading's formula.
    parts_ : dict
        A template's unknown functions.
    constants_ : DataFrame
        Each constant's value, standard_error, low and high (at 95%), its name or else its
        equation, and as its group the run, if it differs. NaN where the data do not determine it.
    rivals_ : DataFrame
        The formulas, size and probability of the systems that the data cannot rule out. The rest of
        the probability belongs to those that the search did not meet.
    fits_ : bool
        False if the system is only the closest that was found, with R² below 0.5.
    noise_, drift_ : list of Noise
        For each state, the scatter of its readings, and how far it strays from its equation in one
        unit of time. Outliers count the rows of all runs in turn.
    starts_ : ndarray
        The fitted first states of each run, before any dose in that row.
    conserved_ : list of str
        The sums of states that the readings and the equations keep constant.
    jumps_ : DataFrame
        The state, time, run and size of each jump that the equations leave out.
    """

    _courses: Sequence[Course] = ()

    def fit(self, t: Any, states: Any, inputs: Any = None) -> Self:
        """Searches from times (n,), states (n, d) and any known inputs (n, m), or a list of each.

        A state is NaN where it was not read. Frames give the names.
        """
        if not self.warm_start:
            self.__dict__.pop("_result", None)  # if this fit fails, no old model is left
        self._search(_series(t, states, inputs))
        for sentence in cautions(self._system):
            warnings.warn(sentence, stacklevel=2)
        return self

    def parameters(self) -> dict[str, Any]:
        """Returns the search's options, in which a list of equations is one template."""
        given = super().parameters()
        if isinstance(given["template"], list | tuple):
            given["template"] = "; ".join(map(str, given["template"])) or None
        return given

    def _assess(self, series: Series) -> None:
        self._courses = series.courses(self._system)

    def _findings(self) -> list[Findings]:
        return [system_findings(self._found, self._courses)]

    def simulate(
        self, start: Any, t: ArrayLike, inputs: Any = None, run: Any = None
    ) -> NDArray[np.float64]:
        """Returns the states at the times `t`, from `start` at the first, under these `inputs`.

        Constants that differ are those of the `run` with this label, or of the run that has this
        start in `starts_`, or else the median ones.
        """
        given = self._conditions(start, t, inputs, run)
        path = self._system.simulate(given)
        if len(lost := given.times[np.isnan(path[:, 0])]):
            warnings.warn(f"the path has no finite value from t = {lost[0]:g} on", stacklevel=2)
        return path

    def simulate_interval(
        self,
        start: Any,
        t: ArrayLike,
        inputs: Any = None,
        run: Any = None,
        level: float = 0.9,
        noise: bool = True,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns bounds on new readings along a path or, with `noise=False`, on the path itself.

        A start from `starts_` counts as fitted, and any other as exact.
        """
        low, high = band(self._system, self._conditions(start, t, inputs, run), level, noise)
        return low, high

    def _conditions(self, start: Any, t: Any, inputs: Any, run: Any) -> Conditions:
        """Checks the arguments of a simulation, and finds the run whose constants hold."""
        system = self._system
        states = system.names.states
        times = _times(t)
        # An error names the time at fault as t[3].
        check_times(times, "t[{}]".format)
        if hasattr(start, "keys") and names_in(dict(start)):
            # A reading that is a formula needs no start.
            row: Any = {states[j]: 0.0 for j in system.regimen.readings} | dict(start)
        else:
            row = np.reshape(start, (1, -1))
        (first,) = _table(row, 1, states, "start")
        known = _table(inputs, len(times), system.names.inputs, "inputs")
        if not np.isfinite(first).all() or system.regimen.lacks(known):
            raise InputError("each state needs a finite start, and each input a value")
        if run is not None:
            labels = run if isinstance(run, Mapping) else dict.fromkeys(system.run_columns, run)
            return Conditions(first, times, known, int(system.runs.codes(labels)[0]))
        # A piece is (first row, last row, run). These are the runs that have this fitted start.
        runs = {system.pieces[k][2] for k in system.pieces_from(first)}
        if len(runs) > 1 and system.differs:
            raise InputError("several runs have this start, and their constants differ: give run")
        return Conditions(first, times, known, min(runs, default=None))

    def derive(self, text: str, level: float = 0.95) -> pd.DataFrame:
        """Returns the value, standard error and interval of a formula of constants, as "b/g"."""
        return estimates_frame(self._system.derive(text, level))

    def predict(self, states: Any, inputs: Any = None) -> NDArray[np.float64]:
        """Returns the rates at these states, as (n, d). A constant that differs has its median."""
        names = self._system.names
        values = _table(states, None, names.states, "states")
        known = _table(inputs, len(values), names.inputs, "inputs")
        return self._system.rates([*values.T, *known.T]).T

    def plot(self) -> Figure:
        """Draws the simulated paths over the data, and a phase portrait."""
        from dimorph.report.drawing import overview
        from dimorph.report.system_plots import system_plots

        return overview(system_plots(self._found, self._courses))

    def report(self, path: PathLike) -> None:
        """Writes the page that `dimorph dynamics --report` writes. A loaded model has no data."""
        write_report(path, self._findings())

    @property
    def _system(self) -> Dynamics:
        assert self._found.system
        return self._found.system

    @property
    def formulas_(self) -> list[Formula]:  # type: ignore[override]
        return [model.entry().formula for model in self._models]

    @property
    def parts_(self) -> dict[str, Formula]:
        return dict(self._system.parts)

    @property
    def constants_(self) -> pd.DataFrame:
        rows = [vars(c) | c.constant._asdict() for c in self._system.constants]
        units = ["unit"] if self._result.options.get("units") else []
        return pd.DataFrame(rows, columns=[*FIGURES, *units, "name", "equation", "group"])

    @property
    def rivals_(self) -> pd.DataFrame:
        rows = []
        for rival, formulas in zip(self._system.rivals, self._system.formulas, strict=True):
            # Any formulas after the rates are those of starts and doses.
            rates = formulas[: len(self._models)]
            rows.append((rates, sum(rate.size for rate in rates), rival.probability))
        return pd.DataFrame(rows, columns=["formulas", "size", "probability"])

    @property
    def states_(self) -> list[str]:
        return [*self._system.names.states]

    @property
    def jumps_(self) -> pd.DataFrame:
        return frame(self._system.jumps, "state", "time", "run", "size")

    @property
    def conserved_(self) -> list[str]:
        return [*self._system.conserved]

    @property
    def fits_(self) -> bool:
        return self._system.fits

    @property
    def noise_(self) -> list[Noise]:  # type: ignore[override]
        return list(self._system.noise)

    @property
    def drift_(self) -> list[Noise]:
        return list(self._system.drift)

    @property
    def starts_(self) -> NDArray[np.float64]:
        return np.array(self._system.starts[: self._system.run_starts])


def _series(t: Any, states: Any, inputs: Any) -> Series:
    """Returns the arguments of `fit` as a series. Several runs may share their times or inputs."""
    lists_times = isinstance(t, list | tuple) and _has_items_of_ndim(t, 1)
    if not (lists_times or _has_items_of_ndim(states, 2)):  # a single run
        t, states, inputs = [t], [states], [inputs]
    # One column of times, whether it is flat or (n, 1), serves every run.
    if not _has_items_of_ndim(t, 1) or np.shape(t[0]) == (1,):
        t = [t] * len(states)
    if not isinstance(inputs, list | tuple):
        inputs = [inputs] * len(states)
    if not len(t) == len(inputs) == len(states):
        raise InputError("t, states and inputs must each hold the same count of runs, as a list")
    state_names = _columns(states[0], "states", "x")
    input_names = _columns(inputs[0], "inputs", "u")
    # The time has the name of its column, if that has one.
    names = names_for(state_names, input_names, *names_in(t[0])[:1])
    runs = []
    # Each run becomes its times and one array, with the states x and then the inputs u.
    for clock, x, u in zip(map(_times, t), states, inputs, strict=True):
        readings = _table(x, len(clock), names.states, "states")
        runs.append((clock, np.c_[readings, _table(u, len(clock), names.inputs, "inputs")]))
    return replace(Series.of(names, runs), named=bool(names_in(states[0])))


def _has_items_of_ndim(values: Any, dimensions: int) -> bool:
    """Returns whether this is a list or an array whose items have at least so many dimensions."""
    is_list = isinstance(values, list | tuple | np.ndarray) and np.iterable(values)
    return is_list and len(values) > 0 and np.ndim(values[0]) >= dimensions


def _columns(table: Any, what: str, stem: str) -> list[str]:
    """Returns the names of a table's columns. An array's are the stem with 0, 1 and so on."""
    if table is None:
        return []
    return names_in(table) or [
        f"{stem}{j}" for j in range(math.prod(as_numbers(table, what).shape[1:]))
    ]


def _times(t: Any) -> NDArray:
    """Returns one column of times or dates as numbers."""
    times = as_numbers(t, "t")
    if not times.size or times.shape not in ((times.size,), (times.size, 1)):
        raise InputError(f"t must be one column of times, but has shape {times.shape}")
    return times.ravel()


def _table(table: Any, rows: int | None, names: Sequence[str], what: str) -> NDArray:
    """Returns an array with these columns in order. A table that has names is matched by them."""
    if table is None:
        values = np.zeros((rows or 0, 0))
    elif names and (present := names_in(table)) and getattr(table, "ndim", 2) == 2:
        if absent := [name for name in names if name not in present]:
            raise InputError(f"{what} has no column {absent[0]!r}")
        values = np.column_stack([as_numbers(table[name], repr(name)) for name in names])
    else:
        # np.c_ makes a flat array one column.
        values = np.c_[as_numbers(table, what)]
    shape = rows or len(values), len(names)
    if values.shape != shape:
        raise InputError(f"{what} has shape {values.shape}, but needs {shape} for {names}")
    return values
