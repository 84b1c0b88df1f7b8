"""What a run stood on and what it lacks: its datasets, its failures and its environment."""

from __future__ import annotations

from collections.abc import Iterator

from sage_bench.report.blocks import Block, Cell, Code, Heading, Table, Text, counted, listed
from sage_bench.report.scores import field, label
from sage_bench.results import DatasetInfo, Results


def gaps(results: Results) -> Iterator[Block]:
    """A warning, to stand beside the answer."""
    if results.pending:
        yield Text(f"Unfinished: the run had yet to do {listed(results.pending)}.", console=True)
    if results.failures:
        steps = counted(len(results.failures), "step")
        yield Text(f"Incomplete: {steps} failed, so some scores are missing (n/a).", console=True)


def remarks(results: Results) -> Iterator[Block]:
    """Why a track has no scores on a dataset, and what else it wants known."""
    said = []
    for detail in results.details:
        track, dataset = detail.track, detail.dataset
        if reason := field(detail, "skipped"):
            said.append(f"The {track} track left out {dataset}: {reason}")
        said += [f"In {track} on {dataset}, {note}" for note in field(detail, "notes") or ()]
    yield from (Text(text, console=True) for text in dict.fromkeys(said))


def failures(results: Results) -> Iterator[Block]:
    if results.failures:
        yield Heading("What is missing")
        rows: list[list[Cell]] = [
            [f.dataset, str(f.seed), f"{f.stage} {f.name}", f.error, ", ".join(f.missing)]
            for f in results.failures
        ]
        note = (
            "A system that lacks any score of an average gets no average. An attack that failed "
            "for every system is left out of all averages."
        )
        columns = ["Dataset", "Seed", "Step", "Error", "Scores missing"]
        yield Table("failures", "Steps that failed", columns, rows, note)


def datasets(results: Results) -> Iterator[Block]:
    yield Heading("Datasets")
    for dataset in results.datasets:
        yield Heading(label(results, dataset), level=3)
        yield from (Text(fact, bullet=True) for fact in _facts(dataset))


def _facts(dataset: DatasetInfo) -> Iterator[str]:
    if dataset.synthetic:
        yield "These rows are synthetic: generated, not captured."
    if dataset.files:
        yield f"Files read: {', '.join(dataset.files)}."
    count = f"Rows read: {dataset.rows_read:,}"
    if dataset.official_rows:
        share = 100 * dataset.rows_read / dataset.official_rows
        count += f" of the official {dataset.official_rows:,} ({share:.3g}%)"
    yield count + (f": the whole {dataset.partition} partition." if dataset.partition else ".")
    yield f"Features: {dataset.features:,}."
    yield f"Classes: {', '.join(f'{name} ({n:,})' for name, n in dataset.classes.items())}."
    for split in dataset.splits:
        sizes = ", ".join(f"{n:,} {part}" for part, n in split.rows.items())
        overlap = f"{split.overlap:,} test rows have the features of a training row"
        yield f"Split with seed {split.seed}: {sizes}; {overlap}."
        if split.distinct is not None and split.distinct < split.rows["test"]:
            yield f"Distinct test rows with seed {split.seed}: {split.distinct:,}."
        if split.untested:
            yield f"Classes with no test row with seed {split.seed}: {', '.join(split.untested)}."
    reasons: dict[str, list[str]] = {}
    for column, reason in dataset.dropped.items():
        reasons.setdefault(reason, []).append(column)
    for reason, names in reasons.items():
        yield f"Dropped {', '.join(names)}: {reason.rstrip('.')}."
    yield from dataset.notes


def reading(results: Results) -> Iterator[Block]:
    yield Heading("About this report")
    yield Text(
        "With several seeds, a score is their mean ± half its 95% interval (Student's t). Bold "
        "marks a system that beats each other one there in a paired t-test at 5%. One seed, a "
        "sample and synthetic data get no bold. A rate has its 95% interval in brackets, which "
        "covers both its rows and its seeds. The folder tables holds every table as CSV and LaTeX."
    )
    environment = results.environment
    made = f"Made by sage-bench {environment.get('sage-bench')} on {environment.get('device')}"
    made += f", with {results.suite.get('scaling')} scaling; protocol {results.protocol[:12]}."
    yield Text([made, *([" Command: ", Code(results.command)] if results.command else [])])
