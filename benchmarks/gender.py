"""The gender study's targets, each on one core.

python benchmarks/gender.py cost      the time of a generation with gender and without
python benchmarks/gender.py geppy     children a second against geppy (pip install geppy)
python benchmarks/gender.py default   the default search on the three problems, 100 seeds
python benchmarks/gender.py ferreira  Ferreira's two problems, with all of her operators
"""

from __future__ import annotations

import operator
import random
import sys
import time
from dataclasses import replace

import numpy as np
import sympy

from dimorph import SymbolicRegressor
from dimorph.kernels.gep.generation import evolve
from dimorph.kernels.workspace import workspace
from dimorph.studies.gender.cells import Cell
from dimorph.studies.gender.problems import named_problem
from dimorph.studies.gender.runs import run_cells

GENERATIONS = 300


def _timed(cell: Cell, run: int) -> tuple[float, int]:
    """The seconds and the evaluations of 300 generations, which no success cuts short."""
    rules, island = cell.rules.copy(), cell.start(0, run)
    rules["tolerance"] = -np.inf
    evolve(workspace(), island, cell.sample, rules, 1, np.zeros(0))  # the first population
    started = time.thread_time()
    spent = evolve(workspace(), island, cell.sample, rules, 2**62, np.zeros(GENERATIONS + 1))
    return time.thread_time() - started, spent


def cost() -> None:
    """Random gender does gender's bookkeeping on populations like GEP's, so it shows the price."""
    for name, population, runs in [("1", 200, 60), ("2", 800, 20), ("3", 200, 60), ("3", 800, 20)]:
        cells = [Cell(named_problem(name), m, population) for m in ("gep", "random", "ggep")]
        timings = np.array([[_timed(cell, run) for cell in cells] for run in range(runs)])
        seconds, evaluations = timings.sum(axis=0).T
        more, work = seconds / seconds[0] - 1, evaluations / evaluations[0] - 1
        print(
            f"problem {name}, population {population}: "
            f"gep {1e6 * seconds[0] / runs / GENERATIONS:.0f} µs a generation, "
            f"random {more[1]:+.1%}, ggep {more[2]:+.1%} ({work[2]:+.1%} evaluations)"
        )


def _geppy_rate(cell: Cell, generations: int) -> float:
    """Children a second, with geppy's operators in the paper's loop and no copy to spare."""
    import geppy
    from deap import tools

    problem, settings = cell.problem, cell.settings
    symbols = geppy.PrimitiveSet("main", input_names=["x", "y"])
    for function in (operator.add, operator.sub, operator.mul, operator.truediv):
        symbols.add_function(np.divide if function is operator.truediv else function, 2)
    for constant in (-1.0, 1.0):
        symbols.add_constant_terminal(constant)
    columns = np.ascontiguousarray(problem.X.T)

    def scored(chromosome: geppy.Chromosome) -> geppy.Chromosome:
        error = np.mean((problem.y - geppy.compile_(chromosome, symbols)(*columns)) ** 2)
        chromosome.cost = error if error < np.inf else np.inf
        return chromosome

    def copy(parent: geppy.Chromosome) -> geppy.Chromosome:
        genes = [geppy.Gene.from_genome(gene, settings.head) for gene in parent]
        return geppy.Chromosome.from_genes(genes, add)

    def add(*genes: np.ndarray) -> np.ndarray:
        return sum(genes)

    random.seed(0)
    population = [
        scored(geppy.Chromosome(lambda: geppy.Gene(symbols, settings.head), settings.genes, add))
        for _ in range(cell.population)
    ]
    by_cost, started = operator.attrgetter("cost"), time.thread_time()
    for _ in range(generations):
        children = [
            copy(min(tools.selRandom(population, cell.population // 10), key=by_cost))
            for _ in range(settings.children)
        ]
        for pair in zip(children[::2], children[1::2], strict=True):
            if random.random() < settings.one_point:
                geppy.crossover_one_point(*pair)
            if random.random() < settings.two_point:
                geppy.crossover_two_point(*pair)
            for child in pair:
                scored(geppy.mutate_uniform(child, symbols, settings.mutation)[0])
        population = sorted(population, key=by_cost)[: -len(children)] + children
    return generations * settings.children / (time.thread_time() - started)


def against_geppy() -> None:
    cell = Cell(named_problem("3"), "gep", 800)
    with np.errstate(all="ignore"):
        theirs = _geppy_rate(cell, 100)
    print(f"geppy: {theirs:,.0f} children a second")
    for method in ("gep", "ggep"):
        seconds = np.mean([_timed(replace(cell, method=method), run)[0] for run in range(10)])
        ours = GENERATIONS * cell.settings.children / seconds
        print(f"{method}: {ours:,.0f} children a second, {ours / theirs:.0f} times as many")


def default(seeds: range = range(100), names: str = "123") -> None:
    """A formula counts if it expands to the true polynomial, with no constant off at all."""
    truths = {
        "1": "x0**4 + x0**3 + x0**2 + x0",
        "2": "5*x0**4 + 4*x0**3 + 3*x0**2 + 2*x0 + 1",
        "3": "x0**2 + x0*x1 - 2*x1**2",
    }
    for name in names:
        problem, found, seconds = named_problem(name), 0, []
        for seed in seeds:
            started = time.process_time()
            try:
                formula = SymbolicRegressor(random_state=seed).fit(problem.X, problem.y).formula_
            except Exception as error:  # a miss, which must not hide the other seeds
                print(f"  problem {name}, seed {seed}: {error!r}", flush=True)
                continue
            seconds.append(time.process_time() - started)
            exact = sympy.nsimplify(formula.sympy(), rational=True)
            exact = exact.subs({s: sympy.Symbol(s.name) for s in exact.free_symbols})
            if sympy.cancel(sympy.expand(exact - sympy.sympify(truths[name]))) == 0:
                found += 1
            else:
                print(f"  problem {name}, seed {seed}: {formula}", flush=True)
        median = np.median(seconds)
        print(f"problem {name}: {found} of {len(seeds)}, median {median:.2f} s", flush=True)


def ferreira() -> None:
    """Her sizes and operators. Selection and fitness stay the gender paper's."""
    shared = {"head": 6, "constants": (), "is_transposition": 0.1, "ris_transposition": 0.1}
    shared |= {"gene_transposition": 0.1, "gene_recombination": 0.1, "mating_share": 1.0}
    for name, population, generations, genes, rates, hers in [
        ("1", 30, 50, 3, {"one_point": 0.2, "two_point": 0.5}, 100),
        ("2", 50, 100, 7, {"one_point": 0.7, "two_point": 0.0}, 83),
    ]:
        changes = shared | rates | {"genes": genes, "mutation": 2 / (13 * genes)}
        cell = Cell(replace(named_problem(name), changes=changes), "gep", population, generations)
        successes = run_cells([cell], 1000, n_jobs=1).groupby("run").success.last()
        print(f"problem {name}: {successes.mean():.0%}, Ferreira {hers}%")


if __name__ == "__main__":
    parts = {"cost": cost, "geppy": against_geppy, "default": default, "ferreira": ferreira}
    for part in sys.argv[1:] or parts:
        parts[part]()
