"""Checks of a dataset, on its own files."""

from sage_bench.data.output import file_hash
from sage_bench.data.split import split
from sage_bench.data.table import Labelled, Table, label
from sage_bench.engine.checks.trial import Trial, expect
from sage_bench.engine.job import isolated
from sage_bench.threats.valid import constrained


def _load(trial: Trial) -> Labelled:
    table = trial.call("load", trial.folder)
    expect(isinstance(table, Table), "Return an sb.Table from load.")
    return constrained(label(table))


def shapes(trial: Trial) -> None:
    table = _load(trial).table
    for name, values in {"test": table.test, "group": table.group}.items():
        expect(
            values is None or len(values) == len(table.frame),
            f"Give Table.{name} one value for each row of the frame.",
        )


def finite_output(trial: Trial) -> None:
    with isolated(0):
        rows = split(_load(trial), max_rows=10_000).train
    expect(rows.x.isfinite().all(), "Some numbers overflow once scaled. Drop or rescale them.")


def same_seed(trial: Trial) -> None:
    expect(
        _load(trial).table.frame.equals(_load(trial).table.frame),
        "Two loads differ. Sort the files that you read, and seed any generator from a parameter.",
    )


def inputs_unchanged(trial: Trial) -> None:
    before = {path: file_hash(path) for path in trial.method.files(trial.folder)}
    _load(trial)
    expect(
        before == {path: file_hash(path) for path in trial.method.files(trial.folder)},
        "load changed its own files. Write anything that you unpack to a temporary folder.",
    )


CHECKS = [shapes, finite_output, same_seed, inputs_unchanged]
