"""A label column as people write it, made into classes."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sage_bench.data.layout import fold
from sage_bench.data.table import MAX_CLASSES, class_count_error
from sage_bench.errors import InputError, nearest_choice

BENIGN = {"benign", "normal", "legitimate", "legit", "clean", "benigntraffic", "normal traffic"}
NO_AND_YES = [("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes")]
UNKNOWN = {"?", "nan", "n/a", "#n/a", "null"}


def _key(name: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return "".join(filter(str.isprintable, spaced)).strip().removesuffix(".")


def tidy_classes(
    labels: pd.Series, rename: Mapping[str, str] | None = None, unlabelled: str | None = None
) -> pd.Series:
    """Join labels that differ only in letter case, width, spaces, unseen marks or a final point.

    Each class takes its commonest spelling, or the one in `rename`. A row with no label gets the
    class `unlabelled`, or else stays missing.
    """
    labels = labels.astype("category")
    if len(labels.cat.categories) > 2 * MAX_CLASSES:  # too many, however they are spelt
        raise class_count_error(str(labels.name), len(labels.cat.categories))
    spelling = {_key(old): new for old, new in (rename or {}).items()}
    for name in (
        labels.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    ):
        spelling.setdefault(_key(name), name)
    fallback = unlabelled and spelling.get(_key(unlabelled), unlabelled)
    names = [fallback if _key(n) in UNKNOWN else spelling[_key(n)] for n in labels.cat.categories]
    tidied = pd.Categorical([*names, fallback]).take(labels.cat.codes.to_numpy())
    return pd.Series(tidied, labels.index, name=labels.name).cat.remove_unused_categories()


def find_benign(labels: pd.Series, given: str | None = None) -> str | None:
    """The class that is `given`, however it is spelt, or else the one whose name says so."""
    classes = labels.cat.categories
    spelling = {_key(name): name for name in classes}
    if given is not None:
        if _key(given) not in spelling:
            hint = nearest_choice(given, classes)
            raise InputError(f"benign: no row has the class {given!r}. {hint}")
        return spelling[_key(given)]
    if len(named := BENIGN & spelling.keys()) == 1:
        return spelling[named.pop()]
    name = fold(str(labels.name)).removeprefix("is")
    inverse = name in BENIGN  # in `is_benign`, yes is benign
    if not inverse and any(word in name for word in BENIGN):  # `abnormal`, or `normal_flag`?
        return None
    return next((spelling[pair[inverse]] for pair in NO_AND_YES if {*pair} == {*spelling}), None)


def two_classes(labels: pd.Series, benign: str) -> pd.Series:
    """Every class but the benign one becomes `attack`."""
    codes = np.where(labels.isna(), -1, labels != benign)
    return pd.Series(pd.Categorical.from_codes(codes, [benign, "attack"]), labels.index)
