"""The constraints of a user's own table: stated, named, or recognised from its columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator

import sage_bench as sb
from sage_builtin.datasets.constraints import cicflowmeter, zeek

if TYPE_CHECKING:
    import pandas as pd

NAMES = ("auto", "zeek", "cicflowmeter", "none")


def _checked(given: object) -> object:
    """One message about what was given, in place of one for each thing that it might have been."""
    if isinstance(given, dict):
        try:
            return sb.Constraints.parse(given, "constraints")
        except sb.InputError as error:
            raise ValueError(str(error).removeprefix("constraints: ")) from None
    if isinstance(given, sb.Constraints) or given in NAMES:
        return given
    raise ValueError(f"give a table or a name. {sb.nearest_choice(str(given), NAMES)}")


Given = Annotated[str | sb.Constraints, BeforeValidator(_checked)]


def recognise(columns: Iterable[str]) -> str | None:
    """The flow meter that wrote these columns, if it has ready-made constraints."""
    names = list(columns)
    if len(sb.match_names(zeek.SIGNATURE, names)) == len(zeek.SIGNATURE):
        return "zeek"
    if {*map(cicflowmeter.words, cicflowmeter.SIGNATURE)} <= {*map(cicflowmeter.words, names)}:
        return "cicflowmeter"
    return None


def constraints_for(frame: pd.DataFrame, given: Given, notes: list[str]) -> sb.Constraints | None:
    if isinstance(given, sb.Constraints):
        sb.check_constraints(given, frame)
        return given
    meter = recognise(frame)
    if given == "none" or (given == "auto" and meter is None):
        return None
    if given not in ("auto", meter):
        needed = zeek.SIGNATURE if given == "zeek" else cicflowmeter.SIGNATURE
        raise sb.InputError(f"constraints: {given!r} needs the columns {', '.join(needed)}.")
    notes.append(f"The constraints are the ready-made ones for {meter}.")
    stated = zeek.constraints() if meter == "zeek" else cicflowmeter.constraints(frame)
    return sb.fit_constraints(stated, frame, notes)
