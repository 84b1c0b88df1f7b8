"""`sage-bench init`."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer


def init(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="CSV, TSV, Parquet, xlsx or Zeek logs."),
    ],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column of classes.")],
    out: Annotated[Path, typer.Option(metavar="SUITE", help="The TOML file to write.")],
    benign: Annotated[str | None, typer.Option(metavar="VALUE", help="The harmless class.")] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="For a file with no header: a,b,c or a file that lists them."
        ),
    ] = None,
    more: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Another setting, such as test=day2.csv. Repeatable."
        ),
    ] = None,
) -> None:
    """Write a commented suite for your own file."""
    from sage_bench.errors import InputError, StorageError

    if out.exists() or out.is_symlink():
        raise InputError(f"{out} exists, and init overwrites nothing. Give another --out.")
    from sage_bench import starter

    paths = [str(file) for file in files]
    given = {"path": paths if paths[1:] else paths[0], "label": label, "benign": benign}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    settings |= {"columns": _names(columns)} if columns else {}
    settings |= dict(map(_setting, more or ()))
    try:
        made = starter.draft(settings, out)
    except InputError as error:
        how = "--columns a,b,c" if "`columns`" in str(error) else "--set KEY=VALUE"
        raise InputError(f"{error}{f' (With init: {how})' * ('`' in str(error))}") from error
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("x", encoding="utf-8") as file:
            file.write(made.text)
    except OSError as error:
        raise StorageError(f"Cannot write {out}: {error.strerror}.") from error
    data, table = made.data, made.data.table
    print(f"Read {len(data.y):,} rows: {len(data.features)} features, {len(data.classes)} classes.")
    for name, reason in table.drop.items():
        print(f"Dropped {name!r}: {reason}.")
    print(*table.notes, sep="\n", end="\n" * bool(table.notes))
    if table.benign is None:
        print("No class is plainly the harmless one. Name it with --benign, or in the suite.")
    print(f"Wrote {out}. Look it over, then: sage-bench run {quote(str(out))}")


def _names(columns: str) -> list[str]:
    """Names between commas or one a line, given as they are or in a file."""
    import os

    if os.path.isfile(columns):  # noqa: PTH113 (`Path` raises on a text too long for a name)
        columns = Path(columns).read_text(encoding="utf-8-sig")
    return [name.strip() for name in columns.replace(",", "\n").splitlines() if name.strip()]


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML or, failing that, plain text."""
    import tomli

    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"write KEY=VALUE, not {text!r}.", param_hint="--set")
    try:
        return key.strip(), tomli.loads(f"value = {value}")["value"]
    except tomli.TOMLDecodeError:
        return key.strip(), value
