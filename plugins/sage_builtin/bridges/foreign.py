"""Finding a library's class by name, and checking the arguments that a suite gives it."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import sage_bench as sb

Scalar = bool | int | float | str
Arguments = dict[str, Scalar | list[Scalar]]


def find(module: ModuleType, base: type, name: str) -> type:
    """A class that `module` exports and that extends `base`. A suite can reach nothing else."""
    known = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, base) and value is not base
    }
    if name not in known:
        raise sb.InputError(f"{module.__name__} has no {name!r}. {sb.nearest_choice(name, known)}")
    return known[name]


def defaults(kind: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def check(kind: type, arguments: Mapping[str, Any], reserved: Collection[str]) -> None:
    valid = [name for name in defaults(kind) if name not in reserved]
    for name in arguments:
        if name in reserved:
            raise sb.InputError(f"{kind.__name__}: the bridge sets {name!r}, so leave it out.")
        if name not in valid:
            hint = sb.nearest_choice(name, valid)
            raise sb.InputError(f"{kind.__name__} has no argument {name!r}. {hint}")


def build(kind: type, *first: Any, offered: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    """An instance with the `given` arguments, and those of the `offered` that it takes."""
    taken = {name: value for name, value in offered.items() if name in defaults(kind)}
    return kind(*first, **{**taken, **given})


@contextmanager
def trying(kind: type) -> Iterator[None]:
    """A library's complaint during a trial on toy rows is about the suite."""
    try:
        yield
    except ModuleNotFoundError as error:
        needed = str(error.name).partition(".")[0]
        raise sb.InputError(f"{kind.__name__} needs {needed}: pip install {needed}") from error
    except Exception as error:
        reason = " ".join(str(error).split())
        raise sb.InputError(f"{kind.__name__} cannot run on rows as given: {reason}") from error
