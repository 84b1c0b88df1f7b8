"""A first suite for a user's own file. The shipped template names its methods."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from sage_bench.data.read import MixedColumns
from sage_bench.data.table import Labelled, label
from sage_bench.engine.suite import SHIPPED
from sage_bench.plugins.entries import EntryReader
from sage_bench.plugins.registry import Registry
from sage_bench.settings import gather, substitute
from sage_bench.threats.sender.declaration import Sender
from sage_bench.threats.valid import constrained


@dataclass(frozen=True)
class Starter:
    text: str
    data: Labelled
    """The file as the suite will read it."""
    likely: list[str]
    """Classes that sound harmless, but count as attacks."""
    proposal: Any
    """The dataset's guess at its `constraints`, if it has none, and whether that is `sound`."""


def draft(settings: dict[str, Any], out: Path, model: dict[str, Any] | None = None) -> Starter:
    """Read the dataset that `settings` describe, and word a suite for it that belongs at `out`.

    `model` has the settings of a trained model of the user's, which the suite then tests too.
    """
    template = _template()
    use = "".join(template.blocks["use"](template.new_context()))
    reader = EntryReader(Registry(), Path.cwd())
    given = {"use": use} | settings
    mixed: dict[str, Any] = {}
    try:
        dataset = reader.read("datasets", given, "init").build()
        data = constrained(label(dataset.load(Path())))
    except MixedColumns as error:
        mixed = error.mixed
        for name, mixture in mixed.items():
            if key := mixture.likely:
                given[key] = [*given.get(key, []), name]
        dataset = reader.read("datasets", given, "init").build()
        data = constrained(label(dataset.load(Path())))
    if model:
        model = {"use": "".join(template.blocks["model"](template.new_context()))} | model
        defense = reader.read("defenses", model, "--model").build()
        needs, own = defense.needs(data.table)
        needs = {key: value for key, value in needs.items() if value and key not in settings}
        settings = settings | {key: value for key, value in needs.items() if key != "keep"}
        data = constrained(
            label(reader.read("datasets", given | needs, "init").build().load(Path()))
        )
        model = model | own | {"path": _portable(defense.path, out.parent)}
    table = data.table
    types: dict[str, dict[str, str]] = {"numbers": {}, "categories": {}}
    for name in data.features:
        column = table.frame[name]
        remark = f"holds numbers and words, first {mixed[name].word}" if name in mixed else ""
        key = "numbers" if pd.api.types.is_numeric_dtype(column) else "categories"
        types[key][name] = remark or _remark(column)
    listed = {"benign", "drop", "auto_drop", *types}
    values = {key: value for key, value in settings.items() if key not in listed}
    values |= {key: value for key, value in dataset if key in values and gather(value, Path)}
    hints = dataset.hints(table)
    unstated = table.constraints is None and "constraints" not in settings
    proposal = dataset.propose(table.frame[data.features]) if unstated else None
    text = template.render(
        out=out,
        model=model,
        name=out.stem,
        settings=substitute(values, Path, lambda path: _portable(path, out.parent)),
        rows=len(data.y),
        classes=data.describe()["classes"],
        benign=list(table.merged) or table.benign,
        heavy=[name for name in types["numbers"] if _is_heavy_tailed(table.frame[name])],
        drop=table.drop,
        types=types,
        meter=table.constraints.meter.name if isinstance(table.constraints, Sender) else None,
        proposal=proposal,
        evades=table.constraints is not None or (proposal and proposal.sound),
        **hints,
    )
    return Starter(text, data, hints["likely"], proposal)


def _is_heavy_tailed(column: pd.Series) -> bool:
    """Whether a few cells make its deviation so large that standardising flattens the others."""
    values = column[column.abs() < inf]
    bulk = values[values.between(*values.quantile([0.02, 0.98]))]
    return bool(0 < 5 * bulk.std() < values.std())


def _remark(column: pd.Series) -> str:
    distinct, gaps = column.nunique(), (column.isna() | column.isin([inf, -inf])).sum()
    if distinct < 2:
        return "constant" if distinct else "empty"
    remarks = [f"{distinct:,} values"] if column.dtype == "category" else []
    if gaps:
        remarks.append(f"{gaps:,} missing")
    return ", ".join(remarks)


def _portable(path: Path, folder: Path) -> str:
    """A path relative to the suite's folder, unless it lies far from there."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    near = path.is_relative_to(folder.parent) and len(folder.parts) > 2
    return Path(os.path.relpath(path, folder) if near else path).as_posix()


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHIPPED),
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=_one_line,
    )
    environment.filters |= {"toml": _toml, "count": "{:,}".format}
    return environment.get_template("starter.toml.jinja")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(k)} = {_toml(v)}' for k, v in value.items())} }}"
    if not isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return f"[{', '.join(map(_toml, value))}]"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)


def _one_line(value: Any) -> str:
    """Control characters as escapes, so that no text can end a comment or a string."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", str(value))
