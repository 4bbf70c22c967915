"""The version of what is kept on disk, and the header and entries of a journal of runs."""

from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, PositiveInt

from dimorph.errors import InputError

VERSION = 1


def readable(content: Any) -> Any:
    """A later format need not fit the schema, and must not pass for damage."""
    if isinstance(content, dict) and content.get("version", 1) not in range(1, VERSION + 1):
        raise InputError("a later release of dimorph wrote it")
    return content


class Header(BaseModel):
    format: Literal["dimorph runs"] = "dimorph runs"
    version: int = VERSION
    solver: str  # the case's fingerprint
    seed: int
    batch: PositiveInt


class JournalLine(BaseModel):
    """A finished run."""

    number: PositiveInt
    formulas: dict[str, str]
    cost: FiniteFloat | None
    bias: list[FiniteFloat] | dict[str, Any] | None
    seconds: FiniteFloat
    error: str
    origin: Literal["ask", "blend"] = "ask"
