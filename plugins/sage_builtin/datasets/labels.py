"""For `table`: a class for every row, from its own column, a second file or its file's name."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import sage_bench as sb
from sage_builtin.datasets.classes import tidy_classes

if TYPE_CHECKING:
    import pandas as pd

EXTENSIONS = r"(\.([a-z]{2,9}|bz2))+$"


def join_labels(frame: pd.DataFrame, labels: pd.DataFrame, key: str) -> list[str]:
    """Add the columns of `labels` to `frame`, whose rows stay as they are. Gives notes."""
    for name in labels.columns.drop(key):
        labels[name] = tidy_classes(labels[name])
    labels = labels.dropna(subset=key).drop_duplicates()
    if (twice := labels[key].duplicated()).any():
        raise sb.InputError(f"labels: {key} {labels[key][twice].iloc[0]!r} has two labels.")
    used = labels[key].isin(frame[key].cat.categories)
    if not used.any():
        raise sb.InputError(f"labels: no value of {key!r} is in both files. Is `key` right?")
    found = labels.set_index(labels[key].astype(str)).reindex(frame[key].astype(object))
    for name in labels.columns.drop(key):
        frame[name] = found[name].array
    return [] if used.all() else [f"{(~used).sum():,} labels belong to no row."]


def named_after(files: list[sb.File], sheet: sb.Sheet, part: str) -> pd.Categorical:
    """For each row, the name of its `file`, less its extensions, or of its `folder`."""
    import pandas as pd

    paths = [Path(str(file.source)).absolute() / (file.member or "") for file in files]
    names = [path.parent.name if part == "folder" else path.name for path in paths]
    classes = pd.Categorical([re.sub(EXTENSIONS, "", name, flags=re.IGNORECASE) for name in names])
    return classes.repeat([rows for _, rows in sheet.files])


def tidy_labels(sheet: sb.Sheet, label: str, unlabelled: str | None) -> list[str]:
    """Make the column `label` into classes, in place. Gives notes."""
    read = sheet.frame[label]
    sheet.frame[label] = tidied = tidy_classes(read, unlabelled=unlabelled)
    if (missing := tidied.isna()).any():
        more = f", nor have {missing.sum() - 1:,} more" if missing.sum() > 1 else ""
        raise sb.InputError(
            f"{sheet.place(int(missing.argmax()))} has no {label!r}{more}. Label or delete such "
            "rows, or give their class as `unlabelled`."
        )
    notes = []
    if respelt := sorted(set(read.cat.categories) - set(tidied.cat.categories)):
        notes.append(f"Read as other spellings of a class: {', '.join(map(repr, respelt))}.")
    if read.hasnans:
        notes.append(f"{read.isna().sum():,} rows with no label are {unlabelled!r}.")
    return notes
