"""A dataset as its plugin hands it over, and the same rows checked and labelled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sage_bench.data.layout import MAX_COLUMNS, Layout
from sage_bench.data.repairs import Repair
from sage_bench.data.space import HUGE, floats
from sage_bench.errors import InputError, nearest_choice

if TYPE_CHECKING:
    from sage_bench.threats.constraints.compiled import CompiledConstraints
    from sage_bench.threats.constraints.declaration import Constraints
    from sage_bench.threats.sender.compiled import CompiledSender
    from sage_bench.threats.sender.declaration import Sender

MAX_CLASSES = 1_000
WILD = 1000
"""A cell this many times further from its column's middle than nearly all others dwarfs them."""


@dataclass
class Table:
    """Raw rows. Columns of a numeric dtype are numbers, NaN where missing; others, categories."""

    frame: pd.DataFrame
    label: str
    """The column that holds each row's class."""
    benign: str | None = None
    """The class of harmless traffic."""
    drop: Mapping[str, str] = field(default_factory=dict)
    """Columns that are not features, each with the reason. `frame` need not hold them."""
    attack_type: str | None = None
    """A column with a finer label than `label`, to break scores down by. Never a feature."""
    test: np.ndarray | None = None
    """Which rows are the user's own test rows. Without it, the harness splits."""
    group: np.ndarray | None = None
    """Rows with the same value here stay on one side of every split."""
    files: Sequence[str] = ()
    official_rows: int | None = None
    """How many rows the whole dataset has, as its authors publish it."""
    partition: str | None = None
    """The name of the complete official files that were read; None for a sample."""
    sample: bool = False
    """The rows are a part of a dataset whose size is not known."""
    synthetic: bool = False
    notes: Sequence[str] = ()
    """What the reader of a report should know, such as cells that were read as missing."""
    constraints: Constraints | Sender | None = None
    """A sender and its meter, or stated constraints. The `evasion` track needs one of them."""
    packets: pd.DataFrame | None = None
    """The packets that the rows measure, so that a sender can edit them anywhere: for each, its
    `flow` as a row's position, its `time` in seconds, and whether it is a `reply`."""
    repairs: Mapping[str, Repair] = field(default_factory=dict)
    """What `sb.repair` did to the columns of `frame`, so that a guard does it to raw rows too."""
    layouts: Sequence[Layout] = ()
    """How its files are read. A guard tries these on a file that cannot be read without."""
    unfold: Sequence[str] = ()
    """Categories whose every value is encoded apart, however rare."""
    merged: Sequence[str] = ()
    """The harmless classes of the files, where `benign` stands for several."""


@dataclass(frozen=True)
class Labelled:
    """A checked table: its features, and each row's class as a number."""

    table: Table
    features: list[str]
    y: np.ndarray
    classes: list[str]
    """The benign class comes first, the rest in order of name."""
    benign: int | None
    constraints: CompiledConstraints | CompiledSender | None = None
    """The table's, once `constrained` has checked them against its columns."""

    def describe(self) -> dict[str, Any]:
        """This table's entry in `results.json`."""
        table = self.table
        return {
            "synthetic": table.synthetic,
            "rows_read": len(self.y),
            "classes": dict(zip(self.classes, np.bincount(self.y).tolist(), strict=True)),
            "benign": table.benign,
            "features": len(self.features),
            "files": list(table.files),
            "official_rows": table.official_rows,
            "partition": table.partition,
            "sample": table.sample,
            "dropped": dict(table.drop),
            "notes": list(table.notes),
        }


def class_count_error(column: str, count: int) -> InputError:
    return InputError(
        f"column {column!r} has {count:,} distinct values; a label needs 2 to {MAX_CLASSES:,}."
    )


def label(table: Table) -> Labelled:
    """Check a table and number its classes. No row is dropped."""
    frame = table.frame
    if table.label not in frame:
        hint = nearest_choice(table.label, map(str, frame.columns))
        raise InputError(f"there is no label column {table.label!r}. {hint}")
    labels = frame[table.label].astype("category").cat.remove_unused_categories()
    if (unlabelled := np.flatnonzero(labels.isna())).size:
        raise InputError(
            f"{len(unlabelled)} rows have no {table.label!r}, first data row {unlabelled[0] + 1}."
        )
    names = [str(name) for name in labels.cat.categories]
    if not 2 <= len(names) <= MAX_CLASSES:
        raise class_count_error(table.label, len(names))
    if table.benign is not None and table.benign not in names:
        raise InputError(f"no row has the benign class {table.benign!r}.")
    classes = sorted(names, key=lambda name: (name != table.benign, name))
    y = np.array([classes.index(name) for name in names])[labels.cat.codes]
    features = [c for c in frame if c not in {table.label, table.attack_type, *table.drop}]
    if not 1 <= len(features) <= MAX_COLUMNS:
        raise InputError(f"{len(features):,} feature columns are left; use 1 to {MAX_COLUMNS:,}.")
    table = _with_wild_cells_noted(table, features)
    return Labelled(table, features, y, classes, None if table.benign is None else 0)


def _with_wild_cells_noted(table: Table, features: list[str]) -> Table:
    """Name the cells that would decide a column's scale alone. Those beyond float32 are gaps."""
    frame, huge, wild = table.frame.copy(deep=False), [], []
    for name in features:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            continue
        if _is_tame(values := floats(frame[name])):
            continue
        finite = np.isfinite(values)
        if (beyond := finite & (abs(values) > HUGE)).any():
            frame[name] = np.where(beyond, np.copysign(np.inf, values), values)
            huge.append(_cells(name, beyond))
        if (finite := finite & ~beyond).any():
            middle, reach = _bulk(values[finite], len(values))
            if (far := finite & (abs(values - middle) > reach)).any():
                wild.append(_cells(name, far))
    notes = list(table.notes)
    if huge:
        notes.append(f"Numbers beyond {HUGE:.0e} were read as missing: {', '.join(huge[:12])}.")
    if wild:
        more = f" and {len(wild) - 12} more columns" * (len(wild) > 12)
        notes.append(
            f"Cells that lie over {WILD:,} times as far out as the rest of their column, as a "
            f'wrapped counter does, and that flatten it unless `scaling` is "log": '
            f"{', '.join(wild[:12])}{more}."
        )
    return replace(table, frame=frame, notes=notes)


def _is_tame(values: np.ndarray) -> bool:
    """Whether the least and the most show that no cell is missing, huge or wild."""
    if not (abs(ends := np.array([values.min(), values.max()])) <= HUGE).all():
        return False
    middle, reach = _bulk(values, len(values))
    return bool((abs(ends - middle) <= reach).all())


def _bulk(values: np.ndarray, rows: int) -> tuple[float, float]:
    """The middle of a column, and how far from it a cell may lie."""
    low, middle, high = np.quantile(values[:: 1 + rows // 20_000], [0.02, 0.5, 0.98])
    return middle, WILD * (high - low) if high > low else np.inf


def _cells(column: str, chosen: np.ndarray) -> str:
    return f"{column} ({chosen.sum():,}, first in data row {chosen.argmax() + 1:,})"
