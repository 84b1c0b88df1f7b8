"""The settings that say how a file is laid out, and how column names are matched."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from pydantic import Field, field_validator

from sage_bench.errors import InputError, nearest_choice
from sage_bench.settings import Settings

MAX_COLUMNS = 10_000
UNNAMED = "Unnamed: "


class Layout(Settings):
    """What a file does not say about itself. Most files need none of these."""

    columns: list[str] | None = Field(default=None, min_length=1)
    """The column names of a file that has no header."""
    separator: str | None = Field(default=None, pattern=r"^[\t !#-~]$")
    """The character between cells. By default a tab, semicolon, bar or comma, whichever fits."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file's numbers do not show it."""
    encoding: str = "utf-8"
    """How the text is encoded, such as "cp1252" or "utf-16"."""
    sheet: str | None = None
    """Which sheet of a workbook, where several hold a table."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError('unknown encoding; try "utf-8", "cp1252" or "utf-16"') from None
        return encoding


@lru_cache(MAX_COLUMNS)  # every block of a file asks again
def fold(name: str) -> str:
    """A name without what people vary: letter case, spaces, underscores, dots and hyphens."""
    return re.sub(r"[\s_.\-\ufeff]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """For each wanted name that is present, its spelling there. An exact match comes first."""
    names, exact = list(wanted), dict.fromkeys(present)
    if all(name in exact for name in names):
        return {name: name for name in names}
    loose: dict[str, list[str]] = {}
    for name in exact.keys() - set(names):
        loose.setdefault(fold(name), []).append(name)
    found = {name: [name] if name in exact else loose.get(fold(name), []) for name in names}
    return {name: spellings[0] for name, spellings in found.items() if len(spellings) == 1}


def find_column(name: str, present: Iterable[str], setting: str = "") -> str:
    """The file's spelling of a column that `setting` names."""
    names = list(present)
    if found := match_names([name], names):
        return found[name]
    place = f"{setting}: " if setting else ""
    raise InputError(f"{place}there is no column {name!r}. {nearest_choice(name, names)}")


def column_names(header: list[str]) -> list[str]:
    """A header's names, trimmed. Empty and repeated ones are named as pandas names them."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"it has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header):
        name = first = cell.strip() or f"{UNNAMED}{position}"
        while name in names:
            repeats[first] += 1
            name = f"{first}.{repeats[first]}"
        names[name] = None
    return list(names)
