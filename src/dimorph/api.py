"""From arrays to a model: the one way in which the estimators and the commands call the search."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dimorph.constraints.parse import read_constraints
from dimorph.dynamics.series import Series
from dimorph.errors import ClusterError, InputError
from dimorph.evolution.progress import Progress
from dimorph.model.classes import formula_names
from dimorph.model.model import Model
from dimorph.model.result import Result
from dimorph.options import FUNCTION, Options
from dimorph.parallel.cluster_access import connected
from dimorph.parallel.threads import thread_count
from dimorph.settings import DEFAULT_MAX_SIZE
from dimorph.structure.comparison import compared
from dimorph.structure.guesses import read_guesses, read_template
from dimorph.structure.outputs import search_each
from dimorph.structure.problem import Problem


def fit(
    problems: Sequence[Problem] | Series,
    options: Options,
    *,
    classes: Sequence[Any] = (),
    previous: Result | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **where: Any,
) -> Result:
    """Searches for each problem's formula or a series' equations, anew or on from `previous`.

    With `classes`, the problems are their log-odds. A checkpoint holds all that is known of every
    target. `where` are the jobs and the scheduler.
    """
    if isinstance(problems, Series):
        from dimorph.dynamics.engine import find_system  # this imports Numba

        return find_system(problems, options, partial(fit_target, **where), previous, on_progress)
    from dimorph.structure.joint import JointFit, shared_system  # this too

    names = formula_names(classes) if classes else tuple(problem.target for problem in problems)
    if previous and previous.names != names and (names[1:] or not previous.is_single):
        raise InputError(
            f"cannot resume: the model explains {', '.join(map(repr, previous.names))}"
        )
    before = previous.models if previous else ()
    if not classes and (system := shared_system(problems, options)):
        joint = JointFit(system, problems, options)

        def whole(model: Model) -> Result:
            return Result(names, joint.models(model), options.to_json())

        search_all = partial(_searched, whole, on_progress, where)
        return whole(joint.run(search_all, before[0] if before else None))
    models = list(before)

    def with_model(k: int, model: Model) -> Result:
        return Result(
            names, (*models[:k], model, *models[k + 1 :]), options.to_json(), tuple(classes)
        )

    def search(k: int, share: Options) -> Model:
        start = before[k] if k < len(before) else None
        model = _searched(partial(with_model, k), on_progress, where, problems[k], share, start)
        models[k : k + 1] = [model]
        return model

    if classes or names[1:]:
        targets = [problem.target for problem in problems]
        each = options.for_classes() if classes else options
        search_each(each, problems[0].variables, targets, before, search)
    else:
        search(0, options)
    return with_model(0, models[0])


def _searched(
    whole: Callable[[Model], Result],
    on_progress: Callable[[Progress], None] | None,
    where: dict[str, Any],
    problem: Problem,
    options: Options,
    previous: Model | None,
) -> Model:
    """`fit_target`, with each checkpoint made a `whole` result."""

    def report(progress: Progress) -> None:
        assert on_progress
        on_progress(progress._replace(checkpoint=lambda: whole(progress.checkpoint())))

    watcher = report if on_progress else None
    try:
        return fit_target(problem, options, previous=previous, on_progress=watcher, **where)
    except ClusterError as error:
        error.model = error.model and whole(error.model)
        raise


def fit_target(
    problem: Problem,
    options: Options,
    *,
    jobs: int | None = None,
    scheduler: Any = None,
    previous: Model | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    constants: Collection[str] = (),
) -> Model:
    """The search for one formula. Constraints may also name the `constants` of other templates."""
    if isinstance(options.loss, str) and options.loss.startswith(FUNCTION):
        raise InputError(
            f"the model's loss is the Python function {options.loss.removeprefix(FUNCTION)}, of "
            "which only the name is saved: pass it as loss again"
        )
    if previous is not None and previous.state is None:
        raise InputError("the model holds no state of a search, so it cannot be resumed")
    threads = thread_count(jobs)
    guesses, operators = read_guesses(problem, options)
    texts = [options.template] if isinstance(options.template, str) else options.template or []
    templates = [read_template(problem, text, operators) for text in texts]
    constants = {*constants, *(name for template in templates for name in template.constants)}
    if len(templates) > 1:
        where = {"jobs": jobs, "scheduler": scheduler, "on_progress": on_progress}
        return compared(texts, options, partial(fit_target, problem, constants=constants, **where))
    constraints = read_constraints(
        options.constraints or (),
        problem.variables,
        problem.target,
        np.array(problem.summary.ranges),
        operators,
        options.max_size or DEFAULT_MAX_SIZE,
        constants,
        tuple(problem.labels),
    )
    from dimorph.evolution.engine import Engine  # these import Numba
    from dimorph.structure.choice import structure_for

    build, started = structure_for(problem, options, operators), time.perf_counter()
    structure = build(constraints, threads)
    spent = time.perf_counter() - started
    with connected(scheduler) as cluster:
        engine = Engine(structure, options, guesses, previous, spent, cluster)
        return engine.run(threads, on_progress, partial(build, constraints, 1))


def find_formulas(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    labels: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    scheduler: Any = None,
    previous: Model | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Model:
    """`fit_target` for finite float64 arrays, whose columns are x0, x1, ..."""
    how = {"scheduler": scheduler, "previous": previous, "on_progress": on_progress}
    problem = replace(Problem.of(X, y, weights), labels=labels or {})
    return fit_target(problem, Options(**options), jobs=n_jobs, **how)
