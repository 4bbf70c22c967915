"""The algorithm's own knobs, and the presets. Importing this does not import Numba."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from dimorph.errors import InputError
from dimorph.formula.operator_sets import ARITHMETIC, DEFAULT_OPERATORS
from dimorph.validation import checked, plain

DEFAULT_MAX_SIZE = 50
DEFAULT_EVALUATIONS = 3_000_000
LARGEST_SIZE = 120  # a formula this large can hold as many constants as one fit can take
_MOST_SYMBOLS = 512  # of a genome
_MOST_SECTIONS = 6  # with gender

LinkName = Literal["product", "sum", "inverse", "root", "outer"]
LINKS = get_args(LinkName)
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Settings:
    """The defaults are the default search. `docs/reference/settings.md` explains each setting."""

    population: Annotated[int, Field(ge=4, le=100_000)] = 24
    genes: Annotated[int, Field(ge=1, le=16)] = 8
    head: Annotated[int, Field(ge=1, le=64)] = 18
    constants: Annotated[tuple[float, ...], Field(max_length=16)] | None = None

    mutation: Share = 0.0
    inversion: Share = 0.0
    is_transposition: Share = 0.0
    ris_transposition: Share = 0.0
    gene_transposition: Share = 0.0
    one_point: Share = 0.0
    two_point: Share = 0.0
    gene_recombination: Share = 0.0
    edit: Share = 1.0
    graft: Share = 0.5
    gene_sharing: Share = 0.15

    mating_share: Share = 0.5
    tournament_share: Share = 0.1
    female_tournament_share: Share | None = None
    gender: Literal["sign", "random", "none"] = "sign"
    sign_threshold: Share = 0.0  # a mean error below this share of the RMS error has no sign
    sections: Annotated[int, Field(ge=1, le=16)] = 2
    separate_tournaments: bool = False
    cross_mating: bool = True
    mate_choice: Annotated[int, Field(ge=1, le=100_000)] = 1

    balance_first: bool = False
    balance_replacement: bool = False
    contest: bool = True
    flood_threshold: Share = 0.0
    flood_share: Share = 0.5

    links: tuple[LinkName, ...] = LINKS
    tuning: bool = True
    symmetries: bool = True
    proposals: bool = True
    catalogue: bool = True
    islands: Annotated[int, Field(ge=1, le=4096)] = 8
    restarts: bool = True

    def __post_init__(self) -> None:
        """Checks each setting against its annotation, and then those that limit each other."""
        for name, value in plain(vars(self)).items():
            value = tuple(value) if isinstance(value, list) else value
            # The class is frozen, so a plain assignment would be refused.
            object.__setattr__(self, name, checked(Settings, name, value))
        # A gene is a head of h symbols and a tail of h + 1.
        if self.genes * (2 * self.head + 1) > _MOST_SYMBOLS:
            raise InputError(f"settings: genes × (2 × head + 1) must be at most {_MOST_SYMBOLS}")
        if self.gender != "none" and self.sections > _MOST_SECTIONS:
            limit = f"{_MOST_SECTIONS} ({2**_MOST_SECTIONS} genders)"
            raise InputError(f"settings: with gender, sections must be at most {limit}")
        if self.children < 2:
            raise InputError("settings: mating_share × population must give at least two children")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Settings:
        """Returns the paper's "gep" or "ggep", with any changes."""
        if name not in _PRESETS:
            raise InputError(f"unknown preset {name!r}: use gep or ggep")
        return replace(_PRESETS[name], **changes)

    @property
    def children(self) -> int:
        """Counts the children of each generation, which come in pairs."""
        return 2 * int(self.mating_share * self.population / 2)

    @property
    def default_operators(self) -> tuple[str, ...]:
        """Returns the operators to search with, which are only the paper's four without links."""
        return DEFAULT_OPERATORS if self.links else ARITHMETIC

    @property
    def genders(self) -> int:
        """Counts the genders: one for each pattern of signs over the sections."""
        return 1 if self.gender == "none" else 2**self.sections


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Returns the value as an int, or refuses it if it is none within these limits."""
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")


def resolve_settings(settings: str | Settings | None) -> Settings:
    """Returns the settings that a name of a preset, or None, stands for."""
    if settings is None or isinstance(settings, Settings):
        return settings or _DEFAULT
    return Settings.preset(str(settings).lower())


_DEFAULT = Settings()
_GGEP = Settings(
    population=200,
    genes=5,
    head=5,
    constants=(-1.0, 1.0),
    mutation=2 / 55,  # two of the 5 × 11 symbols of a genome
    one_point=0.3,
    two_point=0.2,
    edit=0.0,
    gene_sharing=0.0,
    tournament_share=0.1,
    sections=1,
    separate_tournaments=True,
    balance_first=True,
    balance_replacement=True,
    contest=False,
    flood_threshold=0.1,
    links=(),
    tuning=False,
    symmetries=False,
    proposals=False,
    islands=1,
    restarts=False,
)
_PRESETS = {"ggep": _GGEP, "gep": replace(_GGEP, gender="none")}


def migrated_settings(saved: Any) -> Any:
    """Takes out the peeled link, which a model or a search of format 1 may list."""
    if not (isinstance(saved, dict) and type(saved.get("links")) is list):
        return saved
    return saved | {"links": [link for link in saved["links"] if link != "peeled"]}
