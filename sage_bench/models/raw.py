"""Detectors that read raw columns, such as a model that was trained elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sage_bench.data.space import Number, Space
from sage_bench.errors import InputError

if TYPE_CHECKING:
    from sage_bench.models.graph import Graph


class Decoded(nn.Module):
    """A detector of encoded rows, around one whose `forward` takes raw `numbers` and `text`.

    Encoding rounds to float32, fills gaps and folds rare categories, and a tree that splits at a
    value tells the difference. So a row of `frame` is recognised and handed over as it was read.
    In any other row, a cell that is encoded as cells of `frame` are takes their commonest value.
    """

    def __init__(self, detector: nn.Module, space: Space, frame: pd.DataFrame):
        super().__init__()
        self.detector, self.space = detector, space
        x, raw = space.encode(frame), space.raw(frame)
        self.hashes, first = np.unique(_hashed(x), return_index=True)
        self.rows = {name: cells[first] for name, cells in raw.items()}
        self.books = [_book(number, raw["numbers"][:, i]) for i, number in enumerate(space.numbers)]
        self.gaps = [
            _commonest(column[~np.isfinite(column)], np.nan) for column in raw["numbers"].T
        ]
        self.values = [
            np.array([_commonest(column[~np.isin(column, c.values)], ""), *c.values], object)
            for c, column in zip(space.categories, raw["text"].T, strict=True)
        ]
        if (given := detector(**raw)).isnan().any():
            raise InputError("the model gives NaN for some rows. Fill their gaps as it expects.")
        answers = given.argmax(1)
        if differing := int((self(torch.from_numpy(x)).argmax(1) != answers).sum()):
            raise InputError(
                f"the model tells apart {differing:,} rows that are encoded as others are. If they "
                "differ in a rare category, list its column in the dataset's `unfold`; if in "
                'small numbers, set `scaling = "log"`.'
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.detector(**self.decode(x.detach().float().cpu().numpy())).to(x)

    def decode(self, x: np.ndarray) -> dict[str, np.ndarray]:
        numbers = np.empty((len(x), len(self.books)))
        for i, (number, (codes, values)) in enumerate(
            zip(self.space.numbers, self.books, strict=True)
        ):
            cells = np.ascontiguousarray(x[:, i])
            at = codes.searchsorted(cells).clip(max=len(codes) - 1)
            numbers[:, i] = np.where(codes[at] == cells, values[at], decoded_numbers(number, cells))
            if number.gaps:
                numbers[x[:, self.space.marks[number.name]] > 0.5, i] = self.gaps[i]
        text = np.empty((len(x), len(self.values)), object)
        for i, group in enumerate(self.space.groups.values()):
            hot = np.column_stack([np.full(len(x), 0.5), x[:, group]])
            text[:, i] = self.values[i][hot.argmax(1)]
        hashes = _hashed(x)
        at = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        known = self.hashes[at] == hashes
        numbers[known], text[known] = (self.rows[name][at[known]] for name in ("numbers", "text"))
        return {"numbers": numbers, "text": text}

    def to_onnx(self, graph: Graph, x: str) -> str:
        """A guard has the raw rows themselves."""
        return graph.call(self.detector, "numbers", "text")


def _hashed(x: np.ndarray) -> np.ndarray:
    factors = np.random.default_rng(0).integers(2**64, size=x.shape[1], dtype=np.uint64)
    return (x + np.float32(0)).view(np.uint32) @ factors  # -0.0 is 0.0


def _book(number: Number, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted codes of these cells and of the range's ends, and each one's commonest value."""
    values, counts = np.unique(
        [*cells[np.isfinite(cells)], number.low, number.high], return_counts=True
    )
    values = values[np.argsort(-counts, kind="stable")]
    codes, first = np.unique(number.encode(values).astype(np.float32), return_index=True)
    return codes, values[first]


def decoded_numbers(number: Number, cells: np.ndarray) -> np.ndarray:
    """A whole number comes back whole, where only float32's rounding says otherwise.

    A higher cell never gives a lower number, which proofs rely on.
    """
    values = number.decode(cells)
    if not number.integer:
        return values
    whole = values.round()
    codes = number.encode(whole)
    near = abs(codes - cells) <= 2 * np.spacing(abs(codes).astype(np.float32))
    return np.where(near, whole, values)


def _commonest(cells: np.ndarray, otherwise: float | str) -> float | str:
    return pd.Series(cells).value_counts(dropna=False).idxmax() if len(cells) else otherwise
