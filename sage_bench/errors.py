"""The errors that users see, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError


class InputError(Exception):
    """A suite, file or argument that the user has to correct. Commands exit with status 2."""


class MethodError(Exception):
    """A method broke its contract, so what it gave cannot be scored."""


class StorageError(Exception):
    """The disk or the network failed. What was finished is kept, and the same command resumes."""


def describe(error: BaseException) -> str:
    """Our own errors say it all. Any other needs its type, as in `KeyError: 'label'`."""
    if isinstance(error, InputError | MethodError | StorageError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def nearest_choice(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the valid choice closest to `name`, or else lists the choices."""
    valid = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(name.casefold(), valid, n=1, cutoff=0.5):
        return f"Did you mean {valid[close[0]]!r}?"
    if not valid:
        return "There is none to choose from."
    names = list(valid.values())
    shown = sorted(names) if len(names) <= 30 else [*names[:15], "...", *names[-15:]]
    return f"Choose from: {', '.join(shown)}."


def require(name: str, valid: Iterable[str], message: str) -> None:
    """Refuse a name that is not among `valid`, and offer the nearest."""
    if name not in (valid := list(valid)):
        raise InputError(f"{message} {name!r}. {nearest_choice(name, valid)}")


def refuse_url(path: Path | str) -> None:
    """Say so where a file that is not there is a URL, which a `Path` has mangled."""
    found = re.search(r"\b(https?|s?ftps?|s3|gs|hdfs):/+(.*)", Path(path).as_posix(), re.IGNORECASE)
    if found and not Path(path).exists():
        raise InputError(f"{found[1]}://{found[2]} is a URL. Download the file, and give its path.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write to {path}: {error.strerror}.") from error


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def explain(error: ValidationError, place: str, keys: Iterable[str] = ()) -> InputError:
    """The first fault that pydantic found in `place`, whose valid keys are `keys`."""
    faults = error.errors()
    fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        hint = nearest_choice(key, keys) if len(fault["loc"]) == 1 else ""
        return InputError(f"{place}: unknown key {key!r}. {hint}".strip())
    if fault["type"] == "missing":
        return InputError(f"{place}: the key {key!r} is required.")
    reason = fault["msg"].removeprefix("Value error, ")
    if not key:
        return InputError(f"{place}: {reason}")
    if fault["type"] == "value_error" and isinstance(fault["input"], dict):
        return InputError(f"{place}: {key}: {reason}")
    return InputError(f"{place}: {key} = {repr(fault['input'])[:60]}: {reason}")


@contextmanager
def citing(place: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Say which statement a fault is in."""
    try:
        yield
    except InputError as error:
        raise kind(f"{place}: {error}") from None
