"""A suite's entries: each a registered method with checked parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt
from pydantic_core import to_jsonable_python

from sage_bench.contracts import Method
from sage_bench.errors import InputError, nearest_choice
from sage_bench.plugins.registry import Registered, Registry
from sage_bench.settings import Settings, gather, substitute

MAX_SWEEP = 1_000
MAX_ENTRIES = 5_000
"""In one list, counting each point of a sweep, each strategy and each `per_dataset` table."""


class UseKey(Settings):
    """The keys of an entry that are the harness's. All others are the method's parameters."""

    use: str


class Keys(UseKey):
    name: str | None = Field(default=None, min_length=1, max_length=200)


class VaryingKeys(Keys):
    """Those of attacks, defenses and selectors."""

    per_dataset: dict[str, dict[str, Any]] = Field(default={})
    """Keys that replace the entry's own on the datasets named."""


class DatasetKeys(Keys):
    max_rows: PositiveInt | None = None


class SelectorKeys(VaryingKeys):
    strategy: Any = None
    """An entry for the strategy that chooses the rows to learn from. Without one, all rows."""
    budget: float = Field(default=1.0, gt=0, le=1)
    """The share of the pool whose labels the strategy may read."""
    exclude: list[str] = Field(default=[])
    """Attacks that the selector never sees while it learns."""


KEYS: dict[str, type[UseKey]] = {
    "datasets": DatasetKeys,
    "attacks": VaryingKeys,
    "defenses": VaryingKeys,
    "strategies": Keys,
    "selectors": SelectorKeys,
    "models": UseKey,
    "tracks": UseKey,
}


@dataclass(frozen=True)
class Entry:
    """A method as a suite uses it."""

    name: str
    method: Registered
    parameters: dict[str, Any]
    """Every parameter as JSON has it, defaults too, with paths made absolute."""
    shared: dict[str, Any]
    """The same for others to read: a relative path as it was given, an absolute one by its name."""
    max_rows: int | None = None
    strategy: Entry | None = None
    budget: float = 1.0
    exclude: list[str] = field(default_factory=list)
    per_dataset: dict[str, Entry] = field(default_factory=dict)

    def on(self, dataset: str) -> Entry:
        return self.per_dataset.get(dataset, self)

    def build(self) -> Any:
        return self.method.cls.parse(self.parameters, self.name)

    def dump(self, private: bool = False) -> dict[str, Any]:
        """A table that, in a suite, gives this entry again. `private` keeps its paths whole."""
        keys = {
            "max_rows": self.max_rows,
            "strategy": self.strategy and self.strategy.dump(private),
            "budget": self.strategy and self.budget,
            "exclude": self.exclude,
            "per_dataset": {name: own.dump(private) for name, own in self.per_dataset.items()},
        }
        stated = {key: value for key, value in keys.items() if value}
        parameters = self.parameters if private else self.shared
        return {"name": self.name, "use": self.method.name, **parameters, **stated}


@dataclass(frozen=True)
class EntryReader:
    """Reads the entries of one suite file, whose paths are relative to `folder`."""

    registry: Registry
    folder: Path
    _count: Iterator[int] = field(default_factory=itertools.count, init=False)

    def read_all(self, kind: str, items: list[Any], place: str) -> list[Entry]:
        return [
            self.read(kind, table, f"{place}: {kind}[{i}]")
            for i, item in enumerate(items)
            for table in _sweep(self.table(item, f"{place}: {kind}[{i}]"), f"{place}: {kind}[{i}]")
        ]

    def table(self, item: Any, place: str) -> dict[str, Any]:
        """A name, or from Python a class or an instance, written out as a table."""
        if isinstance(item, str):
            return {"use": item}
        if isinstance(item, Method):
            return self.table(type(item), place) | item.model_dump(mode="json")
        if isinstance(item, type):
            return {"use": self.registry.adopt(item).name}
        if not isinstance(item, dict):
            raise InputError(f"{place}: expected a name or a table with `use`, not {item!r}.")
        if isinstance(item.get("use"), type | Method):
            return self.table(item["use"], place) | {k: v for k, v in item.items() if k != "use"}
        return item

    def read(self, kind: str, item: Any, place: str) -> Entry:
        if next(self._count) >= MAX_ENTRIES:
            raise InputError(f"{place}: there are too many entries; the limit is {MAX_ENTRIES:,}.")
        table = self.table(item, place)
        schema = KEYS[kind]
        keys = schema.parse({k: v for k, v in table.items() if k in schema.model_fields}, place)
        (method,) = self.registry.find(keys.use, [kind], place)
        name = getattr(keys, "name", None) or keys.use
        place = f"{place} ({name})" if isinstance(keys, Keys) else place
        values = self._parameters(method, table, place)
        anchored = substitute(values, Path, lambda path: self.folder / path.expanduser())
        parameters = method.cls.parse(to_jsonable_python(anchored), place).model_dump(mode="json")
        with_paths = {key: value for key, value in values.items() if gather(value, Path)}
        shared = parameters | to_jsonable_python(substitute(with_paths, Path, _without_root))
        extras = keys.model_dump(include={"max_rows", "budget", "exclude"})
        if isinstance(keys, SelectorKeys):
            if keys.strategy is not None:
                extras["strategy"] = self.read("strategies", table["strategy"], f"{place} strategy")
            elif keys.budget < 1:
                raise InputError(f"{place}: a budget needs a `strategy` to spend it.")
        if isinstance(keys, VaryingKeys):
            common: dict[str, Any] = table | {"per_dataset": {}}
            extras["per_dataset"] = {
                dataset: self.read(kind, common | changes | {"name": name}, f"{place} on {dataset}")
                for dataset, changes in keys.per_dataset.items()
            }
        return Entry(name, method, parameters, shared, **extras)

    def _parameters(self, method: Registered, table: dict[str, Any], place: str) -> dict[str, Any]:
        """The keys of `table` that are not the harness's, checked and with defaults filled in."""
        cls, harness = method.cls, KEYS[method.kind].model_fields
        if cls.__abstractmethods__:
            missing = ", ".join(cls.__abstractmethods__)
            raise InputError(f"{place}: {cls.__name__} must define the method {missing}.")
        if taken := [key for key in cls.model_fields if key in (*harness, "sweep")]:
            raise InputError(
                f"{place}: the key {taken[0]!r} is the harness's, so it would never reach "
                f"{cls.__name__}. Rename that field."
            )
        if "sweep" in table:
            raise InputError(f"{place}: only an item of a list of methods takes `sweep`.")
        given = {key: value for key, value in table.items() if key not in harness}
        for key in given:
            if key not in cls.model_fields:
                hint = nearest_choice(key, [*cls.model_fields, *harness, "sweep"])
                raise InputError(f"{place}: unknown key {key!r}. {hint}")
        return cls.parse(given, place).model_dump()


def _without_root(path: Path) -> str:
    return path.name if path.is_absolute() else path.as_posix()


def _sweep(table: dict[str, Any], place: str) -> Iterator[dict[str, Any]]:
    """One table for each combination of `sweep`'s lists. `{key}` in `name` becomes its value."""
    if "sweep" not in table:
        yield table
        return
    common = dict(table)
    axes = common.pop("sweep")
    if not isinstance(axes, dict) or not all(isinstance(v, list) and v for v in axes.values()):
        raise InputError(f"{place}: `sweep` must be a table of lists, as {{ steps = [10, 100] }}.")
    if (size := math.prod(map(len, axes.values()))) > MAX_SWEEP:
        raise InputError(f"{place}: the sweep has {size:,} entries; the limit is {MAX_SWEEP:,}.")
    pattern = "-".join([str(common.get("use", "{use}")), *(f"{{{k}}}" for k in axes if k != "use")])
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        name = str(common.get("name", pattern))
        for key, value in point.items():
            text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
            name = name.replace(f"{{{key}}}", text)
        yield common | point | {"name": name}
