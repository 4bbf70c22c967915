"""An island's settings as the kernels read them: one record. See `Settings` and `TUNED`."""

from dimorph.kernels.symbols import CONSTANT
from dimorph.kernels.workspace import DEFINITIONS, record_type

NO_GENDER, BY_SIGN, BY_CHANCE = range(3)
PLAIN, SUM, PRODUCT = range(3)  # genes added as they are, weighted, or raised to powers

MAX_CHOICES = 128
MAX_CONSTANTS = 16

RULES = record_type(
    # The genome.
    genes=int,
    head=int,
    length=int,
    outputs=int,  # gene j belongs to output j % outputs
    variables=int,
    operators=(int, MAX_CHOICES),  # a likelier operator is listed more often
    operator_count=int,
    allowed=int,  # a bit for each operator
    definitions=(float, DEFINITIONS),
    constants=(float, MAX_CONSTANTS),
    constant_count=int,  # or -1 for any real number
    # The rates of Ferreira's operators.
    mutation=float,
    inversion=float,
    is_transposition=float,
    ris_transposition=float,
    gene_transposition=float,
    one_point=float,
    two_point=float,
    gene_recombination=float,
    # The rates of the edits.
    edit=float,
    graft=float,
    gene_sharing=float,
    new_gene=float,
    edit_copy=float,
    new_constant=float,
    change_symbol=float,
    wrap_subtree=float,
    join_subtree=float,
    hoist_subtree=float,
    copied_subtree=float,
    # Mating.
    population=int,
    children=int,
    tournament=int,
    female_tournament=int,
    gender=int,
    sign_threshold=float,
    sections=int,
    genders=int,
    separate_tournaments=bool,
    cross_mating=bool,
    mate_choice=int,
    elite_parent=float,
    # Survival.
    balance_first=bool,
    balance_replacement=bool,
    contest=bool,
    flood_threshold=float,
    flood_share=float,
    tolerance=float,
    # Scoring.
    link=int,
    least_error=float,  # which is added to every sum of squares under a fitted link
    keeps_a_term=bool,  # the link never drops its last gene
    parsimony=float,
    surcharges=(int, CONSTANT),  # for each operator, in nodes
    max_size=int,
    tuning=float,
    near_miss=float,
    bounded=bool,
    limits_constants=bool,
    most_constants=int,
)
