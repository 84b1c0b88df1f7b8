"""A dataset's `constraints`: a meter by its name or its columns, or constraints that are stated."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

import sage_bench as sb
from sage_builtin.meters import (
    argus,
    cicflowmeter,
    icsflow,
    joy,
    netflow,
    nfstream,
    suricata,
    tshark,
    zeek,
)

if TYPE_CHECKING:
    import pandas as pd

Variants = Callable[[list[str]], Iterable[sb.Meter]]
METERS: dict[str, Variants] = {
    "argus": lambda columns: [argus.argus(), argus.unsw_nb15(), argus.wustl_iiot()],
    "cicflowmeter": cicflowmeter.variants,
    "netflow": lambda columns: [netflow.nfdump(), netflow.nprobe()],
    "nfstream": nfstream.variants,
    "zeek": zeek.variants,
    "suricata": lambda columns: [suricata.suricata()],
    "icsflow": lambda columns: [icsflow.icsflow()],
    "joy": lambda columns: [joy.luflow()] * ("total_entropy" in columns),
    "tshark": lambda columns: [tshark.edge_iiotset()],
}
"""Each meter's tables, one for each way in which it is exported, given a file's columns."""
UNDIRECTED = ("icsflow", "joy")
"""Their rows do not tell which end is the attacker's, so by default it holds both."""
FEWEST_COLUMNS = 3
"""A file is taken for a meter's if it has this many of the columns that edits move."""


class Chosen(sb.Settings):
    """A sender, as a suite states it."""

    meter: str = "auto"
    """The flow meter. By default the dataset's own, or the one whose columns the file has."""
    columns: dict[str, str] | None = None
    """For any other export: the column of each of a few quantities, such as `sent_packets`,
    `sent_bytes`, `reply_packets`, `reply_bytes`, `seconds` (or `milliseconds`) and `protocol`."""
    ends: Literal["source", "both"] | None = None
    """Which ends of a flow the attacker holds. By default the source, or as the dataset says."""
    levels: sb.Levels | None = None
    """Named budgets, from the least, in place of headers, small, large and unlimited."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.columns is not None:
            from sage_builtin.meters.columns import check_keys

            if self.meter != "auto":
                raise ValueError("`meter` and `columns` exclude each other.")
            check_keys(self.columns)
        return self


def _checked(given: Any) -> Any:
    """One message about what was given, in place of one for each thing that it might have been."""
    if isinstance(given, dict):
        sender = given.keys() & {"meter", "columns", "ends"} or isinstance(
            given.get("levels"), dict
        )
        try:
            given = (Chosen if sender else sb.Constraints).parse(given, "constraints")
        except sb.InputError as error:
            raise ValueError(str(error).removeprefix("constraints: ")) from None
    name, names = given.meter if isinstance(given, Chosen) else given, ["auto", *METERS, "none"]
    if isinstance(given, sb.Constraints) or name in names:
        return given
    raise ValueError(f"give a table or a name. {sb.nearest_choice(str(name), names)}")


Given = Annotated[str | Chosen | sb.Constraints, BeforeValidator(_checked)]


def constraints_for(
    frame: pd.DataFrame, given: Given, notes: list[str], own: sb.Sender | None = None
) -> sb.Constraints | sb.Sender | None:
    """`own` is the sender of a published dataset. A meter that does not fit the rows is an error
    if the suite names it, and otherwise a note."""
    if isinstance(given, sb.Constraints):
        sb.check_constraints(given, frame)
        return given
    chosen = given if isinstance(given, Chosen) else Chosen(meter=given)
    if chosen.meter == "none":
        return None
    if chosen.columns:
        from sage_builtin.meters.columns import meter_of

        meter, told = meter_of(chosen.columns, frame)
        meters = [meter]
        notes += told
    elif own and chosen.meter == "auto":
        meters = [own.meter]
    else:
        meters = _candidates(frame, chosen.meter)
    stated: dict[str, Any] = {"ends": own.ends} if own else {}
    stated |= {key: value for key in ("ends", "levels") if (value := getattr(chosen, key))}
    fits, refusals = [], []
    for meter in meters:
        usual: dict[str, Any] = {"ends": "both"} if meter.name in UNDIRECTED else {}
        try:
            fits.append(sb.fit_sender(sb.Sender(meter=meter, **usual | stated), frame))
        except sb.InputError as error:
            refusals.append(str(error).replace("as columns writes them", "as `columns` says"))
    if fits:
        best = max(fits, key=lambda fit: _explained(fit.meter, frame))
        notes += (
            []
            if own or chosen.columns
            else [f"The columns are read as those of {best.meter.name}."]
        )
        return best
    if given != "auto":
        named = "a known flow meter" if chosen.meter == "auto" else chosen.meter
        raise sb.InputError(
            f"constraints: {(refusals or [f'the columns are not those of {named}.'])[0]}"
        )
    notes += [f"No flow meter is assumed, since {refusal}" for refusal in refusals[:1]]
    return None


def _candidates(frame: pd.DataFrame, name: str) -> list[sb.Meter]:
    """The tables that have most of their columns in `frame`."""
    families = METERS.values() if name == "auto" else [METERS[name]]
    meters = [meter for variants in families for meter in variants(list(frame))]
    counts = [_explained(meter, frame) for meter in meters]
    fewest = max(FEWEST_COLUMNS, max(counts, default=0) / 2)
    return [meter for meter, count in zip(meters, counts, strict=True) if count >= fewest]


def _explained(meter: sb.Meter, frame: pd.DataFrame) -> int:
    return len(sb.match_names(meter.moved, frame))
