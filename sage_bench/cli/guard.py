"""`sage-bench export` and `sage-bench predict`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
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
    threshold: Annotated[
        bool, typer.Option(help="Carry the threshold that the evasion track set, if it ran.")
    ] = True,
) -> None:
    """Write a system that a run scored as one file to deploy."""
    from sage_bench.cli import progress
    from sage_bench.guard.export import export

    manifest = export(run, system, out, dataset, seed, radius, progress.watching, threshold)
    card = manifest.card
    rows = f"{card.dataset} (synthetic rows)" if card.synthetic else card.dataset
    terminal.say(
        f"Wrote {out} ({out.stat().st_size / 1e6:.2f} MB): {system} on {rows}, seed {card.seed}."
    )
    terminal.say(
        f"It answers as the scored system does on {card.agreement:.2%} of {card.rows_checked:,} "
        f"test rows{'; both draw at random' if card.random else ''}."
    )
    if manifest.threshold is not None:
        terminal.say(
            f"It raises an alarm where `attack_score` exceeds {manifest.threshold:.4g}, which gave "
            f"{card.scores[0]['false_alarm_rate']:.2%} false alarms on the test rows."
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
    """Give a guard's answer for each row of a file or a live pipe, in order."""
    from sage_bench.data.layout import Layout
    from sage_bench.data.pipes import Pipe
    from sage_bench.guard import verdicts
    from sage_bench.guard.runtime import Guard

    piped = Path("-")
    if out != piped:
        verdicts.require_replaceable(out, Path("/dev/stdin") if file == piped else file)
    layout = Layout.parse(terminal.settings(columns, more), "--set")
    with terminal.hinting("predict"), ExitStack() as stack:
        source: Any = file
        if file == piped:
            source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        elif file.is_fifo() or file.is_char_device():
            source = stack.enter_context(file.open("rb", buffering=0))
        signals: list[int] = []
        if live := source is not file and not source.seekable():
            source = Pipe(source, partial(bool, signals := stack.enter_context(_interrupts())))
        answers = Guard.load(guard).stream(source, layout, keep or (), terminal.complain)
        tally = verdicts.write(answers, None if out == piped else out, live)
    if out != piped:
        counts = [f"{count:,} {name}" for name, count in tally.classes.most_common()]
        counts += [f"{tally.errors:,} with no verdict"] * bool(tally.errors)
        terminal.say(f"Wrote {tally.rows:,} rows to {out}: {', '.join(counts) or 'the header'}.")
    if tally.errors:
        terminal.complain(
            f"error: {tally.errors:,} of {tally.rows:,} rows have no verdict, and say why in the "
            f"column 'error'. The first: {tally.first_error}"
        )
    raise typer.Exit(128 + signals[0] if signals else int(tally.errors > 0))


@contextmanager
def _interrupts() -> Iterator[list[int]]:
    """The first Ctrl-C or `kill` is only noted here, so that rows on their way are answered."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if noted:
            raise KeyboardInterrupt
        noted.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
