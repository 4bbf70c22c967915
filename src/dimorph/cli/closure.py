"""`dimorph closure`: fit a turbulence closure to frozen data, or train it in OpenFOAM."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import results_option, search_option
from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.io.grid import ReadOptions
    from dimorph.model.model import Model
    from dimorph.turbulence.flows import Flow


_IN_THE_LOOP = "With OpenFOAM in the loop"
_RUNS, _CHANNEL_WEIGHT = 200, 0.1
_LOOP_ONLY = ("runs", "guess", "preset", "folder", "channel_weight", "test_openfoam", "no_finer")
_FROZEN_ONLY = ("a_priori", "time_limit", "max_evaluations", "max_constants", "islands")


def _basis(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="LIST", help=text, rich_help_panel="The closure")


def _loop(metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=_IN_THE_LOOP)


def _flag(name: str, text: str, panel: str) -> typer.models.OptionInfo:
    return typer.Option(name, help=text, rich_help_panel=panel)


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
    features: Annotated[
        list[str] | None,
        _basis(
            "Columns to use beside the invariants. With --openfoam: some of "
            "viscous, low_re, vortex, shield, outer and limited, or none."
        ),
    ] = None,
    tensors: Annotated[
        str | None, _basis("Such as T1-T4. Default: all not redundant; T1 and T2 in the loop.")
    ] = None,
    invariants: Annotated[
        str | None, _basis("Such as I1,I2. Default: all not redundant; I1, I2 in the loop.")
    ] = None,
    a_priori: Annotated[
        bool,
        _flag(
            "--a-priori",
            "Follow b in every row alike, down to a wall. It is not for a solver.",
            "The closure",
        ),
    ] = False,
    no_production: Annotated[
        bool, _flag("--no-production", "Leave the production of k as it is.", "The closure")
    ] = False,
    mapping: common.Mapping = None,
    openfoam: Annotated[
        list[Path] | None, _loop("CASE", "A case for simpleFoam; once for each FILE, in order.")
    ] = None,
    test_openfoam: Annotated[
        list[Path] | None, _loop("CASE", "The case of each --test. It is never learnt from.")
    ] = None,
    no_finer: Annotated[
        bool, _flag("--no-finer", "Skip the check on finer meshes.", _IN_THE_LOOP)
    ] = False,
    runs: Annotated[
        int | None, _loop("N", "Solver runs, with those on disk. Default: 200.")
    ] = None,
    guess: Annotated[list[Path] | None, _loop("MODEL", "A closure to start from.")] = None,
    preset: Annotated[str | None, _loop("gep|ggep", "The gender paper's algorithms.")] = None,
    folder: Annotated[Path | None, _loop("PATH", "For the runs. Default: beside --out.")] = None,
    channel_weight: Annotated[
        float | None,
        _loop("SHARE", "Of the built-in flows that guard against harm; 0 for none. Default: 0.1."),
    ] = None,
    *,
    search: common.SearchFlags,
    max_constants: Annotated[int | None, search_option("N", "Default: 16 in all.")] = None,
    islands: common.Islands = None,
    scheduler: common.SearchScheduler = None,
    results: common.ResultFlags,
    test: Annotated[
        list[Path] | None, results_option("--test", "Score on this flow too; repeatable.", "FILE")
    ] = None,
    reading: common.ReadFlags,
) -> None:
    """Fit a Reynolds-stress closure on Pope's basis to DNS or measured data, or in OpenFOAM.

    A frozen fit has at most 80 nodes and the operators + - * / square sqrt exp log tanh. In the
    loop, the defaults are 20 nodes for each coefficient, + - * square, and up to four runs at once.
    """
    for name in _FROZEN_ONLY if openfoam else _LOOP_ONLY:
        if (given := context.params[name]) is not False and given not in (None, (), []):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} {'does not go with' if openfoam else 'needs'} --openfoam")
    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.model.result import Result
    from dimorph.report.closure_findings import closure_findings
    from dimorph.turbulence import training
    from dimorph.turbulence.choice import settled
    from dimorph.turbulence.flows import parse_mapping
    from dimorph.turbulence.tensors import INVARIANTS, PRODUCTION, SHIELD, TENSORS

    results.check(*files, *(test or ()), *(guess or ()))
    how = reading.options()
    chosen_tensors = _named(tensors, TENSORS, "--tensors")
    chosen_invariants = _named(invariants, INVARIANTS, "--invariants")
    if openfoam:
        from dimorph.cli.closure_loop import read_pairs, runs_folder, train
        from dimorph.options import Options
        from dimorph.parallel.threads import thread_count
        from dimorph.settings import whole_number
        from dimorph.turbulence.model import Closure
        from dimorph.turbulence.openfoam.loop import Plan

        listed = re.findall(r"[^,\s]+", " ".join(features or ()))
        plan = Plan(
            chosen_tensors,
            chosen_invariants,
            [name for name in listed if name != "none"] if listed else None,
            not no_production,
            [Closure.load(path) for path in guess or ()],
            Options(operators=search.operators, max_size=search.max_size, settings=preset),
            None if search.seed is None else whole_number("--seed", search.seed, 0, 2**63 - 1),
            _RUNS if runs is None else runs,
            None if search.jobs == -1 else thread_count(search.jobs),
            _CHANNEL_WEIGHT if channel_weight is None else channel_weight,
            not no_finer,
        )
        pairs = read_pairs(files, openfoam, how, mapping or ())
        held_out = read_pairs(test or (), test_openfoam or (), how, mapping or ())
        folder = runs_folder(
            folder, results.out, [*openfoam, *(test_openfoam or ())], results.force
        )
        cluster = common.cluster_for(context, scheduler)
        model, findings = train(pairs, held_out, plan, folder, cluster)
        deliver(Result.of(model), [findings], results)
        return
    if max_constants is not None and max_constants < 1:
        raise InputError(f"--max-constants must be at least 1, not {max_constants}")
    resumed = previous_model(results, "closure")
    previous = resumed.models[0] if resumed else None
    if previous and "solver" in previous.training.source:
        raise InputError(f"{results.out} was trained in OpenFOAM: repeat that command to go on")
    options = search_options(
        resumed,
        search,
        islands,
        constraints=max_constants and [f"formula constants <= {max_constants}"],
    )
    defaults = {
        name: value
        for name, value in training.DEFAULTS.items()
        if getattr(options, name) in (None, "auto")
    }
    options = replace(options, **defaults)
    mapped = parse_mapping([*(mapping or ()), *(["k_deficit=0"] if no_production else ())])
    if previous:
        saved = previous.training
        a_priori = a_priori or saved.source.get("a_priori") is not False
        chosen_tensors = chosen_tensors or [name for name in saved.basis if name in TENSORS]
        chosen_invariants = chosen_invariants or [v for v in saved.variables if v in INVARIANTS]
        features = features or [name for name in saved.variables if name not in INVARIANTS]
        if PRODUCTION in saved.basis:  # it comes with the deficit, and may be no column
            features = [name for name in features if name != SHIELD]

    flows = _read([*files, *(test or ())], how, mapped, features or [], previous)
    flows, tests = flows[: len(files)], flows[len(files) :]
    problem, on_basis = training.training_problem(
        flows, chosen_tensors, chosen_invariants, a_priori
    )
    source = {"map": mapped or (previous.training.source.get("map") if previous else {})}
    problem = replace(problem, source=source | problem.source)
    notes = [note for flow in (*flows, *tests) for note in flow.notes] + [on_basis]
    (found,) = run_search(
        [problem], options, search.jobs, scheduler, resumed, results.out, notes
    ).models
    model = settled(found, flows)
    deliver(Result.of(model), [closure_findings(model, flows, tests, notes)], results)


def _named(text: str | None, known: Collection[str], option: str) -> list[str]:
    """Takes "T1,T2,T3", "1 2 3" and "T1-T3" alike."""
    if text is None:
        return []
    names, numbers = list(known), set[int]()
    one = rf"{names[0][0]}?([1-9][0-9]?)"
    for item in re.split(r"[,\s]+", text.strip(", ")):
        ends = re.fullmatch(rf"{one}(?:-{one})?", item, re.IGNORECASE)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or span[-1] > len(names):
            raise InputError(f"{option} takes some of {names[0]} to {names[-1]}, not {item!r}")
        numbers.update(span)
    return [names[number - 1] for number in sorted(numbers)]


def _read(
    paths: list[Path],
    reading: ReadOptions,
    mapping: dict[str, str],
    features: list[str],
    previous: Model | None,
) -> list[Flow]:
    """The first file says what the features are called, and the others must agree by name."""
    from dimorph.io.selection import find_columns
    from dimorph.io.table import read_table
    from dimorph.turbulence.flows import read_flow, recalled_mapping

    flows: list[Flow] = []
    for path in paths:
        table = read_table(path, reading)
        if not flows:
            features = [column.name for column in find_columns(table, features, "--features")]
        named = recalled_mapping(previous.training, table, mapping) if previous else mapping
        flows.append(read_flow(table, named, features))
    if len({flow.name for flow in flows}) < len(flows):  # cases often differ only in their folder
        flows = [flow._replace(name=str(path)) for flow, path in zip(flows, paths, strict=True)]
    return flows
