"""A step: one call whose result is a pure function of its key."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from sage_bench.plugins.entries import Entry
from sage_bench.results import Stage
from sage_bench.settings import gather


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold, and of steps, methods and settings."""

    def plain(item: Any) -> Any:
        if isinstance(item, Step | Call):
            return item.key
        if isinstance(item, BaseModel):
            return item.model_dump(mode="json")
        raise TypeError(f"A step's argument cannot be a {type(item).__name__}.")

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()


@dataclass(frozen=True)
class Call:
    """A plugin's method as a step's argument. The step's function receives a new instance."""

    entry: Entry
    code: str
    files: dict[str, str]
    """The content hash of each file that the method reads."""

    @property
    def key(self) -> str:
        return digest([self.entry.method.name, self.entry.parameters, self.code, self.files])


@dataclass(frozen=True)
class Step:
    """`function(**arguments)`, where an argument that is a step stands for that step's result."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    random_seed: int
    setting: str
    """A hash of the core's code, the libraries' versions and the device."""
    dataset: str
    seed: int
    stage: Stage
    name: str
    cost: float
    """Very roughly, its seconds on one core for a dataset of 100,000 rows."""
    limit: float = math.inf
    """For a step that works on a sample: the size of dataset from which it takes no longer."""
    deferred: bool = False
    """As an argument, it stands for a function that reads its result, which may never be called."""
    key: str = field(init=False)

    def __post_init__(self) -> None:
        function = f"{self.function.__module__}.{self.function.__qualname__}"
        key = digest([function, self.arguments, self.random_seed, self.setting])
        object.__setattr__(self, "key", key)

    def __repr__(self) -> str:
        return f"Step({self.stage} {self.name})"

    def seconds(self, sizes: Mapping[str, int]) -> float:
        """Very roughly, its time on one core, given the rows of those datasets that are known."""
        return 0.02 + self.cost * min(sizes.get(self.dataset, 100_000), self.limit) / 100_000

    @cached_property
    def inputs(self) -> list[Step]:
        return list({step.key: step for step in gather(self.arguments, Step)}.values())


def closure(wanted: Iterable[Step], known: Callable[[Step], bool] = lambda _: False) -> list[Step]:
    """The wanted steps and all that they need, inputs first, stopping short of `known` steps."""
    seen: set[str] = set()
    order: list[Step] = []

    def visit(step: Step) -> None:
        if step.key not in seen:
            seen.add(step.key)
            if not known(step):
                for source in step.inputs:
                    visit(source)
                order.append(step)

    for step in wanted:
        visit(step)
    return order
