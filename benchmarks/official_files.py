"""Files in the four datasets' official formats, with generated rows, at any size.

    python -m benchmarks.official_files DATA_DIR [NAME]... [--rows N]

The rows are synthetic: they serve to measure time and memory, and scores on them mean nothing.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage_builtin.datasets import sage_datasets
from sage_builtin.datasets.edge_iiotset import FLAGS

FILES = {
    "unsw-nb15": "UNSW_NB15_training-set.csv",
    "wustl-iiot": "wustl_iiot_2021.csv",
    "x-iiotid": "X-IIoTID dataset.csv",
    "edge-iiotset": "Edge-IIoTset dataset/Selected dataset for ML and DL/DNN-EdgeIIoT-dataset.csv",
}
CLASSES = {
    "unsw-nb15": "Normal,Generic,Exploits,Fuzzers,DoS,Reconnaissance,Analysis,Backdoor,Shellcode,"
    "Worms",
    "wustl-iiot": "normal,DoS,Reconn,CommInj,Backdoor",
    "x-iiotid": "Normal,RDOS,Reconnaissance,Weaponization,Lateral _movement,Exfiltration,Tampering,"
    "C&C,Exploitation,crypto-ransomware",
    "edge-iiotset": "Normal,DDoS_UDP,DDoS_ICMP,SQL_injection,Password,Vulnerability_scanner,"
    "DDoS_TCP,DDoS_HTTP,Uploading,Backdoor,Port_Scanning,XSS,Ransomware,MITM,Fingerprinting",
}
VALUES = {"proto": 131, "service": 13, "state": 7, "Proto": 8, "Protocol": 3, "Service": 17}
"""How many values a category has. Others have eight."""
BATCH = 50_000


def write(name: str, data_dir: Path, rows: int | None = None) -> Path:
    """Write `rows` rows, by default the official number, where the dataset `name` looks."""
    dataset = sage_datasets()[name]
    edition = dataset.editions[0]
    rows = rows or edition.official_rows
    path = data_dir / name / FILES[name]
    path.parent.mkdir(parents=True, exist_ok=True)
    classes = CLASSES[name].split(",")
    shares = 1 / np.arange(1, len(classes) + 1) ** 2
    random = np.random.default_rng(0)
    end = "\r\n" if name == "unsw-nb15" else "\n"
    with path.open("x", encoding="utf-8-sig" if end != "\n" else "utf-8", newline="") as file:
        file.write(edition.header + end)
        for start in range(0, rows, BATCH):
            y = random.choice(len(classes), min(BATCH, rows - start), p=shares / shares.sum())
            columns = [
                pa.array(classes).take(y)
                if column == dataset.kind
                else _cells(name, column, place, y, random)
                for place, column in enumerate(edition.columns)
            ]
            file.write(end.join(pc.binary_join_element_wise(*columns, ",").to_pylist()) + end)
    return path


def _cells(
    name: str, column: str, place: int, y: np.ndarray, random: np.random.Generator
) -> pa.Array:
    dataset, n = sage_datasets()[name], len(y)
    reason = dataset.drops.get(column, "")
    centre = np.random.default_rng(place).normal(size=20)[y]

    def spelt(values: np.ndarray, before: str = "", after: str = "") -> pa.Array:
        return pc.binary_join_element_wise(before, pa.array(values).cast(pa.string()), after, "")

    def sometimes(share: float, cells: pa.Array, otherwise: pa.Array | str) -> pa.Array:
        return pc.if_else(random.random(n) < share, cells, otherwise)

    if "label" in reason:
        return spelt((y > 0).astype(int))
    if "address" in reason:
        return spelt(random.integers(255, size=n), "192.168.0.")
    if column == "frame.time":
        return spelt(random.integers(10**8, 10**9, n), " 2021 22:14:30.", " ")
    heavy = np.exp(3 + centre + random.normal(size=n))
    kinds = (heavy / 10).astype(int) % VALUES.get(column, 8)
    if name == "edge-iiotset":  # a packet has few of the fields; absent ones are 0 or 0.0
        zero = pc.if_else(y == 0, "0", "0.0") if column in dataset.categories else "0.0"
        if column == "tcp.payload":
            return sometimes(0.2, spelt(random.integers(2**62, size=n), "4d51" * 220), zero)
        if column == "http.file_data":
            return sometimes(0.02, spelt(kinds, '"<a href=""x"">, ', "</a>" * 50 + '"'), zero)
        if column in dataset.categories:
            return sometimes(0.05, spelt(kinds, "value-"), zero)
        if reason:
            return sometimes(0.7, spelt(random.integers(2**32, size=n), after=".0"), zero)
        whole = (heavy > 30).astype(int) if column in FLAGS else heavy.astype(int)
        return sometimes(0.7 if column.startswith("tcp") else 0.05, spelt(whole, after=".0"), zero)
    if column in dataset.categories:
        return spelt(kinds, "" if column == "Proto" else "value-")
    cells = spelt(heavy.round(6) if place % 2 else heavy.astype(int))
    return sometimes(0.8, cells, "-") if name == "x-iiotid" and "bytes" in column else cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("names", nargs="*", default=list(FILES))
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    for each in arguments.names:
        print(write(each, arguments.data_dir, arguments.rows))
