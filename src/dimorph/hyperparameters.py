"""The search's tuned numbers. `benchmarks/tune.py` tunes them again."""

from dataclasses import dataclass

NODE_PRICE = 2.2  # nats, where size itself is what counts


@dataclass
class Hyperparameters:
    """Probabilities, odds, counts and prices."""

    # Editing a gene. The kernels read these by name.
    new_gene: float = 0.18
    edit_copy: float = 0.4  # the edit goes beside the gene, not in its place
    new_constant: float = 0.2
    change_symbol: float = 0.22
    wrap_subtree: float = 0.38
    join_subtree: float = 0.16
    hoist_subtree: float = 0.14  # the other edits replace the subtree
    copied_subtree: float = 0.55
    elite_parent: float = 0.6  # the best of some smaller size takes a parent's place
    near_miss: float = 0.1  # a child whose cost is this close to its parent's is tuned
    tuned_by_chance: float = 0.5

    # The odds of each link at a restart.
    product_link: float = 3.0
    sum_link: float = 2.0
    inverse_link: float = 0.8
    root_link: float = 0.8
    outer_link: float = 1.0

    # What else a restart draws.
    best_parent: float = 0.3  # else a smaller formula of the front
    immigrant: float = 0.45  # the island starts with the parent's genes
    immigrant_outputs: float = 0.6  # the same, where it evolves several coefficients
    over_symmetry: float = 0.5
    unweighted: float = 0.15  # the rows' weights ignore the best formula
    with_compounds: float = 0.3
    with_kinks: float = 0.2  # min, max and abs are among the genes
    with_more_kinks: float = 0.6  # the same, where the best formula has one
    with_tuning: float = 0.55
    bounded: float = 0.25  # genes with a pole are refused
    least_parsimony: float = 1.5  # the price of a node, times the rows
    parsimony_span: float = 1.3  # as a logarithm
    least_room: float = 20  # nodes
    most_room: float = 46  # until the best formula is nearly that large

    # When an island restarts, and what it gives to the archive.
    patience: float = 4500  # the fewest evaluations without a gain
    patience_share: float = 0.3  # of those that led to its last gain
    local_search_gap: float = 100  # evaluations, times the squared size

    # Islands under noise.
    follows_noise: float = 0.6  # rows are weighted by the best formula's noise
    migration_margin: float = 4.0  # nats by which an emigrant may trail the front
    local_search_margin: float = 4.0  # and the best, for a local search

    # The prior, in nats.
    prior_weight: float = 1.0  # on the grammar's costs
    node_cost: float = 0.1
    constant_cost: float = 1.0
    signal_share: float = 1.0  # of the target's variance, that a term may explain
    coincidence_cost: float = 4.0  # a constant with a unit is round
    relative_noise_cost: float = 2.0
    mixed_noise_cost: float = 4.0
    imagined_readings: float = 1.0  # half of each class, for a classifier
    classifier_discount: float = 0.45  # labels seldom follow a short law
    pole_cost: float = 0.1  # for each row
    near_pole_cost: float = 4.0  # for a pole just beyond the data

    # Law or approximation.
    evidence_temper: float = 0.4
    unmet_base: float = -8.8  # log-odds of the forms that a search did not meet
    unmet_growth: float = 0.2  # and more, the more involved the best one is
    smooth_cost: float = -1.0  # nats, for the truth being no formula
    precision_favours_law: float = 3.0  # nats, for each e-fold less noise
    ridge_optimism: float = 0.4  # nats, for each effective constant
    search_optimism: float = 0.7  # and for each node of a searched formula
    node_worth: float = 0.001  # of the noise's variance
    node_worth_few: float = 0.05  # likewise, over the count of readings
    node_worth_variance: float = 5e-5  # of the target's


TUNED = Hyperparameters()
