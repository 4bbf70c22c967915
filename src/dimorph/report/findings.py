"""What is said about a fit, in the same words and figures wherever it is shown."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from dimorph.formula.text import quoted
from dimorph.model.model import Model, Score
from dimorph.model.saved import as_json
from dimorph.report import trust
from dimorph.report.constants import constants_json, on_the_constants, template_json
from dimorph.report.wording import counted, r2_text

_STOPS = {
    "exact": "the fit is exact",
    "constant": "it was clear that no input varies",
    "units": "the units left nothing to search",
    "evaluations": "the evaluations were spent",
    "time": "the time was up",
    "nearly": "it fitted all but a few rows exactly",
    "settled": "it found nothing better",
    "interrupt": "it was interrupted",
    "running": "this checkpoint was saved",
}
_LOSSES = {
    "auto": "the mean squared error",
    "mse": "the mean squared error",
    "mae": "the mean absolute error",
    "log-odds": "the mean log loss",
    "huber": "the mean Huber loss",
    "relative": "the mean squared relative error",
    "log": "the mean squared error of the logarithm",
}


class Findings(NamedTuple):
    model: Model
    notes: Sequence[str] = ()  # on what was read
    test: Sequence[Score] = ()  # of each formula of the front, on other rows
    test_rows: int = 0
    untested: int = 0  # test rows in groups that the chosen formula has no constants for
    error_bars: trust.ErrorBars | None = None
    without_outliers: Score | None = None
    origin: trust.Origin | None = None

    def equation(self, size: int | None = None) -> str:
        return f"{quoted(self.model.training.target)} = {self.model.entry(size).formula.form}"

    def figures(self, index: int) -> dict[str, str]:
        """The figures of one row of the front, under their headings."""
        entry = self.model.front[index]
        figures = {"size": str(entry.size), "loss": f"{entry.loss:.4g}"}
        if self.model.is_squared and not entry.has_square:
            figures["loss"] = f"{Decimal(entry.rms) ** 2:.4g}"
        if self.model.run.unseen_rows:
            figures["unseen loss"] = "" if entry.unseen_loss is None else f"{entry.unseen_loss:.4g}"
        figures["R²"] = r2_text(self.model.r2(entry))
        if self.error_bars:
            figures["χ²"] = f"{self.error_bars.chi2(entry):.5g}"
        if self.test:
            figures["test R²"] = r2_text(self.test[index].r2)
        return figures

    def verdict(self) -> list[str]:
        """Sentences on the chosen formula and on the search."""
        model, entry, run = self.model, self.model.entry(), self.model.run
        lines = [
            f"Size {entry.size}; R² {r2_text(model.r2(entry))} and RMS error "
            f"{entry.rms:.4g} on {counted(model.training.rows, 'row')}."
        ]
        unseen = f"on the {run.unseen_rows:,} of them that the search did not see."
        if not model.is_squared:
            line = f"The loss, {loss_in_words(model)}, is {entry.loss:.4g} on these rows"
            held_out = entry.unseen_loss is not None
            lines.append(
                f"{line}, and {entry.unseen_loss:.4g} {unseen}" if held_out else f"{line}."
            )
        elif entry.unseen_loss is not None and entry.has_square:
            lines.append(f"RMS error {math.sqrt(entry.unseen_loss):.4g} {unseen}")
        lines += trust.on_the_noise(model, self.origin, self.without_outliers)
        if self.error_bars:
            lines.append(self.error_bars.verdict(model))
        if self.test_rows:
            rms, r2 = self.test[model.chosen]
            rows = counted(self.test_rows, "test row")
            lines.append(f"R² {r2_text(r2)} and RMS error {rms:.4g} on {rows}.")
        if self.untested:
            rows = counted(self.untested, "test row")
            lines.append(f"The test leaves out {rows}, in groups that the fit did not see.")
        lines += on_the_constants(model)
        lines += trust.on_the_rivals(model)
        return [*lines, *self._on_what_was_known(), self.on_the_search()]

    def _on_what_was_known(self) -> list[str]:
        training, lines = self.model.training, []
        if template := self.model.options.get("template"):
            lines.append(f"The template is {template}.")
        if training.units:
            columns = zip((*training.variables, training.target), training.units, strict=True)
            said = (f"{name} in {unit}" if unit else f"{name} has none" for name, unit in columns)
            lines.append(f"Units: {'; '.join(said)}.")
        if constraints := self.model.options.get("constraints"):
            lines.append(f"Every formula of the front obeys: {'; '.join(constraints)}.")
        return lines

    def on_the_search(self) -> str:
        run = self.model.run
        if not self.model.was_searched:
            return f"The fit took {run.seconds:.1f} s with seed {self.model.options['seed']}."
        return (
            f"The search tried {counted(run.evaluations, 'formula')} in {run.seconds:.1f} s with "
            f"seed {self.model.options['seed']}, until {_STOPS.get(run.stop, run.stop)}."
        )

    def to_json(self) -> dict[str, Any]:
        model = self.model
        front = [self._entry_json(index) for index in range(len(model.front))]
        return {
            **front[model.chosen],
            "target": model.training.target,
            "variables": list(model.training.variables),
            **({"groups": list(model.training.groups)} if model.training.groups else {}),
            **template_json(model),
            "rows": model.training.rows,
            "unseen_rows": model.run.unseen_rows,
            **({"test_rows": self.test_rows} if self.test else {}),
            "loss_name": model.loss_name,
            **trust.trust_json(model, self.origin),
            **({"chi2_verdict": self.error_bars.verdict(model)} if self.error_bars else {}),
            **self.search_json(),
            "front": front,
        }

    def search_json(self) -> dict[str, Any]:
        run, seed = self.model.run, self.model.options["seed"]
        figures = {"evaluations": run.evaluations, "seconds": run.seconds, "stop": run.stop}
        return {"seed": seed, **figures, "notes": list(self.notes)}

    def _entry_json(self, index: int) -> dict[str, Any]:
        entry = self.model.front[index]
        figures = {"loss": entry.loss, "r2": self.model.r2(entry), "unseen_loss": entry.unseen_loss}
        figures |= {"squared_error": entry.squared_error, "rms": entry.rms}
        counts = {"size": entry.size}
        if self.error_bars:
            figures["chi2"] = self.error_bars.chi2(entry)
            counts["degrees_of_freedom"] = trust.degrees_of_freedom(self.model, entry)
        if self.test:
            rms, figures["test_r2"] = self.test[index]
            figures["test_squared_error"] = rms * rms
            if self.model.is_squared:
                figures["test_loss"] = rms * rms
        return {
            "formula": str(entry.formula),
            **({"form": str(entry.formula.form)} if self.model.training.groups else {}),
            **counts,
            **{name: as_json(value) for name, value in figures.items()},
            "constants": constants_json(entry),
        }


def loss_in_words(model: Model) -> str:
    return _LOSSES.get(model.loss_name, f"the mean of {model.loss_name.rpartition(':')[2]}")
