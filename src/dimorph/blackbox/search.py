"""`Search`: ask for formulas, run your solver, and tell what each one cost."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, starmap
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from dimorph.blackbox import arguments
from dimorph.blackbox.bias import Bias
from dimorph.blackbox.choice import choose
from dimorph.blackbox.definition import Definition
from dimorph.blackbox.formats import VERSION, readable
from dimorph.blackbox.history import Candidate, History, Trial
from dimorph.blackbox.proposers.allocation import Allocation
from dimorph.blackbox.proposers.blending import Blending
from dimorph.blackbox.proposers.breeding import Breeding
from dimorph.blackbox.proposers.calibration import Calibration
from dimorph.blackbox.proposers.screening import screened
from dimorph.blackbox.space import Individual
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.tree import Node
from dimorph.io.files import PathLike, read_content, write_atomically
from dimorph.settings import Settings, migrated_settings, whole_number

MAX_BYTES = 500 * 10**6

Formulas = str | Formula | Mapping[str, str | Formula]


class Restart(Allocation):
    """All that the proposers carry across a restart. Loading need not breed what came before."""

    first: NonNegativeInt  # the id of the first candidate after it
    guesses: NonNegativeInt  # still to be asked for
    rng: dict[str, Any]
    kernel_rng: list[Annotated[int, Field(ge=0, lt=2**64)]]


class SavedSearch(BaseModel):
    format: Literal["dimorph search"]
    version: int = VERSION
    arguments: dict[str, Any]
    calls: list[list[Any]]
    restart: Restart | None = None  # the last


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
        blending off. Islands, links, sections, the flood and the first balancing do not apply.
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
        self._definition = given = Definition(locals())
        self.variables, self.outputs, self.seed = given.variables, given.outputs, given.seed
        self.history = History()
        self._guesses = deque(given.guesses)
        self._breeding = Breeding(given.space, self.history, given.rng, self.seed)
        blending = Calibration if given.template else Blending
        self._blending = blending(given.space, self.history, self.seed)
        self._allocation = Allocation()
        self._may_blend = given.space.guided and given.settings.gender == "sign"
        self._pending: dict[int, Candidate] = {}
        self._front: list[Candidate] = []
        self._in_step = True  # with the calls that it recalls
        self._restart: Restart | None = None
        self.sections = self.told = self.failed = 0

    @property
    def asked(self) -> int:
        return len(self.history.trials)

    def ask(self, count: int = 1) -> list[Candidate]:
        """New candidates. There are fewer only if the arguments allow no more."""
        count = whole_number("the count of candidates", count, 0)
        return list(islice(iter(self._ask, None), count))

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
        trial, candidate = self.history.trials[id], self._pending.pop(id)
        self.history.close(trial, cost, bias.summary if bias else None)
        self.sections = bias.count if bias else self.sections
        self.told, self.failed = self.told + 1, self.failed + (cost == math.inf)
        if trial.individual:
            self._allocation.learn(trial)
            self._breeding.learn(trial)
            if not self.history.recent and self._definition.space.guided:
                self._restart = self._carried()
        total = candidate.size
        if all(cost < _cost(c) for c in self._front if c.size <= total) and cost < math.inf:
            errors = tuple(bias.errors.tolist()) if bias and bias.errors is not None else None
            told = replace(candidate, cost=cost, bias=errors)
            smaller = [c for c in self._front if c.size < total]
            self._front = [*smaller, told, *(c for c in self._front if _cost(c) < cost)]

    def add(self, formulas: Formulas, cost: float | None, bias: Any = None) -> int:
        """Reports a run that was not asked for, as from an earlier search. Returns its id."""
        trees = self._definition.parse(formulas, "formulas")
        cost, bias = self._result(cost, bias)
        id = self._open("add", trees).id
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
        whole = {c.id: np.array(c.bias) for c in self._front if c.bias}

        def call(kind: str, trial: Trial) -> list[Any]:
            if kind != "tell":
                return [kind, *trial.texts]
            cost, summary = trial.cost if trial.cost < math.inf else None, trial.bias
            bias = None if summary is None else Bias(self.sections, summary, whole.get(trial.id))
            return [kind, trial.id, cost, bias and bias.to_json()]

        calls, given = list(starmap(call, self.history.calls)), self._definition.to_json()
        saved = SavedSearch(
            format="dimorph search", arguments=given, calls=calls, restart=self._restart
        )
        write_atomically(path, json.dumps(saved.model_dump()))

    @classmethod
    def load(cls, path: PathLike) -> Search:
        """A saved search, which goes on as if it had never stopped.

        Loading repeats no run and no blend, and breeds again only since the last restart.
        Another release or processor may choose differently. It then keeps every result and
        pending candidate, and goes its own way from there.
        """
        content = read_content(path, MAX_BYTES)[:]
        try:
            saved = SavedSearch.model_validate(readable(json.loads(content)))
            saved.arguments["settings"] = Settings(**migrated_settings(saved.arguments["settings"]))
            search = cls(**saved.arguments)
            if saved.restart:
                search._skip_to(saved.restart)
            for kind, *values in saved.calls:
                if kind == "tell":
                    search.tell(values[0], values[1], Bias.from_json(values[2]))
                else:
                    search.recall(kind, dict(zip(search.outputs, values, strict=True)))
            if search.history.start > search.asked:
                raise ValueError
            return search
        except InputError as error:
            raise InputError(f"cannot load {path}: {error}") from None
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise InputError(f"cannot load {path}: it is damaged, or not a saved search") from None

    def recall(self, origin: str, texts: Mapping[str, str]) -> Candidate:
        """Opens a candidate of an earlier life again, and moves the proposers on as it did then."""
        if origin == "ask" and self._in_step and self.asked >= self.history.start:
            individual = self._breed()
            if individual and self._definition.texts(individual.outputs) == texts:
                return self._open(origin, individual.outputs, individual)
            self._in_step = False
        return self._open(origin, self._definition.parse(texts, "a call"))

    def _carried(self) -> Restart:
        return Restart(
            first=self.history.start,
            guesses=len(self._guesses),
            rng=dict(self._breeding.rng.bit_generator.state),
            kernel_rng=self._breeding.kernel_rng.tolist(),
            **dict(self._allocation),
        )

    def _skip_to(self, restart: Restart) -> None:
        """Earlier candidates are then only recorded: they move no proposer."""
        self.history.start, self._restart = restart.first, restart
        while len(self._guesses) > restart.guesses:
            self._guesses.popleft()
        self._breeding.rng.bit_generator.state = restart.rng
        self._breeding.kernel_rng[:] = restart.kernel_rng
        self._allocation = Allocation(**dict(restart))

    def _ask(self) -> Candidate | None:
        blends = (
            self._may_blend and not self._guesses and self._allocation.blends(self.seed, self.asked)
        )
        if blends and (
            blend := self._screened(self._blending.propose)
        ):  # by its text, as on loading
            return self.recall("blend", self._definition.texts(blend.outputs))
        individual = self._breed()
        return self._open("ask", individual.outputs, individual) if individual else None

    def _breed(self) -> Individual | None:
        while self._guesses:
            if self.history.is_new(guess := self._guesses.popleft()):
                return guess
        return self._screened(lambda _: self._breeding.propose())

    def _screened(self, propose: Callable[[int], Individual | None]) -> Individual | None:
        space = self._definition.space
        if not space.guided:  # the papers' algorithms learn nothing from a failure
            return propose(0)
        return screened(propose, self.history, len(space.parts.scopes))

    def _open(
        self, origin: str, trees: Sequence[Node], bred: Individual | None = None
    ) -> Candidate:
        given = self._definition
        candidate = self._pending[self.asked] = Candidate(self.asked, given.formulas(trees))
        texts = tuple(given.texts(trees).values())
        self.history.open(origin, texts, bred or given.space.recognize(trees))
        return candidate

    def _result(self, cost: Any, bias: Any) -> tuple[float, Bias | None]:
        cost = arguments.cost(cost)
        bias = arguments.bias(bias) if cost < math.inf else None
        if bias and self.sections not in (0, bias.count):
            raise InputError(f"bias has {bias.count} sections, but had {self.sections} before")
        return cost, bias


def _cost(candidate: Candidate) -> float:
    return math.inf if candidate.cost is None else candidate.cost
