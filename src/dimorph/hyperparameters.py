"""The search's tuned numbers. `benchmarks/tune.py` tunes them again, within each one's range."""

from dataclasses import dataclass, field

NODE_PRICE = 2.2  # nats, where size itself is what counts


def _tuned(value: float, low: float = 0.0, high: float = 1.0) -> float:
    return field(default=value, metadata={"range": (low, high)})


@dataclass
class Hyperparameters:
    """One with no range given is a probability."""

    # Editing a gene. The kernels read these by name.
    new_gene: float = _tuned(0.18)
    edit_copy: float = _tuned(0.4)  # the edit goes beside the gene, not in its place
    edit_again: float = _tuned(0.35, 0, 0.7)
    new_constant: float = _tuned(0.2)
    change_symbol: float = _tuned(0.22, 0, 0.3)
    wrap_subtree: float = _tuned(0.38, 0, 0.4)
    join_subtree: float = _tuned(0.16, 0, 0.2)
    hoist_subtree: float = _tuned(0.14, 0, 0.2)  # the other edits replace the subtree
    copied_subtree: float = _tuned(0.55)
    elite_parent: float = _tuned(0.6)  # the best of some smaller size takes a parent's place
    near_miss: float = _tuned(0.1)  # a child whose cost is this close to its parent's is tuned
    tuned_by_chance: float = _tuned(0.5)

    # The odds of each link at a restart.
    product_link: float = _tuned(3.0, 0.1, 6)
    sum_link: float = _tuned(2.0, 0.1, 6)
    inverse_link: float = _tuned(0.8, 0.1, 6)
    root_link: float = _tuned(0.8, 0.1, 6)
    outer_link: float = _tuned(1.0, 0.1, 6)

    # What else a restart draws.
    best_parent: float = _tuned(0.3)  # else a smaller formula of the front
    immigrant: float = _tuned(0.45)  # the island starts with the parent's genes
    immigrant_outputs: float = _tuned(0.6)  # the same, where it evolves several coefficients
    over_symmetry: float = _tuned(0.5)
    unweighted: float = _tuned(0.15)  # the rows' weights ignore the best formula
    with_compounds: float = _tuned(0.3)
    with_kinks: float = _tuned(0.2)  # min, max and abs are among the genes
    with_more_kinks: float = _tuned(0.6)  # the same, where the best formula has one
    with_tuning: float = _tuned(0.55)
    bounded: float = _tuned(0.25)  # genes with a pole are refused
    least_parsimony: float = _tuned(1.5, 0.5, 4)  # the price of a node, times the rows
    parsimony_span: float = _tuned(1.3, 0, 2)  # as a logarithm
    least_room: float = _tuned(20, 10, 40)  # nodes
    most_room: float = _tuned(46, 30, 60)  # until the best formula is nearly that large

    # When an island restarts, and what it gives to the archive.
    patience: float = _tuned(4500, 500, 20_000)  # the fewest evaluations without a gain
    patience_share: float = _tuned(0.3)  # of those that led to its last gain
    local_search_gap: float = _tuned(100, 20, 500)  # evaluations, times the squared size

    # Islands under noise.
    follows_noise: float = _tuned(0.6)  # rows are weighted by the best formula's noise
    function_price: float = _tuned(1.0, 0, 2)  # nodes, for each nat that the prior asks
    migration_margin: float = _tuned(4.0, 0, 12)  # nats by which an emigrant may trail the front
    local_search_margin: float = _tuned(4.0, -1, 12)  # and the best, for a local search

    # The prior, in nats.
    prior_weight: float = _tuned(1.0, 0.5, 2)  # on the grammar's costs
    node_cost: float = _tuned(0.1, 0.01, 1)
    constant_cost: float = _tuned(1.0, 0, 3)
    signal_share: float = _tuned(1.0, 0.01, 4)  # of the target's variance, that a term may explain
    coincidence_cost: float = _tuned(4.0, 2, 7)  # a constant with a unit is round
    relative_noise_cost: float = _tuned(2.0, 0, 4)
    mixed_noise_cost: float = _tuned(4.0, 1, 6)
    imagined_readings: float = _tuned(1.0, 0.2, 8)  # half of each class, for a classifier
    classifier_discount: float = _tuned(0.45, 0, 0.6)  # labels seldom follow a short law
    pole_cost: float = _tuned(0.1, 0, 0.3)  # for each row
    near_pole_cost: float = _tuned(4.0, 0, 10)  # for a pole just beyond the data

    # Law or approximation.
    evidence_temper: float = _tuned(0.4, 0.2, 1)
    unmet_base: float = _tuned(-8.8, -12, 0)  # log-odds of the forms that a search did not meet
    unmet_growth: float = _tuned(0.2, 0, 0.4)  # and more, the more involved the best one is
    smooth_cost: float = _tuned(-1.0, -5, 10)  # nats, for the truth being no formula
    precision_favours_law: float = _tuned(3.0, 0, 6)  # nats, for each e-fold less noise
    ridge_optimism: float = _tuned(0.4, 0, 1)  # nats, for each effective constant
    search_optimism: float = _tuned(0.7, 0, 2)  # and for each node of a searched formula
    node_worth: float = _tuned(0.001, 0, 0.005)  # of the noise's variance
    node_worth_few: float = _tuned(0.05, 0, 0.3)  # likewise, over the count of readings
    node_worth_variance: float = _tuned(5e-5, 0, 5e-4)  # of the target's


TUNED = Hyperparameters()
