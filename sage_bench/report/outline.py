"""The order of a report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from sage_bench.report import (
    answer,
    claims,
    evasion,
    generic,
    provenance,
    transfer,
    views,
    worst_case,
)
from sage_bench.report.blocks import Block, Heading
from sage_bench.report.scores import Scores, by_track, declared
from sage_bench.results import Results

SECTIONS: dict[str, Callable[[list[Scores]], Iterable[Block]]] = {
    "transfer": transfer.section,
    "published": transfer.section,
    "worst-case": worst_case.section,
    "evasion": evasion.section,
}
"""The tracks with a section of their own, drawn from their scores on each dataset."""


def blocks(results: Results) -> Iterator[Block]:
    tracks, report = by_track(results), declared(results)
    yield Heading(f"sage-bench: {results.suite.get('name', 'results')}", level=1)
    yield from answer.section(tracks)
    yield from provenance.gaps(results)
    yield from provenance.remarks(results)
    leading = [view for view in report.views if view.lead and view.track in tracks]
    replayed = [tracks[name] for name in transfer.ABOUT if name in tracks]
    if leading := leading or [transfer.by_attack(track) for track in replayed[:1]]:
        yield Heading("Scores by attack")
    for view in leading:
        yield from views.draw(view, tracks[view.track], report.figures)
    for name, track in tracks.items():
        yield from SECTIONS.get(name, generic.section)(track)
    if others := [view for view in report.views if not view.lead and view.track in tracks]:
        yield Heading("Experiments")
    for view in others:
        yield from views.draw(view, tracks[view.track], report.figures)
    yield from claims.section(report.claims, tracks)
    yield from provenance.datasets(results)
    yield from provenance.failures(results)
    yield from provenance.reading(results)
