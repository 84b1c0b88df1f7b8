"""The contracts as named checks, for a plugin's own tests. `sage-bench check` runs the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sage_bench.contracts import Method
from sage_bench.engine.checks import (
    attack_checks,
    dataset_checks,
    fitted_checks,
    strategy_checks,
    track_checks,
)
from sage_bench.engine.checks.trial import CheckError, Trial
from sage_bench.engine.plan import default_data_dir
from sage_bench.errors import InputError, MethodError, describe
from sage_bench.plugins.registry import Registry

__all__ = ["Check", "CheckError", "check", "checks", "parametrize_with_checks"]

_BY_KIND: dict[str, list[Any]] = {
    "datasets": dataset_checks.CHECKS,
    "attacks": attack_checks.CHECKS,
    "defenses": fitted_checks.CHECKS,
    "strategies": strategy_checks.CHECKS,
    "selectors": fitted_checks.CHECKS,
    "models": fitted_checks.CHECKS,
    "tracks": track_checks.CHECKS,
}


@dataclass(frozen=True)
class Check:
    """One named check of one method. Call it: it raises `CheckError` if the method fails."""

    function: Callable[[Trial], None]
    trial: Trial

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")

    def __repr__(self) -> str:
        return f"{type(self.trial.method).__name__}-{self.name}"

    def __call__(self) -> None:
        try:
            self.function(self.trial)
        except CheckError:
            raise
        except (InputError, MethodError) as error:
            raise CheckError(str(error)) from error
        except Exception as error:
            raise CheckError(f"It raised {describe(error)}") from error


def checks(
    method: Method | type[Method],
    data_dir: Path | str | None = None,
    registry: Registry | None = None,
) -> list[Check]:
    """The checks for a method's kind. A dataset's files are looked for as a run does."""
    instance = method() if isinstance(method, type) else method
    known = (registry or Registry()).identify(type(instance))
    trial = Trial(instance, Path(data_dir or default_data_dir()) / known.name)
    return [Check(function, trial) for function in _BY_KIND[known.kind]]


def check(method: Method | type[Method], data_dir: Path | str | None = None) -> None:
    """Run every check, and raise one `CheckError` that names each failure."""
    failures = []
    for one in checks(method, data_dir):
        try:
            one()
        except CheckError as error:
            failures.append(f"{one.name}: {error}")
    if failures:
        raise CheckError("\n".join(failures))


def parametrize_with_checks(*methods: Method | type[Method]) -> Any:
    """A pytest decorator that passes each check of each method to the test, as `check`."""
    import pytest

    return pytest.mark.parametrize("check", [c for m in methods for c in checks(m)], ids=repr)
