"""A unit as engineers type it. Pint knows the symbols, but reads `J/kg K` as J·K/kg.

Where a text has several readings, the one that measures a familiar quantity counts. If that
leaves none or more than one, the text is refused.
"""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import islice, product
from typing import Any

Powers = tuple[tuple[str, float], ...]  # symbols and their exponents

_MAX_READINGS = 64
_MAX_SYMBOLS = 4  # in one word
_FAMILIAR = """
    m m/s m/s**2 m**3/s kg kg/s kg/m**3 kg*m/s kg*m**2 N N*s Pa Pa*s J J*s J/kg W
    W/m/K W/m**2/K J/kg/K J/mol/K K/W m**2*K/W V V/m ohm*m Wb F/m C/m**2 C/m**3 C/mol N*m**2/C**2
"""
# What may be written with no space between, as in kgm-3. There, ms is never a millisecond.
_SYMBOLS = """
    m km cm dm mm um μm nm ft in kg g mg ug μg lb lbf kgf s sec min h hr d yr K C F mol kmol mmol
    umol μmol L l mL ml N MN kN daN cN mN Pa GPa MPa kPa hPa mPa uPa μPa bar J MJ kJ mJ cal kcal Btu
    W MW kW mW A mA V kV mV S mS uS μS T Ω MΩ kΩ mΩ μΩ ohm Hz sr rad
"""
_SPELLINGS = {
    r"(?<!_)(?i:deg(?:rees?)?\.?|°)\s*(?i:c(?:elsius|entigrade)?)(?![a-z])|\boC\b": " degC",
    r"(?<!_)(?i:deg(?:rees?)?\.?|°)\s*(?i:f(?:ahrenheit)?)(?![a-z])|\boF\b": " degF",
    r"(?<!_)(?i:deg(?:rees?)?\.?|°)\s*(?i:k(?:elvin)?)(?![a-z])": " K",
    r"(?<!_)(?i:deg(?:rees?)?\.?|°)\s*R(?:ankine)?(?![a-z])|\bR\b": " degR",
    r"Δ\s*deg": "delta_deg",
    r"\bper\b": "/",
    r"\b(?:square|sq\.?) +(\w+)|(\w+) squared\b": r"\1\2^2",
    r"\b(?:cubic|cu\.?) +(\w+)|(\w+) cubed\b": r"\1\2^3",
    r"√(\w+)": r" \1^0.5",
    r"\b[NS]m(?=\^?3)": "m",  # normal and standard cubic metres
    r"^(?:wt|vol|mol|at)\.? ?%$|^% ?(?:RH|wt|vol)$": "%",
    r"^lbs?(?=/in\^?2$|[-·.* ]?(?:ft|in)$)": "lbf",
    r"^kg(?=/cm\^?2$)": "kgf",
    r"^(ft|in)[-·.* ]?lbs?$": r"\1 lbf",
    r"\b(psi|bar)[ag]\b": r"\1",
    r"\b([khKMG])p[aA]\b": r"\1Pa",
    r"K(g|J(?![-^*]))": r"k\1",
    r"Ohm": "ohm",
    r"\bgms?\b(?![-^*])": "g",
}
# Words that Pint lacks or takes for something rare, such as cfm for a centifermi.
_WORDS: dict[str, list[Powers]] = {
    "%": [(("percent", 1),)],
    "‰": [(("permille", 1),)],
    "°": [(("degree", 1),)],
    "pH": [()],
    "PS": [(("metric_horsepower", 1),)],
    "cfm": [(("ft", 3), ("min", -1))],
    "gpm": [(("gal", 1), ("min", -1))],
    "lpm": [(("L", 1), ("min", -1))],
    "mil": [(("thou", 1),)],
    "mils": [(("thou", 1),)],
    "ton": [(("tonne", 1),), (("short_ton", 1),)],
    "tons": [(("tonne", 1),), (("short_ton", 1),)],
}
_RARE = re.compile(r"\w*number_meter|terameter|(milli|kilo)(minute|hour|day|year|inch|foot)")
_DEGREES = {"C": ("degC", "coulomb"), "F": ("degF", "farad")}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<base>(?:H2O|_[^\W_]+|[^\W\d_])+ | [%‰°)] | 1(?![\d.]))
        (?: \s*(?:\^|\*\*)\s*[({]\s*(?P<bracketed>[-+]?\d+(?:[./]\d+)?)\s*[)}]
          | (?:\s*(?:\^|\*\*)\s*|\s*(?=-))?(?P<bare>[-+]?\d+(?:\.\d+)?) )?
      | (?P<sign>[(/*·.-])
    )""",
    re.VERBOSE,
)


class Ambiguous(ValueError):
    """Its arguments are the readings, each written so that it has no other."""


@cache
def registry() -> Any:
    import pint

    return pint.UnitRegistry()


def read_unit(text: str, electric: bool = False) -> Any:
    """Pint's unit. With `electric`, C and F are no temperatures. Raises ValueError."""
    text = _normalized(text)
    readings: dict[Any, Powers] = {}
    for powers in islice(_readings(text, electric), _MAX_READINGS):
        readings.setdefault(_unit(powers), powers)
    familiar = [unit for unit in readings if unit.dimensionality in _familiar()]
    if len(readings) > 1:
        if len(familiar) != 1:
            raise Ambiguous(*map(written, readings.values()))
        return familiar[0]
    ((unit, powers),) = readings.items()
    # In kgm3 or kmh, the slash may have been left out.
    if not familiar and powers[1:] and text.isalnum() and min(e for _, e in powers) > 0:
        quotient = (powers[0], *((symbol, -e) for symbol, e in powers[1:]))
        raise Ambiguous(written(quotient), written(powers))
    return unit


def _normalized(text: str) -> str:
    text = text.translate(str.maketrans("º˚−–‐⁻⋅∙•×", "°°----····"))
    text = unicodedata.normalize("NFKC", text)  # ² is 2, and ℃ is °C
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _readings(text: str, electric: bool) -> Iterator[Powers]:
    tokens, at = [], 0
    while at < len(text):
        if not (match := _TOKEN.match(text, at)):
            raise ValueError
        exponent = float(Fraction(match["bracketed"] or match["bare"] or 1))
        tokens.append((match["base"] or match["sign"], exponent))
        at = match.end()
    # All that follows a slash divides. But a program reads a/b*c otherwise, and a/b c-1 is odd.
    unclear = re.search(r"/.*(?:(?<!\*)\*(?!\*)|-\d)", text)
    for to_the_end in (True, False) if unclear else (True,):
        words = _group(iter([*tokens, ("", 1.0)]), "", to_the_end)
        choices = [_meanings(*word, text, electric) for word in words]
        yield from (sum(choice, ()) for choice in product(*choices))


def _group(
    tokens: Iterator[tuple[str, float]], end: str, to_the_end: bool
) -> list[tuple[str, float, float]]:
    """Each word up to `end`, with the exponent on its `last` symbol, and the `outer` one."""
    words: list[tuple[str, float, float]] = []
    sign, awaited = 1, True
    for token, exponent in tokens:
        if token in ("", ")"):
            if token != end or awaited:
                break
            return [(word, last, outer * exponent) for word, last, outer in words]
        if token in ("/", "*", "·", ".", "-"):
            if awaited and (words or token != "/"):
                break
            sign, awaited = -1 if token == "/" else sign, token != "."
            continue
        inner = _group(tokens, ")", to_the_end) if token == "(" else [(token, exponent, 1.0)]
        words += [(word, last, outer * sign) for word, last, outer in inner if word != "1"]
        sign, awaited = sign if to_the_end else 1, False
    raise ValueError


def _meanings(word: str, last: float, outer: float, text: str, electric: bool) -> list[Powers]:
    if word in _WORDS:
        return [tuple((symbol, e * last * outer) for symbol, e in m) for m in _WORDS[word]]
    meanings = []
    for symbols in _symbols(word, last, outer, text):
        exponents = [outer] * (len(symbols) - 1) + [last * outer]
        options = [_DEGREES[s][electric:] if s in _DEGREES else (s,) for s in symbols]
        meanings += [tuple(zip(names, exponents, strict=True)) for names in product(*options)]
    if not meanings:
        raise ValueError
    return meanings


def _symbols(word: str, last: float, outer: float, text: str) -> list[tuple[str, ...]]:
    """The ways to take a word: whole, or as symbols that were run together."""
    name, splits, divides = _name(word), _splits(word), last * outer < 0
    if word[0] == "K" and word[1:]:  # KW is a kilowatt, but KW-1 is kelvin per watt
        splits += [s for s in _splits(f"k{word[1:]}") if s[0] != "k"]
    if not name:
        plain = word[2:] and ("", _name(word.lower()), "") in _parses(word.lower())
        return splits or ([(word.lower(),)] if plain else [])
    if not splits or splits == [(word,)]:
        return [(word,)]
    if _RARE.fullmatch(name):
        return splits
    if word == "ms":
        return [("millisecond",), *splits] if last < 0 or (divides and "g" in text) else [(word,)]
    if word == "mK":
        return [("millikelvin",), *splits] if divides else [(word,)]
    if word[-1] == "s" and _name(word[:-1]) == name:  # kgs is a plural, but Pas is not
        counted = _unit(((word, 1),)).dimensionality in ({"[mass]": 1}, {"[length]": 1})
        return [(word,)] if counted and (not divides or word == "lbs") else splits
    return [(word,)]


def _splits(word: str) -> list[tuple[str, ...]]:
    """Into the fewest symbols, each of another dimension: so mins is not min·s."""
    ways: list[tuple[str, ...]] = [()]
    for _ in range(_MAX_SYMBOLS):
        ways = [(*w, s) for w in ways for s in _SYMBOLS.split() if word.startswith("".join(w) + s)]
        ways = [w for w in ways if len({_unit(((s, 1),)).dimensionality for s in w}) == len(w)]
        if whole := [w for w in ways if "".join(w) == word]:
            return whole
    return []


def _parses(word: str) -> tuple[tuple[str, str, str], ...]:
    """Pint's prefixes, units and suffixes."""
    return tuple(registry().parse_unit_name(word))


def _name(word: str) -> str:
    unparsed = word if word == "dimensionless" else ""
    return next((prefix + unit for prefix, unit, _ in _parses(word)), unparsed)


def _unit(powers: Powers) -> Any:
    return registry().parse_units("*".join(f"{symbol}**{e:.17g}" for symbol, e in powers))


@cache
def _familiar() -> list[Any]:
    return [registry().parse_units(text).dimensionality for text in _FAMILIAR.split()]


def written(powers: Powers) -> str:
    """As in "kg/(m*s**2)"."""
    above, below = list[str](), list[str]()
    for symbol, e in powers:
        if round(e, 9):
            text = symbol if round(abs(e), 9) == 1 else f"{symbol}**{abs(e):.6g}"
            (above if e > 0 else below).append(text)
    divisor = f"/({'*'.join(below)})" if below[1:] else "".join(f"/{s}" for s in below)
    return ("*".join(above) or "1") + divisor
