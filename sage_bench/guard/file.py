"""A guard's file: an uncompressed zip archive of `guard.json` and ONNX graphs."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from sage_bench.data.layout import Layout
from sage_bench.data.repairs import Repair
from sage_bench.data.space import Space
from sage_bench.errors import InputError, explain, refuse_url

MANIFEST = "guard.json"
ROUTER = "router.onnx"
RADIUS = "radius.onnx"


class Card(BaseModel):
    """Where a guard came from, and what was measured of it."""

    system: str
    dataset: str
    synthetic: bool
    seed: int
    version: str
    """Of the sage-bench that made it."""
    protocol: str
    scaling: str
    """What epsilon is measured in."""
    threats: dict[str, dict[str, Any]]
    """The settings of each track that scored the system."""
    constraints: dict[str, Any] | None = None
    """What a sender controls and what valid traffic is, where the dataset says."""
    scores: list[dict[str, Any]]
    random: bool = False
    """The same row may get another answer next time."""
    rows_checked: int = 0
    agreement: float = 0
    """The share of those test rows on which the guard answered as the scored system did."""


class Manifest(BaseModel):
    format: Literal[1, 2]
    card: Card
    classes: list[str] = Field(min_length=2)
    benign: str | None
    space: Space
    repairs: dict[str, Repair]
    layouts: list[Layout]
    """How the training files were read. A file is read with the first that fits it."""
    members: list[str] = Field(min_length=1)
    """The defenses, in the order of the router's weights. Several need a router."""
    max_radius: float | None = None
    """The largest radius that the guard tries to prove, if it proves any."""
    radius_in_range: bool = True
    """Its proofs cover only changes that keep each number within its training range."""
    threshold: float | None = Field(default=None, allow_inf_nan=False)
    """From format 2: a row is an attack where its attack score exceeds this."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.threshold is None) != (self.format == 1) or (self.format == 2 and not self.benign):
            raise ValueError(
                "a guard of format 2, and no other, has a threshold and a benign class"
            )
        return self

    @property
    def member_graphs(self) -> list[str]:
        return [f"member-{k}.onnx" for k in range(len(self.members))]

    @property
    def graphs(self) -> list[str]:
        routed, proven = len(self.members) > 1, self.max_radius is not None
        return self.member_graphs + [ROUTER] * routed + [RADIUS] * proven


def write(target: IO[bytes], manifest: Manifest, graphs: Mapping[str, bytes]) -> None:
    """Equal guards give equal bytes: the members carry no date."""
    absent = {"threshold"} if manifest.threshold is None else set()
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in {
            MANIFEST: manifest.model_dump_json(indent=1, exclude=absent).encode(),
            **graphs,
        }.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read(path: Path) -> tuple[Manifest, dict[str, bytes]]:
    """Nothing is unpacked, so a guard never gives more bytes than its file has."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        packed = any(part.compress_type != zipfile.ZIP_STORED for part in parts)
        if packed or sum(part.compress_size for part in parts) > path.stat().st_size:
            raise InputError("its members are compressed or overlap.")
        manifest = Manifest.model_validate_json(archive.read(MANIFEST), strict=True)
        return manifest, {name: archive.read(name) for name in manifest.graphs}


def is_guard(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    return False


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in opening a guard is one message that names it."""
    refuse_url(path)
    place = f"{path} is not a whole guard of format 1 or 2"
    try:
        yield
    except ValidationError as error:
        raise explain(error, place) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # zipfile, protobuf and ONNX Runtime each have many of their own
        raise InputError(f"{place}: {' '.join(str(error).split())[:300]}") from error
