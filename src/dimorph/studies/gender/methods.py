"""The methods that are compared. Each is the GGEP preset with one change."""

from __future__ import annotations

from typing import Any, NamedTuple


class Method(NamedTuple):
    label: str
    changes: dict[str, Any]


MAIN = {
    "gep": Method("GEP", {"gender": "none"}),
    "ggep": Method("GGEP", {}),
    "random": Method("Random gender", {"gender": "random"}),
}
PARTS = {
    "shared-tournaments": Method("Shared tournaments", {"separate_tournaments": False}),
    "any-mate": Method("Mates of any gender", {"cross_mating": False}),
    "unbalanced-start": Method("Unbalanced start", {"balance_first": False}),
    "unbalanced-replacement": Method("Unbalanced replacement", {"balance_replacement": False}),
    "no-rounding-sign": Method("No sign from rounding", {"sign_threshold": 1e-12}),
}
OUTLOOK = {
    "mate-choice": Method("Mate choice", {"mate_choice": 100_000}),  # among all the winners
    "genders-4": Method("4 genders", {"sections": 2}),
    "genders-8": Method("8 genders", {"sections": 3}),
    "genders-16": Method("16 genders", {"sections": 4}),
    "mild-females": Method("Mild on females", {"female_tournament_share": 0.02}),
    "harsh-females": Method("Harsh on females", {"female_tournament_share": 0.5}),
}
METHODS = MAIN | PARTS | OUTLOOK
