"""From arrays to a model: the one way in which the estimators and the commands call the search."""

import time
from collections.abc import Callable, Collection, Sequence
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
from dimorph.structure.guesses import read_guesses, read_template
from dimorph.structure.outputs import compared, search_each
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
    target. `where` holds the `jobs` and the `scheduler` for `fit_target`.
    """
    if isinstance(problems, Series):
        from dimorph.dynamics.engine import find_system  # this imports Numba

        return find_system(problems, options, partial(fit_target, **where), previous, on_progress)
    from dimorph.structure.joint import JointFit, shared_system  # this too

    names = formula_names(classes) if classes else tuple(problem.target for problem in problems)
    # A lone target may resume a lone model of another name.
    if previous and previous.names != names and (names[1:] or not previous.is_single):
        raise InputError(
            f"cannot resume: the model explains {', '.join(map(repr, previous.names))}"
        )
    models = list(previous.models) if previous else []
    system = None if classes else shared_system(problems, options)
    joint = system and JointFit(system, problems, options)  # None unless they share a template

    def result(k: int, model: Model) -> Result:
        """Returns all that is known, with this as the kth model or as that of all outputs."""
        each = joint.models(model) if joint else (*models[:k], model, *models[k + 1 :])
        return Result(names, each, options.to_json(), tuple(classes))

    def search(k: int, problem: Problem, share: Options, start: Model | None) -> Model:
        """Searches for the kth target, and notes its model."""

        def report(progress: Progress) -> None:
            """Passes progress on, with a checkpoint that holds every target."""
            assert on_progress
            on_progress(progress._replace(checkpoint=lambda: result(k, progress.checkpoint())))

        try:
            watcher = report if on_progress else None
            model = fit_target(problem, share, previous=start, on_progress=watcher, **where)
        except ClusterError as error:
            error.model = error.model and result(k, error.model)
            raise
        models[k : k + 1] = [model]  # this replaces the kth model, or appends it
        return model

    first = models[0] if models else None
    if joint:
        return result(0, joint.run(partial(search, 0), first))
    if not (classes or names[1:]):  # a single target
        return result(0, search(0, problems[0], options, first))
    each = options.for_classes() if classes else options
    return result(0, search_each(each, problems, [*models], search)[0])


@np.errstate(all="ignore")  # a search meets overflow and NaN everywhere, and ranks them last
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
    """Searches for one formula. Constraints may also name the `constants` of other templates."""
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
        # Another process builds the structure anew, with one thread.
        return engine.run(threads, on_progress, partial(build, constraints, 1))
