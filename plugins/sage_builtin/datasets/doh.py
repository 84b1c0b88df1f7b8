"""Tunnels in DNS over HTTPS: CertTA's packet sequences from CIRA-CIC-DoHBrw-2020."""

from __future__ import annotations

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError, model_validator

import sage_bench as sb
from sage_builtin.datasets.classes import two_classes
from sage_builtin.datasets.official import Target, on_github
from sage_builtin.datasets.sequences import measure
from sage_builtin.meters.choice import Given, constraints_for
from sage_builtin.meters.generated import sequences

if TYPE_CHECKING:
    import pandas as pd

FILES = ("valid.json", "test.json")
KINDS = ("normal", "DNS2TCP", "DNSCat2", "Iodine")
"""The classes, by their numbers in the files."""
NOTES = (
    "This is a sample: CertTA's validation and test flows, pooled. A flow is 30 to 100 packets of "
    "a connection, and the flows of one connection stay on one side of every split.",
    "Packet sizes are kept, though in this testbed the least of them alone tells tunnels.",
)


class Flow(BaseModel, defer_build=True):
    timestamp: Annotated[list[FiniteFloat], Field(min_length=1)]
    direction_length: list[int]
    """IP bytes, with the direction as their sign."""
    label: Annotated[int, Field(ge=0, lt=len(KINDS))]
    source_file: str
    """A capture, in a folder that is named after its connection."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(self.timestamp) != len(self.direction_length):
            raise ValueError("its times and sizes differ in number")
        return self


class Doh(sb.Dataset):
    """A sample of HTTPS flows with three kinds of DNS tunnel (Yan et al., USENIX Security 2025)."""

    origin = (
        "valid.json and test.json from dataset/CICDOH20/json of "
        "https://github.com/InspiringGroup-Lab/CertTA"
    )
    downloads = on_github(
        "InspiringGroup-Lab/CertTA",
        "b7708a588b28be4701e7c34450951b095bf0cb21",
        {
            "dataset/CICDOH20/json/valid.json": (
                "a1d226413b62d925378aabd4da2505dcbf267c6c9a4c8d7a3b368805e389d932"
            ),
            "dataset/CICDOH20/json/test.json": (
                "729f5de09bb7e0d6be44c2a92d7cdcde576fa58ac1dc3080426f12895d04f859"
            ),
        },
    )

    target: Target = "two-class"
    """Tell tunnels from normal traffic, or also the kinds of tunnel from each other."""
    drop: list[str] = Field(default=[])
    """Columns to leave out."""
    constraints: Given = "auto"
    """What a sender may do, as for `table`. By default it holds both ends of its tunnel."""

    def files(self, folder: Path) -> list[Path]:
        for home in (folder, folder.parent / "packets" / folder.name):
            if all((home / name).is_file() for name in FILES):
                return [home / name for name in FILES]
        fetch = f"sage-bench data fetch {folder.name} --data-dir {quote(str(folder.parent))}"
        raise sb.InputError(
            f"The {folder.name} files are not in {folder}. Run `{fetch}`, or get {self.origin} "
            "and put them there."
        )

    def load(self, folder: Path) -> sb.Table:
        import pandas as pd

        flows = self._flows(folder)
        frame = measure(packets := _packets(flows)).reset_index(drop=True)
        dropped = {sb.find_column(name, frame, "drop"): "the suite drops it" for name in self.drop}
        own = sb.Sender(meter=sequences(list(frame)), ends="both")
        frame[label := "type"] = pd.Categorical([KINDS[flow.label] for flow in flows])
        if self.target == "two-class":
            frame[label := "class"] = two_classes(frame["type"], "normal")
        connections = pd.Series([flow.source_file.rpartition("/")[0] for flow in flows])
        return sb.Table(
            frame,
            label,
            benign="normal",
            drop=dropped,
            attack_type="type",
            group=pd.factorize(connections)[0],
            files=FILES,
            sample=True,
            notes=NOTES,
            packets=packets,
            constraints=constraints_for(frame, self.constraints, [], own),
        )

    def _flows(self, folder: Path) -> list[Flow]:
        flows: list[Flow] = []
        reader = TypeAdapter(Annotated[list[Flow], Field(min_length=1)])
        for path in self.files(folder):
            with sb.File(path, path.name).open() as stream:
                try:
                    flows += reader.validate_json(stream.read())
                except ValidationError as error:
                    first = error.errors()[0]
                    place = "".join(f"[{part!r}]" for part in first["loc"])
                    raise sb.InputError(
                        f"it is not CertTA's list of flows. {place} {first['msg']}."
                    ) from None
        return flows


def _packets(flows: list[Flow]) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    counts = [len(flow.timestamp) for flow in flows]
    signed = np.concatenate([flow.direction_length for flow in flows])
    first = np.repeat([flow.direction_length[0] for flow in flows], counts)
    return pd.DataFrame(
        {
            "flow": np.repeat(np.arange(len(flows)), counts),
            "time": np.concatenate([flow.timestamp for flow in flows]),
            "size": abs(signed),
            "reply": (signed < 0) != (first < 0),
        }
    )
