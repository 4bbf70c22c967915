"""Islands under a fitted link: whatever edits and tuning did, each score is that of the genes."""

import numpy as np
import pytest

from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.island import built
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import DEFAULT_OPERATORS
from dimorph.formula.tree import size, walk
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.karva import decode
from dimorph.kernels.lsq.linking import TERM_SIZE
from dimorph.kernels.symbols import CODES
from dimorph.settings import Settings
from dimorph.structure.scalar import Structure

RNG = np.random.default_rng(0)
X = RNG.uniform([0.5, 1, -2], [3, 2, 2], (300, 3))
Y = X[:, 0] * np.sin(X[:, 2]) + X[:, 1] / (X[:, 0] + 0.7) + RNG.normal(4, 0.05, 300)
WEIGHTS = RNG.uniform(0.5, 2, 300)
FERREIRA = {"mutation": 0.01, "inversion": 0.1, "ris_transposition": 0.1, "one_point": 0.3}


def started(link="sum", y=Y, operators=DEFAULT_OPERATORS, settings=None, **recipe):
    settings = Settings(links=(link,), population=96, **settings or {})
    search = Archipelago(
        Structure.of(X, y, WEIGHTS, settings=settings, operators=operators, max_size=30)
    )
    configuration = search.worker.island(search.next_job()).configuration
    configuration = configuration._replace(**{"tuning": 0.3} | recipe)
    return built(0, configuration, search.structure, search.structure.part)


def counted(gene, island):
    """Its nodes, and more for each compound."""
    extra = [island.rules["surcharges"][0, CODES[node.op]] for node in walk(gene) if node.args]
    return size(gene) + sum(extra) + max(np.count_nonzero(extra) - 1, 0)


def evolved(island, evaluations=3000):
    return island.evolved(evaluations)


def living(island):
    slots = island.population.ranking.order[: island.rules["population"][0]]
    chromosomes = island.population.chromosomes[slots]
    return chromosomes[chromosomes["error"] < np.inf]


def genes_of(chromosome, island):
    length = island.rules["length"][0]
    symbols, constants = chromosome["symbols"].tolist(), chromosome["constants"].tolist()
    return {
        gene: decode(symbols[gene * length :], constants[gene * length :])
        for gene in range(island.rules["genes"][0])
        if chromosome["active"] >> gene & 1
    }


def column(gene, inputs, product):
    if product and gene.op == "exp":
        return evaluate(gene.args[0], inputs)
    return np.log(np.abs(evaluate(gene, inputs))) if product else evaluate(gene, inputs)


@pytest.mark.parametrize("link", ["sum", "product", "inverse", "root"])
@pytest.mark.parametrize(
    "changes",
    [
        {"tuning": 0.0},
        {"rows": 203, "settings": {"sections": 3}},
        {"settings": {"genes": 2, "head": 4}},
        {"settings": FERREIRA},
    ],
    ids=["untuned", "blocks", "short", "Ferreira"],
)
def test_error_and_size_are_those_of_least_squares_on_the_active_genes(link, changes):
    island = evolved(started(link, **changes))
    sample, champions = island.batch.sample, island.population.champions
    known = champions["error"] < np.inf
    assert (champions["size"][known] == np.flatnonzero(known)).all()
    assert len(living(island)) > 20
    misses = []
    for chromosome in [*living(island), *champions[known]]:
        genes = genes_of(chromosome, island).values()
        columns = [column(g, sample.inputs, link == "product") * sample.weights[0] for g in genes]
        design = np.array([*sample.basis, *(c / np.linalg.norm(c) for c in columns)]).T
        residual = sample.target - design @ np.linalg.lstsq(design, sample.target)[0]
        if np.linalg.cond(design) < 1e4:  # else rounding decides
            misses.append(abs(chromosome["error"] / (residual @ residual) - 1))
        assert chromosome["size"] == 1 + sum(counted(gene, island) + TERM_SIZE for gene in genes)
        assert chromosome["size"] <= island.rules["max_size"][0]
        assert chromosome["error"] >= champions["error"][chromosome["size"]]
    assert len(misses) > 5
    assert np.quantile(misses, 0.9) < 1e-6  # a gene such as sin(exp(40 x)) magnifies rounding


@pytest.mark.parametrize("operators", [("+", "*"), ("/", "exp"), ("sin",), DEFAULT_OPERATORS])
@pytest.mark.parametrize("head", [1, 3, 18])
def test_edited_genes_stay_valid_and_their_hashes_tell_them_apart(operators, head):
    island, keys = started(operators=operators, settings={"head": head}), {}
    for _ in range(4):
        island = evolved(island, 300)
        for chromosome in living(island):
            symbols = chromosome["symbols"][: Settings().genes * (2 * head + 1)]
            assert (symbols.reshape(-1, 2 * head + 1)[:, head:] >= s.CONSTANT).all()
            assert 0 <= symbols.min() <= symbols.max() < s.VARIABLE + 3
            for at, gene in genes_of(chromosome, island).items():
                assert {node.op for node in walk(gene) if node.args} <= set(operators)
                assert chromosome["sizes"][at] == size(gene)
                assert keys.setdefault(gene, chromosome["keys"][at]) == chromosome["keys"][at]
    assert len(set(keys.values())) == len(keys) > 2


def test_listed_constants_are_the_only_ones():
    island = evolved(started(settings={"constants": (3.0, 7.0)}, tuning=0.0))
    genes = [gene for member in living(island) for gene in genes_of(member, island).values()]
    assert {node.value for gene in genes for node in walk(gene)} <= {0.0, 3.0, 7.0}


@pytest.mark.parametrize(
    ("link", "y"),
    [("sum", 3 * np.sin(1.737 * X[:, 0])), ("product", X[:, 1] * (X[:, 0] + 0.737) ** 1.3)],
    ids=["sum", "product"],
)
def test_tuning_finds_an_inner_constant_to_many_digits(link, y):
    errors = [
        living(evolved(started(link, y, seed=seed), 6000))["error"].min() for seed in range(5)
    ]
    assert min(errors) < 1e-14


def test_a_bounded_island_holds_no_gene_with_a_pole():
    """The target has one, so that such genes would win."""
    line = np.array([np.full(4001, 1.0), np.full(4001, 1.5), np.arange(-2000, 2001) / 1024])

    def poles(bounded):
        island = evolved(started(y=X[:, 0] / X[:, 2], bounded=bounded))
        genes = [gene for member in living(island) for gene in genes_of(member, island).values()]
        return sum(not np.isfinite(evaluate(gene, line)).all() for gene in genes)

    assert poles(True) == 0 < poles(False)


def test_an_epoch_depends_on_neither_the_cache_nor_where_it_is_cut():
    island = started()
    first = evolved(island, 1000)
    evolved(started("product"), 500)
    second = evolved(first, 1000)
    whole = evolved(island, second.age)
    assert whole.age == second.age
    for field in ("cost", "active", "symbols", "constants"):
        np.testing.assert_array_equal(living(whole)[field], living(second)[field])
