"""`sage-bench init`."""

from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer

from sage_bench.cli import terminal


def init(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Tables of flows, Zeek logs or packet captures."),
    ],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column of classes.")],
    out: Annotated[Path, typer.Option(metavar="SUITE", help="The TOML file to write.")],
    benign: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="A harmless class, or a pattern of them. Repeatable."),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Your own model, as XGBoost's JSON or ONNX, to test too."
        ),
    ] = None,
    model_more: Annotated[
        list[str] | None,
        typer.Option("--model-set", metavar="KEY=VALUE", help="Such as threshold=0.8. Repeatable."),
    ] = None,
    columns: terminal.Columns = None,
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
    from sage_bench.cli import starter

    paths = [str(file) for file in files]
    given = {"path": paths if paths[1:] else paths[0], "label": label}
    settings: dict[str, Any] = given | terminal.settings(columns, more)
    if benign:
        also = settings.get("benign", [])
        settings["benign"] = [*benign, *(also if isinstance(also, list) else [also])]
    own = {"path": str(model)} | terminal.settings(None, model_more) if model else None
    with terminal.hinting("init"):
        made = starter.draft(settings, out, own)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("x", encoding="utf-8") as file:
            file.write(made.text)
    except OSError as error:
        raise StorageError(f"Cannot write {out}: {error.strerror}.") from error
    data, table = made.data, made.data.table
    terminal.say(
        f"Read {len(data.y):,} rows: {len(data.features)} features, {len(data.classes)} classes."
    )
    for name, reason in table.drop.items():
        terminal.say(f"Dropped {name!r}: {reason}.")
    for note in table.notes:
        terminal.say(note)
    if made.proposal:
        columns_read = made.proposal.constraints["columns"].items()
        listed = ", ".join(f"{name!r} as {key}" for key, name in columns_read)
        doubt = "" if made.proposal.sound else " That is in doubt, so `evasion` is commented out."
        terminal.say(f"No known flow meter wrote this. The suite proposes {listed}.{doubt}")
        for remark in made.proposal.remarks:
            terminal.say(remark)
    if table.benign is None:
        terminal.say(
            "No class is plainly the harmless one. Name it with --benign, or in the suite."
        )
    elif made.likely:
        listed = ", ".join(map(repr, made.likely))
        terminal.say(f"Counted as attacks: {listed}. If they are harmless, add them to `benign`.")
    if model:
        terminal.say(
            f"Use only rows that {model.name} was not trained on, or its scores will flatter it."
        )
    terminal.say(f"Wrote {out}. Look it over, then: sage-bench run {quote(str(out))}")
