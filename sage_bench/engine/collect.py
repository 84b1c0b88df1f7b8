"""From the steps that have run to `Results`."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pandas as pd

from sage_bench.engine.builder import StepBuilder
from sage_bench.engine.execution import Execution
from sage_bench.engine.plan import Measure, Plan
from sage_bench.engine.steps import closure, digest
from sage_bench.engine.suite import TrackEntry
from sage_bench.results import Results


def collect(
    plan: Plan, execution: Execution, tracks: list[str], command: str
) -> tuple[Results, dict[str, pd.DataFrame]]:
    """The results of the finished `tracks`, and the tables that they want saved beside them."""
    measures = [measure for measure in plan.measures if measure.track in tracks]
    records = []
    details: dict[tuple[Any, ...], dict[str, Any]] = {}
    tables = defaultdict(list)
    for measure in measures:
        if measure.step.key in execution.faults:
            continue
        finding = execution.value(measure.step)
        place = {key: getattr(measure, key) for key in ("dataset", "seed", "track", "system")}
        records += [place | record for record in finding.records]
        if finding.details:
            known = details.setdefault(tuple(place.values()), dict(place))
            notes = [*known.get("notes", ()), *finding.details.get("notes", ())]
            known.update(finding.details | ({"notes": notes} if notes else {}))
        for name, table in finding.tables.items():
            labels = {key: place[key] for key in ("dataset", "seed", "system")}
            tables[name].append(table.assign(**labels))
    suite, datasets = plan.suite.dump(), _datasets(plan, execution)
    results = Results.model_validate(
        {
            "format": 1,
            "suite": suite,
            "environment": plan.environment,
            "protocol": _protocol(suite, datasets),
            "command": command,
            "pending": [track for track in plan.tracks if track not in tracks],
            "methods": plan.methods(),
            "tracks": {name: _about(plan.suite.tracks[name]) for name in tracks},
            "datasets": datasets,
            "records": records,
            "details": list(details.values()),
            "timings": _timings(plan, execution, measures),
            "failures": _failures(execution, measures),
        }
    )
    return results, {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}


def _about(stated: TrackEntry) -> dict[str, str]:
    title = stated.track.title or f"The {stated.entry.name} track"
    return {"title": title, "about": stated.entry.method.summary, "metric": stated.track.metric}


def _datasets(plan: Plan, execution: Execution) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for builder in plan.builders:
        table, split = plan.descriptions(builder)
        if split.key not in execution.faults and table.key not in execution.faults:
            name = builder.dataset.name
            if name not in found:
                found[name] = {"name": name, "splits": []} | execution.value(table)
                found[name]["notes"] += _caveats(builder, len(found[name]["classes"]))
            entry = found[name]
            entry["splits"].append({"seed": builder.seed} | execution.value(split))
    return list(found.values())


def _caveats(builder: StepBuilder, classes: int) -> list[str]:
    attacks = (entry.on(builder.dataset.name) for entry in builder.suite.every_attack)
    caveats = {attack.name: attack.build().caveat(classes) for attack in attacks}
    return [f"Attack {name}: {caveat}" for name, caveat in caveats.items() if caveat]


def _protocol(suite: dict[str, Any], datasets: list[dict[str, Any]]) -> str:
    """A hash of all that decides a score, apart from the system and the seed."""
    tracks = {name: track | {"selectors": None} for name, track in suite["tracks"].items()}
    samples = [entry.get("max_rows") for entry in suite["datasets"]]
    shared = [suite[key] for key in ("scaling", "model", "attacks", "portfolio")]
    data = [[entry["digest"], entry.get("constraints")] for entry in datasets]
    return digest([data, samples, shared, tracks])


def _timings(plan: Plan, execution: Execution, measures: list[Measure]) -> list[dict[str, Any]]:
    """Steps of one name are added up. A cached step gives the time that it took when it ran."""
    totals: dict[tuple[Any, ...], dict[str, Any]] = {}
    for step in closure([*plan.loading, *(measure.step for measure in measures)]):
        if step.key not in execution.faults and (header := execution.cache.header(step.key)):
            place = {key: getattr(step, key) for key in ("dataset", "seed", "stage", "name")}
            place["cached"] = step.key not in execution.ran
            total = totals.setdefault(tuple(place.values()), place | dict.fromkeys(header, 0))
            for key, value in header.items():
                total[key] += value
    return list(totals.values())


def _failures(execution: Execution, measures: list[Measure]) -> list[dict[str, Any]]:
    failures: dict[tuple[Any, ...], dict[str, Any]] = {}
    for measure in measures:
        if measure.step.key in execution.faults:
            step, fault = execution.faults[measure.step.key]
            place = {"dataset": measure.dataset, "seed": measure.seed, "stage": step.stage}
            place |= {"name": step.name, "error": fault.message}
            missing = failures.setdefault(tuple(place.values()), place | {"missing": []})["missing"]
            if (label := f"{measure.track}: {measure.system}") not in missing:
                missing.append(label)
    return list(failures.values())
