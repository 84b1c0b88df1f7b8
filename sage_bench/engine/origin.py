"""What `export` needs to find a run's systems again.

It is kept in the user's own state folder. In the run's folder it would tell others this machine's
paths, and results from a stranger could name plugin files and pickles to load.
"""

from __future__ import annotations

from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel

from sage_bench.engine.plan import Plan
from sage_bench.results import Results


class RunRecord(BaseModel):
    suite: dict[str, Any]
    data_dir: Path
    cache_dir: Path
    plugins: list[Path]
    device: str
    keys: list[str]
    """The start of the key of each system that was scored."""

    @classmethod
    def of(cls, plan: Plan, cache_dir: Path, plugins: list[Path]) -> RunRecord:
        systems = (
            s for b in plan.builders for track in plan.tracks for s in b.on(track).systems.values()
        )
        return cls(
            suite=plan.suite.dump(private=True),
            data_dir=plan.data_dir.absolute(),
            cache_dir=cache_dir,
            plugins=plugins,
            device=plan.device,
            keys=sorted({step.key[:16] for step in systems}),
        )

    def remember(self, results: Results) -> None:
        """A home that cannot be written to costs the export, never the run."""
        with suppress(OSError):
            path = _path(results)
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def recall(cls, results: Results) -> RunRecord | None:
        with suppress(OSError, ValueError):
            return cls.model_validate_json(_path(results).read_bytes())
        return None


def _path(results: Results) -> Path:
    name = sha256(results.model_dump_json(include={"records", "timings"}).encode()).hexdigest()
    return platformdirs.user_state_path("sage-bench") / "runs" / f"{name}.json"
