"""A label column as people write it, made into classes."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

import sage_bench as sb

BENIGN = {"benign", "normal", "legitimate", "legit", "clean", "benigntraffic", "normal traffic"}
KIND_OF_BENIGN = r"(benign|normal)[ _:/(-].*"
SOUNDS_HARMLESS = r"(?<![a-z])(?<!not.)(?<!non.)(benign|normal|legit|harmless|background|clean)"
NO_AND_YES = [("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes")]
UNKNOWN = {"?", "nan", "n/a", "#n/a", "null"}


def _key(name: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return "".join(filter(str.isprintable, spaced)).strip(' "').removesuffix(".")


def tidy_classes(
    labels: pd.Series, rename: Mapping[str, str] | None = None, unlabelled: str | None = None
) -> pd.Series:
    """Join labels that differ only in letter case, width, spaces, unseen marks or a final point.

    Each class takes its commonest spelling, or the one in `rename`. A row with no label gets the
    class `unlabelled`, or else stays missing.
    """
    labels = labels.astype("category")
    if (count := len(labels.cat.categories)) > 2 * sb.MAX_CLASSES:  # however they are spelt
        raise sb.InputError(
            f"column {labels.name!r} has {count:,} distinct values; a label needs 2 to "
            f"{sb.MAX_CLASSES:,}."
        )
    spelling = {_key(old): new for old, new in (rename or {}).items()}
    for name in (
        labels.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    ):
        spelling.setdefault(_key(name), name)
    fallback = unlabelled and spelling.get(_key(unlabelled), unlabelled)
    names = [fallback if _key(n) in UNKNOWN else spelling[_key(n)] for n in labels.cat.categories]
    tidied = pd.Categorical([*names, fallback]).take(labels.cat.codes.to_numpy())
    return pd.Series(tidied, labels.index, name=labels.name).cat.remove_unused_categories()


def find_benign(labels: pd.Series, given: Sequence[str] = ()) -> list[str]:
    """The harmless classes: those `given`, by name or pattern, or else those whose names say so."""
    spelling = {_key(name): name for name in labels.cat.categories}
    if given:
        found = {name for wanted in given for name in _matching(wanted, spelling)}
        if len(found) == len(spelling):
            raise sb.InputError("benign: it covers every class, so no attack is left to detect.")
        return sorted(found)
    if BENIGN & spelling.keys():
        named = [n for k, n in spelling.items() if k in BENIGN or re.fullmatch(KIND_OF_BENIGN, k)]
        return sorted(named) if len(named) < len(spelling) else []
    name = re.sub("[ _.-]", "", _key(str(labels.name))).removeprefix("is")
    inverse = name in BENIGN  # in `is_benign`, yes is benign
    if not inverse and any(word in name for word in BENIGN):  # `abnormal`, or `normal_flag`?
        return []
    return [spelling[pair[inverse]] for pair in NO_AND_YES if {*pair} == {*spelling}]


def sounding_harmless(classes: Iterable[str]) -> list[str]:
    """The only classes that may be suggested as benign."""
    return [name for name in classes if re.search(SOUNDS_HARMLESS, _key(name))]


def merge_benign(labels: pd.Series, harmless: Sequence[str]) -> tuple[pd.Series, str]:
    """The labels with the harmless classes as one, and that one's name."""
    if len(harmless) == 1:
        return labels, harmless[0]
    others = [name for name in labels.cat.categories if name not in harmless]
    name = "benign (merged)" if "benign" in map(_key, others) else "benign"
    merged = pd.Categorical([name if n in harmless else n for n in labels.cat.categories])
    return pd.Series(merged.take(labels.cat.codes.to_numpy()), labels.index), name


def two_classes(labels: pd.Series, benign: str) -> pd.Series:
    """Every class but the benign one becomes `attack`."""
    codes = np.where(labels.isna(), -1, labels != benign)
    return pd.Series(pd.Categorical.from_codes(codes, [benign, "attack"]), labels.index)


def _matching(wanted: str, spelling: Mapping[str, str]) -> list[str]:
    if (key := _key(wanted)) in spelling:
        return [spelling[key]]
    if found := [name for other, name in spelling.items() if fnmatchcase(other, key)]:
        return found
    names = sorted(spelling.values())
    hint = f"The classes are: {', '.join(names[:30])}{', ...' * (len(names) > 30)}."
    if likely := get_close_matches(wanted, sounding_harmless(names), n=1, cutoff=0.4):
        hint = f"Did you mean {likely[0]!r}?"
    raise sb.InputError(f"benign: no row has the class {wanted!r}. {hint}")
