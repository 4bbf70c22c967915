"""A unit as engineers type it. Pint knows the symbols, but reads `J/kg K` as J·K/kg.

Where a text has several readings, the one that measures a familiar quantity counts. If that
leaves none or more than one, the text is refused.
"""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import islice, product, starmap
from typing import Any

Powers = tuple[tuple[str, float], ...]  # symbols and their exponents
_Word = tuple[str, float, float]  # with the exponent on its last symbol, and that on all of it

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
# Each pattern with its plain spelling. They apply in turn, from the degrees of temperature on.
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
    # In a pressure or a torque, a pound or a kilogram is a force.
    r"^lbs?(?=/in\^?2$|[-·.* ]?(?:ft|in)$)": "lbf",
    r"^kg(?=/cm\^?2$)": "kgf",
    r"^(ft|in)[-·.* ]?lbs?$": r"\1 lbf",
    r"\b(psi|bar)[ag]\b": r"\1",  # absolute or gauge
    r"\b([khKMG])p[aA]\b": r"\1Pa",
    r"K(g|J(?![-^*]))": r"k\1",
    r"Ohm": "ohm",
    r"\bgms?\b(?![-^*])": "g",
    r"\bcfm(?![a-z])": "(ft3/min)",  # which Pint takes for a centifermi
    r"\bgpm(?![a-z])": "(gal/min)",
    r"\blpm(?![a-z])": "(L/min)",
    r"\bpH(?![a-z])": "(1)",
}
# Words that Pint lacks or takes for something rare, each with what it may mean.
_WORDS = {"%": "percent", "‰": "permille", "°": "degree", "PS": "metric_horsepower"}
_WORDS |= {"mil": "thou", "mils": "thou", "ton": "tonne short_ton", "tons": "tonne short_ton"}
_WORDS |= {"C": "degC coulomb", "F": "degF farad"}
_ELECTRIC_WORDS = _WORDS | {"C": "coulomb", "F": "farad"}
# Pint's names for words that are far likelier to be symbols run together.
_RARE = re.compile(r"\w*number_meter|terameter|(milli|kilo)(minute|hour|day|year|inch|foot)")
# A token is a sign, or a base (a word, "1" or ")") with any exponent, as in m^(1/2), m^2 or m-2.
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
    """Returns Pint's registry of units, which is slow to load."""
    import pint

    return pint.UnitRegistry()


def read_unit(text: str, electric: bool) -> Any:
    """Returns Pint's unit, or raises ValueError. With `electric`, C and F are no temperatures."""
    text = _normalized(text)
    readings: dict[Any, Powers] = {}
    words = _ELECTRIC_WORDS if electric else _WORDS
    for powers in islice(_readings(text, words), _MAX_READINGS):
        for_pint = "*".join(f"{symbol}**{e:.17g}" for symbol, e in powers)
        readings.setdefault(registry().parse_units(for_pint), powers)
    dimensions = list(map(_dimension, _FAMILIAR.split()))
    familiar = [unit for unit in readings if unit.dimensionality in dimensions]
    if len(familiar) == 1:
        return familiar[0]
    if len(readings) > 1:
        raise Ambiguous(*map(written, readings.values()))
    ((unit, powers),) = readings.items()  # a ValueError, if there is none
    # In kgm3 or kmh, the slash may have been left out.
    if powers[1:] and text.isalnum() and min(e for _, e in powers) > 0:
        quotient = (powers[0], *((symbol, -e) for symbol, e in powers[1:]))
        raise Ambiguous(written(quotient), written(powers))
    return unit


def _normalized(text: str) -> str:
    """Brings the many ways to type a sign or a degree to one."""
    text = text.translate(str.maketrans("º˚−–‐⁻⋅∙•×", "°°----····"))
    text = unicodedata.normalize("NFKC", text)  # ² is 2, and ℃ is °C
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _readings(text: str, meanings: dict[str, str]) -> Iterator[Powers]:
    """Yields each way to read a text. `meanings` are those of the words that are not Pint's."""
    tokens, position = [], 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise ValueError
        exponent = float(Fraction(match["bracketed"] or match["bare"] or 1))
        tokens.append((match["base"] or match["sign"], exponent))
        position = match.end()

    def ways_to_read(word: str, last: float, outer: float) -> Iterator[Powers]:
        for symbols in [(word,)] if word in meanings else _symbols(word, last, outer, text):
            # In kgm2 the exponent is the last symbol's alone, while `outer` holds for them all.
            exponents = [outer] * (len(symbols) - 1) + [last * outer]
            for names in product(*(meanings.get(symbol, symbol).split() for symbol in symbols)):
                yield tuple(zip(names, exponents, strict=True))

    # All that follows a slash divides. But a program reads a/b*c otherwise, and a/b c-1 is odd.
    is_unclear = re.search(r"/.*(?:(?<!\*)\*(?!\*)|-\d)", text)
    for to_the_end in (True, False) if is_unclear else (True,):
        words = _group(iter([*tokens, ("", 1.0)]), "", to_the_end)  # "" marks the end
        for choice in product(*starmap(ways_to_read, words)):
            yield sum(choice, ())  # joins the words' powers


def _group(tokens: Iterator[tuple[str, float]], end: str, to_the_end: bool) -> list[_Word]:
    """Reads the words up to the token `end`. With `to_the_end`, a slash holds for all of them."""
    words: list[_Word] = []
    sign, awaits_word = 1, True  # the sign of the exponents, which is -1 after a slash
    for token, exponent in tokens:
        if token == end and not awaits_word:
            return [(word, last, outer * exponent) for word, last, outer in words]
        if token in ("", ")"):
            break
        if token in ("/", "*", "·", ".", "-"):
            if awaits_word and (words or token != "/"):  # only a slash may stand first
                break
            if token == "/":
                sign = -1
            awaits_word = token != "."  # which may end an abbreviation
        else:
            inner = _group(tokens, ")", to_the_end) if token == "(" else [(token, exponent, 1.0)]
            words += [(word, last, outer * sign) for word, last, outer in inner if word != "1"]
            awaits_word = False
            if not to_the_end:
                sign = 1
    raise ValueError


def _symbols(word: str, last: float, outer: float, text: str) -> list[tuple[str, ...]]:
    """Lists the ways to take a word: whole, or as symbols that were run together."""
    name, splits = _name(word), _splits(word)
    divides = last * outer < 0
    if word[0] == "K" and word[1:]:  # KW is a kilowatt, but KW-1 is kelvin per watt
        splits += [s for s in _splits(f"k{word[1:]}") if s[0] != "k"]
    if not name:
        lower = word.lower()  # as in Meter; but in a symbol, or with a prefix, the case matters
        # Pint parses a name as (prefix, unit, suffix). A word has three letters or more.
        is_spelled_out = word[2:] and ("", _name(lower), "") in registry().parse_unit_name(lower)
        return splits or ([(lower,)] if is_spelled_out else [])
    if splits and _RARE.fullmatch(name):
        return splits
    # In kg/ms and ms-1 it may be metres and seconds, and in W/mK metres and kelvins.
    if word == "ms":
        return [("millisecond",), *splits] if last < 0 or (divides and "g" in text) else [(word,)]
    if word == "mK" and divides:
        return [("millikelvin",), *splits]
    if splits and word[-1] == "s" and _name(word[:-1]) == name:  # kgs is a plural, but Pas is not
        # Only masses and lengths are written in the plural, and seldom as divisors.
        is_counted = _dimension(word) in ({"[mass]": 1}, {"[length]": 1})
        if not is_counted or (divides and word != "lbs"):
            return splits
    return [(word,)]


def _splits(word: str) -> list[tuple[str, ...]]:
    """Splits a word into the fewest symbols of unlike dimensions, so that mins is not min·s."""
    ways: list[tuple[str, ...]] = [()]
    for _ in range(_MAX_SYMBOLS):
        ways = [
            (*way, symbol)
            for way, symbol in product(ways, _SYMBOLS.split())
            if word.startswith("".join(way) + symbol)
            and _dimension(symbol) not in map(_dimension, way)
        ]
        if whole := [way for way in ways if "".join(way) == word]:
            return whole
    return []


def _name(word: str) -> str:
    """Returns Pint's full name for a symbol, or "" if it has none."""
    for prefix, unit, _ in registry().parse_unit_name(word):
        return prefix + unit
    return word if word == "dimensionless" else ""


@cache
def _dimension(text: str) -> Any:
    """Returns the dimension of a unit in Pint's own notation."""
    return registry().parse_units(text).dimensionality


def written(powers: Powers) -> str:
    """Prints a product of powers, as in "kg/(m*s**2)"."""
    above: list[str] = []
    below: list[str] = []
    for symbol, e in powers:
        if round(e, 9):
            text = symbol if round(abs(e), 9) == 1 else f"{symbol}**{abs(e):.6g}"
            (above if e > 0 else below).append(text)
    divisor = f"/({'*'.join(below)})" if below[1:] else "".join(f"/{s}" for s in below)
    return ("*".join(above) or "1") + divisor
