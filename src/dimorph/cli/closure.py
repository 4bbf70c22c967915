"""`dimorph closure`: fit a turbulence closure to frozen data, or train it in OpenFOAM."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli import common
from dimorph.cli.closure_flags import BasisFlags, LoopFlags, named
from dimorph.errors import InputError

_FROZEN_ONLY = ("a_priori", "time_limit", "max_evaluations", "max_constants", "islands")


def closure(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Tables with dUdx ... dWdz, uu ... ww, and epsilon or omega. With --openfoam, "
            "tables with some of x, y, z, and velocities or quantities at a wall.",
        ),
    ],
    *,
    basis: BasisFlags,
    mapping: common.Mapping = None,
    loop: LoopFlags,
    search: common.SearchFlags,
    max_constants: Annotated[int | None, common.search_option("N", "Default: 16 in all.")] = None,
    islands: common.Islands = None,
    scheduler: common.SearchScheduler = None,
    results: common.ResultFlags,
    test: Annotated[
        list[Path] | None,
        common.results_option("FILE", "Score on this flow too; repeatable."),
    ] = None,
    reading: common.ReadFlags,
) -> None:
    """Fit a Reynolds-stress closure on Pope's basis to DNS or measured data, or in OpenFOAM.

    A frozen fit has at most 80 nodes and the operators + - * / square sqrt exp log tanh. In the
    loop, the defaults are 20 nodes for each coefficient, + - *, and up to four runs at once.
    """
    # An option that belongs to the other way of training is refused, if the user typed it.
    for name in _FROZEN_ONLY if loop.openfoam else vars(loop):
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
            relation = "does not go with" if loop.openfoam else "needs"
            raise InputError(f"--{name.replace('_', '-')} {relation} --openfoam")
    from dimorph.cli import running
    from dimorph.io.selection import find_columns
    from dimorph.io.table import read_table
    from dimorph.model.result import Result
    from dimorph.report.closure_findings import closure_findings
    from dimorph.turbulence import training
    from dimorph.turbulence.choice import settled
    from dimorph.turbulence.flows import parse_mapping, read_flow, recalled_mapping
    from dimorph.turbulence.tensors import INVARIANTS, PRODUCTION, SHIELD, TENSORS

    tests, mapping = test or [], mapping or []
    read_options = reading.options()
    results.check(*files, *tests, *(loop.guess or ()))
    tensors = named(basis.tensors, TENSORS, "--tensors")
    invariants = named(basis.invariants, INVARIANTS, "--invariants")
    if loop.openfoam:
        from dimorph.cli.closure_loop import plan_of, read_pairs, train

        plan = plan_of(tensors, invariants, basis, loop, search)
        pairs = read_pairs(files, loop.openfoam, read_options, mapping)
        held_out = read_pairs(tests, loop.test_openfoam or (), read_options, mapping)
        train(pairs, held_out, plan, loop, results, common.cluster_for(context, scheduler))
        return

    if max_constants is not None and max_constants < 1:
        raise InputError(f"--max-constants must be at least 1, not {max_constants}")
    # This stays None unless --max-constants is given.
    constraints = max_constants and [f"formula constants <= {max_constants}"]
    resumed = running.previous_model(results, "closure")
    saved = resumed.models[0].training if resumed else None
    mapped = parse_mapping([*mapping, *(["k_deficit=0"] if basis.no_production else ())])
    source = {"map": mapped}
    features, a_priori = basis.features or [], basis.a_priori
    if saved:  # what is not given anew stays as it was
        if "solver" in saved.source:
            raise InputError(f"{results.out} was trained in OpenFOAM: repeat that command to go on")
        a_priori = a_priori or saved.source.get("a_priori") is not False
        source = {"map": mapped or saved.source.get("map", {})}
        tensors = tensors or [name for name in saved.basis if name in TENSORS]
        invariants = invariants or [name for name in saved.variables if name in INVARIANTS]
        features = features or [name for name in saved.variables if name not in INVARIANTS]
        if PRODUCTION in saved.basis:  # the shield comes with the deficit, and may be no column
            features = [name for name in features if name != SHIELD]
    options = running.search_options(resumed, search, islands, constraints=constraints)
    for name, default in training.DEFAULTS.items():
        if getattr(options, name) in (None, "auto"):
            options = replace(options, **{name: default})

    tables = [read_table(path, read_options) for path in [*files, *tests]]
    # The first file says what the features are called, and the others must agree by name.
    features = [column.name for column in find_columns(tables[0], features, "--features")]
    flows = [
        read_flow(table, recalled_mapping(saved, table, mapped) if saved else mapped, features)
        for table in tables
    ]
    if len({flow.name for flow in flows}) < len(flows):  # cases often differ only in their folder
        flows = [flow._replace(name=t.source) for flow, t in zip(flows, tables, strict=True)]
    fitted, tested = flows[: len(files)], flows[len(files) :]
    problem = training.training_problem(fitted, tensors, invariants, a_priori)
    problem = replace(problem, source=source | problem.source)
    notes = [note for flow in flows for note in flow.notes]
    # The columns are the variables, and then the elements of the basis.
    elements = problem.columns[len(problem.variables) :]
    notes.append(
        f"Fitting the coefficients of {', '.join(elements)} in {', '.join(problem.variables)}."
    )
    (found,) = running.run_search(
        [problem], options, search.jobs, scheduler, resumed, results.out, notes
    ).models
    model = settled(found, fitted)
    findings = closure_findings(model, fitted, tested, notes)
    running.deliver(Result.of(model), [findings], results)
