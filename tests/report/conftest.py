import io

import pytest
from rich.console import Console

from sage_bench import report
from sage_bench.results import Results

EPSILONS = [0.01, 0.1, 0.2, 0.3]
ATTACKS = ["fgsm", "pgd"]
TRACKS = {
    "transfer": {"train_eps": 0.1, "test_eps": [0.1, 0.3], "same_rows": False},
    "worst-case": {"eps": EPSILONS, "max_rows": 2000, "battery": 1, "steps": 20},
    "evasion": {"max_rows": 10_000},
}
CONDITIONS = {
    "transfer": [{"attack": a, "eps": eps} for a in ATTACKS for eps in (0.1, 0.3)],
    "worst-case": [{"attack": "worst", "eps": eps, "flags": []} for eps in EPSILONS],
    "evasion": [{"attack": "worst", "eps": None, "budget": b} for b in ("small", "unlimited")],
}
METRICS = ["macro_f1", "accuracy", "balanced_accuracy", "detection_rate"]
CLEAN_SCORE = 0.95


def build(scores, tracks=("transfer",), seeds=None, selectors=(), **dataset):
    """Results, as plain JSON, in which each system has the given score for each seed."""
    seeds = seeds or list(range(len(next(iter(scores.values())))))
    name = dataset.setdefault("name", "plant")
    named = [system for system in scores if system not in ("none", "oracle", "ceiling")]
    kinds = {system: "selectors" if system in selectors else "defenses" for system in named}
    records, details = [], []
    for track in tracks:
        for system, values in scores.items():
            for seed, value in zip(seeds, values, strict=True):
                place = {"dataset": name, "seed": seed, "track": track, "system": system}
                details.append(place | {"row_ms": 0.5, "batch_ms": 0.002})
                place |= {"rows": 500, "false_alarm_rate": 0.04}
                clean = {"attack": "clean", "eps": 0.0} | dict.fromkeys(METRICS, CLEAN_SCORE)
                attacked = [c | dict.fromkeys(METRICS, value) for c in CONDITIONS[track]]
                records += [place | r for r in [clean] * (system != "ceiling") + attacked]
    splits = [{"seed": s, "rows": {"test": 500}, "overlap": 0, "digest": f"s{s}"} for s in seeds]
    data = {"synthetic": False, "rows_read": 5000, "classes": {"normal": 3000, "attack": 2000}}
    lists = {
        kind: [{"name": s, "use": s} for s in named if kinds[s] == kind]
        for kind in ("defenses", "selectors")
    }
    suite = {"name": "trial", "seeds": seeds, "scaling": "standard", "model": {"epochs": 50}}
    suite |= lists | {
        "datasets": [{"name": name, "use": "table"}],
        "attacks": [{"name": attack, "use": attack} for attack in ATTACKS],
        "portfolio": [entry["name"] for entry in lists["defenses"]],
        "tracks": {track: dict(TRACKS[track]) for track in tracks},
    }
    origin = {"package": "shield", "version": "1.2", "code": "c0de"}
    return {
        "format": 1,
        "suite": suite,
        "environment": {"sage-bench": "0.1.0", "code": "c0re", "device": "cpu"},
        "command": "sage-bench run trial",
        "methods": [{"kind": kinds[s], "name": s, "use": s} | origin for s in named],
        "datasets": [data | {"digest": "d1", "splits": splits} | dataset],
        "records": records,
        "details": details,
        "timings": [],
    }


@pytest.fixture(scope="session")
def make():
    return build


@pytest.fixture
def markdown(tmp_path):
    """Writes the report of results given as plain JSON, and gives its text."""

    def write(results):
        report.write(Results.model_validate(results), tmp_path)
        return (tmp_path / "report.md").read_text(encoding="utf-8")

    return write


@pytest.fixture
def printed():
    def show(results, width=100):
        console = Console(file=io.StringIO(), width=width)
        report.show(Results.model_validate(results), console)
        return console.file.getvalue()

    return show


@pytest.fixture
def command(capsys):
    """Runs sage-bench, and gives its exit status, output and errors."""
    from sage_bench.cli import main

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code, *capsys.readouterr()

    return run
