"""`sage-bench export` and `sage-bench predict`."""

import io
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from sage_bench.cli import terminal


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The folder that `run` wrote.")],
    system: Annotated[str, typer.Option(metavar="NAME", help="A defense or selector.")],
    out: Annotated[Path, typer.Option(metavar="GUARD", help="The file to write.")],
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed where the run has several.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="[default: the first]")] = None,
    radius: Annotated[
        float | None,
        typer.Option(
            min=0, max=1000, metavar="EPS", help="Prove each row's radius up to this; 0 for none."
        ),
    ] = None,
) -> None:
    """Write a system that a run scored as one file to deploy."""
    from sage_bench.cli import progress
    from sage_bench.guard.export import export

    card = export(run, system, out, dataset, seed, radius, progress.watching).card
    rows = f"{card.dataset} (synthetic rows)" if card.synthetic else card.dataset
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.2f} MB): {system} on {rows}, seed {card.seed}.")
    print(
        f"It answers as the scored system does on {card.agreement:.2%} of {card.rows_checked:,} "
        f"test rows{'; both draw at random' if card.random else ''}."
    )


def predict(
    guard: Annotated[Path, typer.Argument(metavar="GUARD", help="A file that `export` wrote.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Raw rows; - for standard input.")],
    out: Annotated[
        Path, typer.Option(metavar="CSV", help="The file to write; - for standard output.")
    ] = Path("-"),
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column beside the answers. Repeatable."),
    ] = None,
    columns: terminal.Columns = None,
    more: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="separator, decimal, encoding or sheet."),
    ] = None,
) -> None:
    """Give a guard's answer for each row of a file, in order."""
    from sage_bench.data.layout import Layout
    from sage_bench.errors import InputError
    from sage_bench.guard.runtime import Guard
    from sage_bench.output import replacing
    from sage_bench.spreadsheet import write_csv

    piped = Path("-")
    source: Any = sys.stdin.buffer if file == piped else file
    for given in (guard, Path("/dev/stdin") if file == piped else file):
        if out != piped and out.is_file() and given.exists() and out.samefile(given):
            raise InputError(f"--out {out} is an input of this command. Name another file.")
    settings = terminal.settings(columns, more)
    layout = Layout.parse(settings, "--set") if settings else None
    loaded, counts = Guard.load(guard), None
    with terminal.hinting("predict"), ExitStack() as stack:
        target = sys.stdout.buffer if out == piped else stack.enter_context(replacing(out))
        for answers in loaded.stream(source, layout, keep or (), terminal.complain):
            write_csv(answers, text := io.StringIO(), header=counts is None)
            target.write(text.getvalue().encode())
            target.flush()
            found = answers["prediction"].value_counts()
            counts = found if counts is None else counts.add(found, fill_value=0)
    if out != piped and counts is not None:
        listed = [f"{n:,.0f} {name}" for name, n in counts.sort_values(ascending=False).items()]
        print(f"Wrote {counts.sum():,.0f} rows to {out}: {', '.join(listed) or 'the header'}.")
