"""Dividing a table into training, validation, selection and test rows, without leaks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sage_bench.data.rows import Rows
from sage_bench.data.space import BLOCK, Scaling, Space, floats, plain
from sage_bench.data.table import Labelled
from sage_bench.data.threads import in_threads
from sage_bench.errors import InputError

if TYPE_CHECKING:
    from sage_bench.threats.constraints.declaration import Constraints
    from sage_bench.threats.sender.declaration import Sender

SHARES = {"train": 0.7, "validation": 0.1, "selection": 0.1, "test": 0.1}
LARGE_BLOCK, FEWEST_COPIES = 0.01, 5
"""A block of duplicates is large from this share of its class, and this many rows."""


@dataclass(frozen=True)
class Traffic:
    """The flows that rates speak of: all of a file's, or those that its user set aside to test."""

    duplicates: np.ndarray
    """For each row read, a number that it shares with the rows that are encoded alike."""
    in_block: np.ndarray
    """For each row read, whether it is in a large block of duplicates."""
    blocks: Rows
    """One row of each such block."""
    sizes: np.ndarray
    others: np.ndarray
    """How many flows of each class are in no such block."""


@dataclass(frozen=True, eq=False)
class Split:
    """Defenses see `train` and `validation`, selectors `selection`; all are scored on `test`."""

    train: Rows
    validation: Rows
    selection: Rows
    test: Rows
    space: Space
    classes: list[str]
    benign: int | None
    overlap: int
    """Test rows that are encoded as a row outside them is. Only a user's own split has any."""
    traffic: Traffic
    constraints: Constraints | Sender | None = None
    distinct: int = 0
    """How many test rows are left if those that are encoded alike count once."""


def split(data: Labelled, scaling: Scaling = "standard", max_rows: int | None = None) -> Split:
    """Split at random by class, with duplicates together, and encode as the training rows say."""
    table = data.table
    similar = _duplicates(table.frame, data.features)
    units = similar if table.group is None else _joined(similar, pd.factorize(table.group)[0] + 1)
    kept = stratified_sample(data.y, max_rows)
    part = np.full(len(data.y), -1)
    shares = list(SHARES.values())
    if table.test is not None:
        part[kept[table.test[kept]]] = len(shares) - 1
        kept, shares = kept[~table.test[kept]], shares[:-1]
    part[kept] = _deal(units[kept], data.y[kept], shares)
    index = {name: np.flatnonzero(part == i) for i, name in enumerate(SHARES)}
    for name, rows in index.items():
        if not len(rows):
            raise InputError(
                f"{len(np.unique(units[part >= 0]))} distinct rows or groups are too few to split: "
                f"no {name} row is left."
            )
    space = Space.fit(table.frame, data.features, index["train"], scaling, table.unfold)
    duplicates = _encoded_alike(similar, table.frame, space)
    tested, learnt = duplicates[index["test"]], duplicates[(part >= 0) & (part < len(SHARES) - 1)]
    flows = kept if table.test is None and table.group is None else index["test"]
    return Split(
        **{name: _encoded(data, space, rows) for name, rows in index.items()},
        space=space,
        classes=data.classes,
        benign=data.benign,
        overlap=int(np.isin(tested, learnt).sum()),
        traffic=_traffic(data, space, duplicates, flows),
        constraints=table.constraints,
        distinct=len(pd.unique(tested)),
    )


def _traffic(data: Labelled, space: Space, duplicates: np.ndarray, flows: np.ndarray) -> Traffic:
    """Find the large blocks of duplicates among the rows `flows`. Each has one class and type."""
    frame, y, classes = data.table.frame, data.y[flows], len(data.classes)
    totals = np.bincount(y, minlength=classes)
    repeated = np.bincount(duplicates)[duplicates[flows]] >= FEWEST_COPIES
    flows, y = flows[repeated], y[repeated]
    block = pd.factorize(duplicates[flows] * classes + y)[0]
    copies = np.bincount(block)[block]
    large = (copies >= FEWEST_COPIES) & (copies > LARGE_BLOCK * totals[y])
    kinds = pd.factorize(frame[data.table.attack_type or data.table.label].iloc[flows[large]])[0]
    keys = block[large] * (kinds.max(initial=0) + 2) + kinds
    _, first, sizes = np.unique(keys, return_index=True, return_counts=True)
    rows, in_block = flows[large][first], np.zeros(len(frame), bool)
    in_block[flows[large]] = True
    return Traffic(
        duplicates.astype(np.int32),
        in_block,
        _encoded(data, space, rows),
        sizes,
        totals - np.bincount(y[large], minlength=classes),
    )


def _encoded(data: Labelled, space: Space, rows: np.ndarray) -> Rows:
    return Rows(*map(torch.from_numpy, (space.encode(data.table.frame, rows), data.y[rows], rows)))


def stratified_sample(y: np.ndarray, size: int | None) -> np.ndarray:
    """The sorted indices of `size` random rows in the classes' proportions, each class present."""
    if size is None or size >= len(y):
        return np.arange(len(y))
    order = np.random.permutation(len(y))
    by_class = pd.Series(y[order]).groupby(y[order])
    position = by_class.cumcount() / by_class.transform("size")
    return np.sort(order[np.argsort(position.to_numpy(), kind="stable")[:size]])


def _duplicates(frame: pd.DataFrame, features: list[str]) -> np.ndarray:
    """A number that rows share if an encoder could make them equal, as it does rare categories."""
    columns = []
    for name in features:
        if pd.api.types.is_numeric_dtype(frame[name]):
            columns.append(floats(frame[name]))
        else:
            cells = frame[name].astype("category").cat
            spelling = pd.factorize(np.array([plain(str(v)) for v in cells.categories], object))[0]
            codes = np.append(spelling + 1, 0).astype(np.int32).take(cells.codes)
            common = np.bincount(codes) >= len(codes) / 50
            columns.append(codes * common.take(codes))
    return _alike(columns)


def _encoded_alike(similar: np.ndarray, frame: pd.DataFrame, space: Space) -> np.ndarray:
    """`similar`, with the rows set apart whose rare categories this encoder does tell apart."""
    alike = similar.copy()
    if len(shared := np.flatnonzero(np.bincount(similar)[similar] > 1)):
        codes = (c.codes(frame[c.name].iloc[shared]) for c in space.categories)
        alike[shared] = len(similar) + _alike([similar[shared], *codes])
    return alike


def _alike(columns: list[np.ndarray]) -> np.ndarray:
    """A number that rows share if they are equal in every column."""
    count = len(columns[0])

    def hashed(start: int) -> np.ndarray:
        digest = np.zeros(min(BLOCK, count - start), dtype=np.uint64)
        for column in columns:
            values = np.add(column[start : start + BLOCK], 0.0, dtype=float)  # -0.0 is 0.0
            values[~np.isfinite(values)] = np.inf
            digest ^= values.view(np.uint64)
            for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's mixing
                digest ^= digest >> np.uint64(31)
                digest *= np.uint64(odd)
        return digest

    return pd.factorize(np.concatenate([*in_threads(hashed, range(0, count, BLOCK))]))[0]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest grouping that keeps the groups of both together."""
    n = len(first)
    links = coo_array((np.ones(n), (first, n + second)), shape=(2 * n + 1, 2 * n + 1))
    return connected_components(links, directed=False)[1][first]


def _commonest(unit_of: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The class of most of each unit's rows."""
    classes = np.zeros(unit_of.max(initial=-1) + 1, dtype=np.int64)
    classes[unit_of] = y
    mixed = np.isin(unit_of, unit_of[classes[unit_of] != y], kind="table")
    pairs = pd.DataFrame({"unit": unit_of[mixed], "y": y[mixed]}).value_counts(sort=False)
    best = pairs.sort_values(kind="stable").reset_index().drop_duplicates("unit", keep="last")
    classes[best["unit"]] = best["y"]
    return classes


def _deal(units: np.ndarray, y: np.ndarray, shares: list[float]) -> np.ndarray:
    """Each row's part. Whole units are dealt, class by class, the largest first.

    A large unit goes to a random part that has room for it, so that a flood of identical rows
    swamps none. The small units even the parts out, but each part gets nearly its share of them:
    a flood is no substitute for variety. A class of one unit only trains; one with more reaches the
    last part too.
    """
    unit_of = pd.factorize(units)[0]
    sizes, unit_class = np.bincount(unit_of), _commonest(unit_of, y)
    part, fair = np.zeros(len(sizes), dtype=np.int64), np.array(shares) / sum(shares)
    for members in pd.Series(sizes).groupby(unit_class).indices.values():
        members = np.random.permutation(members)
        room = fair * sizes[members].sum()
        large = sizes[members] > max(1, room.min() / 10)
        for unit in sorted(members[large], key=lambda unit: -sizes[unit]):
            fits = np.where(room >= sizes[unit], room, 0)
            part[unit] = np.random.choice(len(room), p=fits / fits.sum()) if fits.any() else 0
            room[part[unit]] = max(0, room[part[unit]] - sizes[unit])
        small = members[~large]
        if len(small):
            room = room if (room > 0.8 * fair * room.sum()).all() else fair
            middle = (sizes[small].cumsum() - sizes[small] / 2) / sizes[small].sum()
            part[small] = np.searchsorted(room.cumsum()[:-1] / room.sum(), middle)
        smallest, largest = members[np.argsort(sizes[members], kind="stable")[[0, -1]]]
        if not (part[members] == len(shares) - 1).any():
            part[smallest] = len(shares) - 1
        if not (part[members] == 0).any():
            part[largest] = 0
    for empty in set(range(1, len(shares))) - set(np.unique(part).tolist()):
        trained = np.flatnonzero(part == 0)
        spare = trained[np.bincount(unit_class[trained])[unit_class[trained]] > 1]
        part[spare[np.argsort(sizes[spare], kind="stable")[:1]]] = empty
    return part[unit_of]
