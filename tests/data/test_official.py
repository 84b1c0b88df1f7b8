"""The four published datasets, on generated files in their formats and on real samples."""

import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sage_bench as sb
from benchmarks.official_files import FILES, write
from sage_bench.data.table import label
from sage_builtin.datasets import sage_datasets
from sage_builtin.datasets.unsw_nb15 import PARTITIONS, RAW

DATASETS = sage_datasets()


def load(name, root, **settings):
    return label(DATASETS[name](**settings).load(root / name))


@pytest.mark.parametrize(
    ("name", "features", "classes"),
    [("unsw-nb15", 42, 2), ("wustl-iiot", 38, 5), ("x-iiotid", 56, 10), ("edge-iiotset", 38, 15)],
)
def test_a_download_is_read_once_however_it_was_unpacked(tmp_path, name, features, classes):
    path = write(name, tmp_path, 2000)
    folder = tmp_path / name
    with zipfile.ZipFile(folder / "archive.zip", "w") as archive:
        archive.write(path, FILES[name])
        archive.writestr(f"__MACOSX/._{path.name}", b"\0\5\x16\7")
    (folder / "features.csv").write_bytes(b"No.,Name,Description\n1,dur,It\x92s the duration\n")
    (folder / "Readme.txt").write_text("Cite us.")
    assert DATASETS[name]().files(folder) == [path]
    data = load(name, tmp_path)
    assert (len(data.y), len(data.features), len(data.classes)) == (2000, features, classes)
    assert data.classes[0] == "normal"
    assert data.table.partition is None
    path.unlink()
    assert DATASETS[name]().files(folder) == [folder / "archive.zip"]
    pd.testing.assert_frame_equal(load(name, tmp_path).table.frame, data.table.frame)
    assert load(name, tmp_path, target="two-class").classes == ["normal", "attack"]


@pytest.mark.parametrize("name", FILES)
def test_missing_files_are_named_with_where_to_get_and_put_them(tmp_path, name):
    with pytest.raises(sb.InputError, match="https://") as error:
        DATASETS[name]().files(tmp_path / name)
    assert str(tmp_path / name) in str(error.value)


def test_a_damaged_file_is_not_passed_over(tmp_path):
    path = write("unsw-nb15", tmp_path, 50)
    path.with_name("test.csv").write_text(f"{PARTITIONS.header}\n{path.read_text()[-900:]}")
    with pytest.raises(sb.InputError, match=r"test\.csv"):
        DATASETS["unsw-nb15"]().files(path.parent)


def test_a_partition_is_known_by_its_rows_not_its_name(tmp_path, monkeypatch):
    kinds = pd.read_csv(write("unsw-nb15", tmp_path, 300))["attack_cat"]
    parts = {"training": (900, 100), "testing": (300, (kinds == "Normal").sum())}
    monkeypatch.setattr(DATASETS["unsw-nb15"], "editions", [replace(PARTITIONS, parts=parts)])
    assert load("unsw-nb15", tmp_path).table.partition == "testing"


def test_raw_unsw_files_give_the_partitions_columns(tmp_path):
    row = dict.fromkeys(RAW.columns, "2") | {"proto": "tcp", "sport": "0xc0a8", "ct_ftp_cmd": " "}
    kinds = ["", " Fuzzers ", " Fuzzers", "Backdoors", "Backdoor"]
    (tmp_path / "unsw-nb15").mkdir()
    lines = [",".join((row | {"attack_cat": kind}).values()) for kind in kinds]
    (tmp_path / "unsw-nb15" / "UNSW-NB15_1.csv").write_text("\n".join(lines))
    data = load("unsw-nb15", tmp_path, target="many-class")
    assert data.describe()["classes"] == {"normal": 1, "Backdoor": 2, "Fuzzers": 2}
    assert set(data.features) == set(PARTITIONS.columns) - {"id", "attack_cat", "label"}
    assert data.table.frame.loc[0, ["rate", "ct_ftp_cmd"]].tolist() == [1.5, 0]
    assert "rate" not in load("unsw-nb15", tmp_path, drop=["Rate"]).table.frame


def test_edge_reads_one_edition_and_one_spelling_of_zero(tmp_path):
    dnn = write("edge-iiotset", tmp_path, 400)
    lines = dnn.read_text().splitlines(keepends=True)
    dnn.with_name("ML-EdgeIIoT-dataset.csv").write_text("".join([lines[0], *lines[-100:]]))
    dnn.with_name("XSS_attack.csv").write_text("".join([lines[0], *lines[100:150]]))
    sizes = [len(load("edge-iiotset", tmp_path, edition=e).y) for e in (None, "ml", "captures")]
    assert sizes == [400, 100, 50]
    dnn.with_name("ML-EdgeIIoT-dataset.csv").unlink()
    with pytest.raises(sb.InputError, match="holds the edition 'dnn', and not 'ml'"):
        load("edge-iiotset", tmp_path, edition="ml")
    assert {"0", "0.0"} < set(pd.read_csv(dnn, dtype=str)["mqtt.topic"])
    topics = load("edge-iiotset", tmp_path).table.frame["mqtt.topic"]
    assert [topic for topic in topics.unique() if topic.startswith("0")] == ["0"]


def test_drops_can_be_overruled(tmp_path):
    write("wustl-iiot", tmp_path, 200)
    features = load("wustl-iiot", tmp_path, keep=["dport"], drop=["sTtl"]).features
    assert {"Dport", "sTtl", "IdleTime"} & set(features) == {"Dport"}
    with pytest.raises(sb.InputError, match="Did you mean 'Dport'"):
        DATASETS["wustl-iiot"](keep=["Dprt"]).files(tmp_path / "wustl-iiot")


@pytest.mark.parametrize(
    ("name", "rows", "normal", "partition"),
    [
        ("unsw-nb15", 82_332, 37_000, "testing"),
        ("wustl-iiot", 999, 924, None),
        ("x-iiotid", 1_672, 844, None),
        ("edge-iiotset", 12_229, 9_999, None),
    ],
)
def test_real_samples_keep_every_row(data_dir, name, rows, normal, partition):
    data = load(name, data_dir)
    assert (len(data.y), (data.y == 0).sum(), data.table.partition) == (rows, normal, partition)


def test_real_cells_equal_what_pandas_reads(data_dir):
    ours = load("x-iiotid", data_dir).table.frame.select_dtypes("number")
    theirs = pd.read_csv(data_dir / "x-iiotid" / "X-IIoTID.csv", na_values=["-", "#DIV/0!"])
    np.testing.assert_allclose(ours, theirs[ours.columns].astype(float), rtol=1e-12)


def test_synthetic_rows_are_seeded_and_related(tmp_path):
    table = load("synthetic", tmp_path, rows=500).table
    assert table.synthetic
    assert table.frame.equals(load("synthetic", tmp_path, rows=500).table.frame)
    assert not table.frame.equals(load("synthetic", tmp_path, rows=500, seed=1).table.frame)
    np.testing.assert_allclose(table.frame.eval("src_mean * src_packets"), table.frame["src_bytes"])
    assert len(load("synthetic", tmp_path, rows=200, target="many-class").classes) == 5
