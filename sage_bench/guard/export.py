"""From a run's folder to the guard of one system that it scored."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sage_bench.data.output import replacing
from sage_bench.engine.origin import RunRecord
from sage_bench.engine.runner import Progress, Run, silently
from sage_bench.errors import InputError, require
from sage_bench.guard import file
from sage_bench.guard.convert import convert
from sage_bench.results import CEILING, ORACLE, Results
from sage_bench.threats.valid import describe


def export(
    run: Path,
    system: str,
    out: Path,
    dataset: str | None = None,
    seed: int | None = None,
    radius: float | None = None,
    progress: Progress = silently,
    with_threshold: bool = True,
) -> file.Manifest:
    """Write the guard, once it has answered the test rows as the scored system does."""
    if out.exists() and not file.is_guard(out):
        raise InputError(f"--out {out} exists and is no guard. Name another file.")
    results = Results.load(run)
    dataset, seed, records = _scored(results, system, dataset, seed)
    calibrated = [record for record in records if record.get("threshold") is not None]
    if with_threshold and calibrated:  # scores at the system's own answers do not hold for it
        records, threshold = calibrated, calibrated[0]["threshold"]
    else:
        records, threshold = [r for r in records if r not in calibrated], None
    tracks_run = list(dict.fromkeys(record["track"] for record in records or calibrated))
    again = f"Run it again{f' ({results.command})' * bool(results.command)}, then export."
    if (origin := RunRecord.recall(results)) is None:
        raise InputError(
            f"The run in {run} was not made by this user on this machine, and results hold no "
            f"trained system. {again}"
        )
    planned = Run(
        origin.suite,
        data_dir=origin.data_dir,
        cache_dir=origin.cache_dir,
        datasets=[dataset],
        seeds=[seed],
        tracks=tracks_run,
        plugins=origin.plugins,
        device=origin.device,
    )
    (builder,), tracks = planned.plan.builders, planned.suite.tracks
    # A track may train selectors in its own way. The system is the one that most tracks scored.
    steps = {name: builder.on(name).systems[system] for name in planned.plan.tracks}
    keys = [step.key for step in steps.values()]
    step = max(steps.values(), key=lambda step: keys.count(step.key))
    if step.key[:16] not in origin.keys:
        raise InputError(
            f"The data, a plugin, a library or sage-bench has changed since the run. {again}"
        )
    execution, wanted = planned.execution, [builder.table, builder.split, step]
    if origin.device != "cpu" and not execution.done(step):
        raise InputError(f"{system!r} left the cache, and a GPU may not train its like. {again}")
    if missing := execution.missing(wanted):
        with progress(missing, {}) as watch:
            execution.run(wanted, watch)
    data, split, detector = execution.values(wanted)
    same = [name for name, other in steps.items() if other.key == step.key]
    defense = next((e.on(dataset) for e in planned.suite.defenses if e.name == system), None)
    if threshold is not None and len(split.classes) > 2:
        if radius:
            raise InputError(
                "--radius: a threshold over many classes has none. Add --no-threshold."
            )
    elif radius is None and defense is not None:
        radius = defense.build().proves()
    categories = [c.discreet(data.table.frame[c.name]) for c in split.space.categories]
    manifest = file.Manifest(
        format=1 if threshold is None else 2,
        threshold=threshold,
        card=file.Card(
            system=system,
            dataset=dataset,
            synthetic=data.table.synthetic,
            seed=seed,
            version=results.environment["sage-bench"],
            protocol=results.protocol,
            scaling=planned.suite.scaling,
            threats={name: tracks[name].dump() for name in same},
            constraints=describe(data).get("constraints"),
            scores=[record for record in records if record["track"] in same],
        ),
        classes=split.classes,
        benign=data.table.benign,
        space=split.space.model_copy(update={"categories": categories}),
        repairs=dict(data.table.repairs),
        layouts=list(data.table.layouts),
        members=[system],
        max_radius=radius or None,
        radius_in_range=False,
    )
    manifest, graphs = convert(detector, manifest, data.table.frame, split.test)
    with replacing(out) as target:
        file.write(target, manifest, graphs)
    return manifest


def _scored(
    results: Results, system: str, dataset: str | None, seed: int | None
) -> tuple[str, int, list[dict[str, Any]]]:
    """The dataset and seed that are meant, and the system's records on them."""
    if system in (ORACLE, CEILING):
        raise InputError(f"--system: {system!r} needs each row's true class, so it is no detector.")
    records: Sequence[Any] = [r for r in results.records if r.system not in (ORACLE, CEILING)]
    datasets = list(dict.fromkeys(record.dataset for record in records))
    if dataset is None and len(datasets) > 1:
        raise InputError(f"The run has several datasets. Add --dataset: {', '.join(datasets)}.")
    if dataset is not None:
        require(dataset, datasets, "--dataset: the run has no scores on")
        records = [record for record in records if record.dataset == dataset]
    require(system, (record.system for record in records), "--system: the run has no scores for")
    records = [record for record in records if record.system == system]
    seed = records[0].seed if seed is None else seed
    require(str(seed), (str(record.seed) for record in records), "--seed: the run has no seed")
    kept = [r.model_dump(exclude={"seed", "dataset", "system"}) for r in records if r.seed == seed]
    return records[0].dataset, seed, kept
