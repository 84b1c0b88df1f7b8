"""`results.json`: everything that a run measured. Reports and leaderboards are views of it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sage_bench.errors import InputError, explain, refuse_url

if TYPE_CHECKING:
    import pandas as pd

UNDEFENDED = "none"
ORACLE = "oracle"
CEILING = "ceiling"
CLEAN = "clean"
WORST = "worst"
RESERVED = (UNDEFENDED, ORACLE, CEILING, CLEAN, WORST)

Fraction = Annotated[float, Field(ge=0, le=1)]
Stage = Literal["load", "train", "attack", "select", "evaluate"]


class Part(BaseModel):
    """A part of the results. Tracks add fields of their own, and readers keep them."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Record(Part):
    """One system's scores under one attack at one epsilon."""

    dataset: str
    seed: int
    track: str
    system: str
    attack: str
    eps: float | None
    rows: int
    macro_f1: Fraction | None = None
    accuracy: Fraction | None = None
    balanced_accuracy: Fraction | None = None
    certified_accuracy: Fraction | None = None


class Detail(Part):
    """What a track learnt about a system besides its scores, such as its latency."""

    dataset: str
    seed: int
    track: str
    system: str


class SplitInfo(Part):
    seed: int
    rows: dict[str, int]
    distinct: int | None = None
    """How many test rows are left if rows with identical features count once."""
    untested: list[str] = Field(default=[])
    """Classes with no test row, such as one whose rows are all identical."""
    overlap: int
    digest: str


class DatasetInfo(Part):
    name: str
    synthetic: bool
    rows_read: int
    classes: dict[str, int]
    benign: str | None = None
    features: int = 0
    files: list[str] = Field(default=[])
    official_rows: int | None = None
    partition: str | None = None
    sample: bool = False
    """The rows are a part of a dataset whose size is not known."""
    dropped: dict[str, str] = Field(default={})
    notes: list[str] = Field(default=[])
    digest: str = ""
    """A hash of the features and classes read, whatever files they were in."""
    splits: list[SplitInfo] = Field(default=[])


class MethodInfo(Part):
    """Where an entry's code came from."""

    kind: str
    name: str
    use: str
    package: str
    version: str
    code: str


class TrackInfo(Part):
    """What a report needs to show a track whose plugin it lacks."""

    title: str
    about: str
    metric: str


class Timing(Part):
    dataset: str
    seed: int
    stage: Stage
    name: str
    rows: int
    seconds: float
    cached: bool


class Failure(Part):
    """A step that raised, and the `track: system` scores that are missing because of it."""

    dataset: str
    seed: int
    stage: Stage
    name: str
    error: str
    missing: list[str]


class Results(Part):
    format: Literal[1]
    suite: dict[str, Any]
    environment: dict[str, Any]
    protocol: str = ""
    """A hash of all that decides a score, apart from the system and the seed."""
    command: str = ""
    pending: list[str] = Field(default=[])
    """Tracks that the run had yet to finish when it wrote this."""
    methods: list[MethodInfo] = Field(default=[])
    tracks: dict[str, TrackInfo] = Field(default={})
    datasets: list[DatasetInfo]
    records: list[Record]
    details: list[Detail] = Field(default=[])
    timings: list[Timing]
    failures: list[Failure] = Field(default=[])

    @classmethod
    def load(cls, path: Path | str) -> Results:
        """Read a `results.json`, or the one in a run's folder."""
        refuse_url(path)
        path = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        try:
            return cls.model_validate_json(path.read_bytes(), strict=True)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValidationError as error:
            raise explain(error, f"{path} is not a results file of format 1") from error

    def frame(self) -> pd.DataFrame:
        """The records, one to a row."""
        import pandas as pd

        rows = [record.model_dump() for record in self.records]
        return pd.DataFrame(rows, columns=None if rows else list(Record.model_fields))
