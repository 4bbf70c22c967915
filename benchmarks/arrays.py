"""A search on bare arrays that returns the model itself, for the benchmarks and the tests."""

from dataclasses import replace

from dimorph.api import fit_target
from dimorph.options import Options
from dimorph.structure.problem import Problem


def find_formulas(
    X,
    y,
    weights=None,
    *,
    labels=None,
    n_jobs=None,
    scheduler=None,
    previous=None,
    on_progress=None,
    **options,
):
    """Calls `fit_target` on finite float64 arrays, whose columns are x0, x1 and so on."""
    how = {"scheduler": scheduler, "previous": previous, "on_progress": on_progress}
    problem = replace(Problem.of(X, y, weights), labels=labels or {})
    return fit_target(problem, Options(**options), jobs=n_jobs, **how)
