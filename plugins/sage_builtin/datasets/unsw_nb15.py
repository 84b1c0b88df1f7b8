"""UNSW-NB15."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import sage_bench as sb


class UnswNb15(sb.Dataset):
    """Flows of a cyber range with nine kinds of attack (Moustafa and Slay, MilCIS 2015)."""

    target: Literal["two-class", "many-class"] = "two-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""

    def files(self, folder: Path) -> list[Path]:
        if not (found := sorted(folder.rglob("UNSW_NB15_t*"))):
            raise sb.InputError(f"no UNSW-NB15 file is in {folder}.")
        return found

    def load(self, folder: Path) -> sb.Table:
        sheet = sb.read_table(self.files(folder))
        frame = sheet.frame
        frame["attack_cat"] = frame["attack_cat"].cat.rename_categories({"Normal": "normal"})
        frame["label"] = frame["label"].map({0: "normal", 1: "attack"})
        two = self.target == "two-class"
        return sb.Table(
            frame,
            label="label" if two else "attack_cat",
            benign="normal",
            drop={"id": "a row number"} | ({} if two else {"label": "a copy of the label"}),
            attack_type="attack_cat",
            files=sheet.files,
            official_rows=257_673,
        )
