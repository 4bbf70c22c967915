"""`Search`: ask for formulas, run your solver, and tell what each one cost."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from dimorph.blackbox.bias import Bias
from dimorph.blackbox.choice import choose
from dimorph.blackbox.definition import Definition, numbers
from dimorph.blackbox.history import Candidate, History, pareto_front
from dimorph.blackbox.proposers.blending import Blending
from dimorph.blackbox.proposers.breeding import Breeding
from dimorph.blackbox.proposers.calibration import Calibration
from dimorph.blackbox.proposers.population import GeneticAlgorithm
from dimorph.blackbox.space import SearchSpace, TemplateSpace
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.files import PathLike, about, if_damaged, read_content, write_atomically
from dimorph.settings import Settings, migrated_settings, whole_number

VERSION = 1  # of a saved search, and of a journal of runs
MAX_BYTES = 500 * 10**6

Formulas = str | Formula | Mapping[str, str | Formula]


def readable(content: Any) -> Any:
    """Returns the content, unless it is of a later format, which must not pass for damage."""
    if isinstance(content, dict) and content.get("version", 1) not in range(1, VERSION + 1):
        raise InputError("a later release of dimorph wrote it")
    return content


class SavedSearch(BaseModel):
    format: Literal["dimorph search"]
    version: int = VERSION
    arguments: dict[str, Any]
    calls: list[list[Any]]


class Search:
    """Evolves formulas that only a solver can judge: ask for some, run them, and tell their costs.

    Parameters
    ----------
    variables, outputs : list of str
        Names. A candidate has a `Formula` in the variables for each of up to 16 outputs.
    ranges : dict, optional
        Each variable's least and greatest value. No candidate has a pole or an undefined value
        there. State them, since a variable without one is screened from 0.01 to 10 only.
    points : DataFrame, dict or array, optional
        Inputs that the solver really meets, such as those of a baseline run. Formulas are then
        compared there, and not all over the ranges, which widen to take the points in.
    guesses : list, optional
        Formulas to run first and to breed from. With several outputs, each guess is a dict.
    constraints : list of str, optional
        Limits as for a table, which hold on the ranges. One that names an output holds for it
        alone, and the others hold for each.
    template : str or dict, optional
        A formula with up to 16 unknown functions and named constants, such as ``"x*f(y) + c"``.
        With several outputs it is a dict, in which one name is one unknown. A guess must be the
        template as written, filled in.
    operators : list of str, optional
        The operators to search with.
    max_size : int, optional
        The most nodes in each output's formula: 30, or more if a guess or the template needs it.
    max_total_size : int, optional
        The most nodes in all outputs together.
    irreducible : float
        The share of the best cost that no formula is expected to remove, from 0 to below 1.
        Blending takes finer steps where the solver's own error dominates.
    settings : "gep", "ggep" or Settings, optional
        The presets neither blend nor use a surrogate, and a `gender` other than "sign" turns
        blending off. Islands, links, sections, the flood and the first balancing do not apply, and
        the settings of selection apply only without `tuning`.
    random_state : int, optional
        The same seed and calls give the same candidates, on one release and type of processor.
    """

    def __init__(
        self,
        variables: Sequence[str],
        outputs: Sequence[str] = ("formula",),
        *,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        points: Any = None,
        guesses: Sequence[Formulas] | None = None,
        constraints: Sequence[str] | None = None,
        template: str | Mapping[str, str] | None = None,
        operators: Sequence[str] | None = None,
        max_size: int | None = None,
        max_total_size: int | None = None,
        irreducible: float = 0.0,
        settings: str | Settings | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        self._given = given = Definition(locals())
        space = TemplateSpace(given, given.system) if given.system else SearchSpace(given)
        self._space = space
        self.variables, self.outputs = given.variables, given.outputs
        self.seed = given.random_state
        self.history = History(given.settings.restarts and space.guided)
        self._breeding = (Breeding if space.guided else GeneticAlgorithm)(space, self.history)
        self._blending = (Calibration if given.system else Blending)(space, self.history)
        self._pending: dict[int, Candidate] = {}
        self._front: list[Candidate] = []
        self.told = self.failed = 0

    @property
    def asked(self) -> int:
        """The count of candidates so far."""
        return len(self.history.trials)

    def ask(self, count: int = 1) -> list[Candidate]:
        """Returns new candidates. There are fewer only if the arguments allow no more."""
        count = whole_number("the count of candidates", count, 0)
        return list(islice(iter(self._ask, None), count))  # calls `_ask` until it gives None

    def tell(self, id: int, cost: float | None, bias: Any = None) -> None:
        """Reports a run, in any order. A lower cost is better; None, NaN or infinity is a failure.

        `bias` is the signed error: a number or, far better, one for each point of comparison.
        Beyond 256 errors, the search keeps a summary of each run's, and all only for the front.
        """
        id = whole_number("a candidate's id", id, 0)
        if id not in self._pending:
            cause = "was told before" if id < self.asked else "was never asked for"
            raise InputError(f"candidate {id} {cause}")
        cost, bias = self._result(cost, bias)
        trial = self.history.trials[id]
        candidate = replace(self._pending.pop(id), cost=cost)
        individual = self.history.close(trial, cost, bias)
        if individual and isinstance(self._breeding, GeneticAlgorithm):
            self._breeding.learn(trial, individual)
        self.told += 1
        if cost == math.inf:
            self.failed += 1
            return
        self._front = pareto_front([*self._front, candidate])
        # Only a candidate on the front keeps all its errors.
        if bias and bias.errors is not None and candidate in self._front:
            whole = replace(candidate, bias=tuple(bias.errors.tolist()))
            self._front[self._front.index(candidate)] = whole

    def add(self, formulas: Formulas, cost: float | None, bias: Any = None) -> int:
        """Reports a run that was not asked for, as from an earlier search. Returns its id."""
        cost, bias = self._result(cost, bias)
        id = self.recall("add", formulas).id
        self.tell(id, cost, bias)
        return id

    @property
    def best(self) -> Candidate | None:
        """The candidate of the least cost, or None until a run has succeeded."""
        return self._front[-1] if self._front else None

    @property
    def chosen(self) -> Candidate | None:
        """The shortest candidate that is as good as `best`, within the noise."""
        return choose(self._front, self.history.trials) if self._front else None

    @property
    def front(self) -> list[Candidate]:
        """The candidates that cost less than every smaller one, smallest first."""
        return list(self._front)

    @property
    def pending(self) -> list[Candidate]:
        """The candidates that were asked for and not yet told."""
        return list(self._pending.values())

    def save(self, path: PathLike) -> None:
        """Writes the search as JSON (format 1): its arguments, and every call in order."""
        whole = {c.id: np.array(c.bias) for c in self._front if c.bias}  # all the front's errors
        # A call is ["tell", id, cost, bias], or else its origin followed by each output's text.
        calls: list[list] = []
        for kind, trial in self.history.calls:
            if kind == "tell":
                cost = trial.cost if trial.cost < math.inf else None
                bias = trial.bias and trial.bias._replace(errors=whole.get(trial.id)).to_json()
                calls.append([kind, trial.id, cost, bias])
            else:
                calls.append([kind, *trial.texts.values()])
        saved = SavedSearch(format="dimorph search", arguments=self._given.to_json(), calls=calls)
        write_atomically(path, json.dumps(saved.model_dump()))

    @classmethod
    def load(cls, path: PathLike) -> Search:
        """Returns a saved search, which goes on as if it had never stopped.

        Loading repeats no run. Another release or processor may choose differently from there on,
        but keeps every result and pending candidate.
        """
        content = read_content(path, MAX_BYTES)[:]  # the slice copies a mapped file to bytes
        with about(f"cannot load {path}"), if_damaged("it is damaged, or not a saved search"):
            saved = SavedSearch.model_validate(readable(json.loads(content)))
            saved.arguments["settings"] = Settings(**migrated_settings(saved.arguments["settings"]))
            search = cls(**saved.arguments)
            for kind, *values in saved.calls:
                if kind == "tell":
                    search.tell(values[0], values[1], Bias.from_json(values[2]))
                else:
                    search.recall(kind, dict(zip(search.outputs, values, strict=True)))
            return search

    def recall(self, origin: str, formulas: Formulas) -> Candidate:
        """Returns a new pending candidate with these formulas."""
        given, space = self._given, self._space
        # A proposal passes through its text here, as a loaded one does, so loading changes nothing.
        outputs = given.parse(formulas, "formulas")
        candidate = Candidate(self.asked, given.formulas(outputs))
        texts = candidate.texts
        individual = space.examine(space.split(outputs))
        bred = None if space.guided else self._breeding.propose()
        if bred and given.texts(bred.outputs) == texts:
            individual = bred  # the papers' genes have silent symbols, which no text shows
        self._pending[candidate.id] = candidate
        self.history.add(origin, texts, space.values(outputs), individual)
        return candidate

    def _ask(self) -> Candidate | None:
        """Returns the next guess, or else a blend or a bred candidate, if a new one is left."""
        guess = next(filter(self.history.is_new, self._space.guesses), None)
        may_blend = self._space.guided and self._given.settings.gender == "sign" and not guess
        blend = self._blending.propose() if may_blend else None
        if individual := guess or blend or self._breeding.propose():
            return self.recall("blend" if blend else "ask", self._given.texts(individual.outputs))
        return None

    def _result(self, cost: Any, bias: Any) -> tuple[float, Bias | None]:
        """Returns a run's cost and bias, checked. A failure costs infinity."""
        if (costs := numbers("cost", cost)).size != 1:
            raise InputError(f"cost must be one number, not {costs.size}")
        if not math.isfinite(costs.item()):
            return math.inf, None
        if not isinstance(bias, Bias | None):
            bias = Bias.of(numbers("bias", bias).ravel())
        if bias and (before := self.history.bias_length) not in (0, bias.length):
            raise InputError(f"bias has {bias.length} sections, but had {before} before")
        return costs.item(), bias
