"""ToN-IoT, CIC-IDS2017, LUFlow, Westermo and DoH, on generated files and on the real ones."""

import hashlib
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

import sage_bench as sb
from sage_bench.data.table import label
from sage_builtin.datasets import sage_datasets
from sage_builtin.datasets.sequences import measure

DATASETS = sage_datasets()
REAL = {
    "ton-iot": (50_000, 161_043, 10, 18),
    "cic-ids2017": (7_500, 38_419, 16, 82),
    "luflow": (334_023, 190_335, 2, 8),
    "westermo": (33_723, 1_681, 8, 48),
    "doh": (600, 600, 4, 25),
}
"""Normal rows, attack rows, types and features."""


def load(name, root, **settings):
    return label(DATASETS[name](**settings).load(root / name))


def write(root, name, file="flows.csv", **columns):
    """A file of the dataset with these columns, and 1 in all others."""
    (root / name).mkdir(exist_ok=True)
    frame = pd.DataFrame(columns).reindex(columns=DATASETS[name].editions[0].columns, fill_value=1)
    frame.to_csv(root / name / file, index=False)


def write_doh(folder, *flows):
    folder.mkdir(parents=True)
    usual = {"timestamp": [0, 1], "direction_length": [60, -40], "label": 0, "source_file": "a/1"}
    (folder / "valid.json").write_text(json.dumps([usual]))
    (folder / "test.json").write_text(json.dumps([usual | flow for flow in flows]))


@pytest.mark.parametrize("name", REAL)
def test_missing_files_are_named_with_how_to_fetch_them(tmp_path, name):
    with pytest.raises(sb.InputError, match=f"sage-bench data fetch {name} .*https://"):
        DATASETS[name]().files(tmp_path / name)


def test_luflow_tests_on_the_winter_whatever_digits_a_time_has_lost(tmp_path):
    july, winter = [1594168228968772, 15941682287, 1594168228000001], [160807689942, 16098763979301]
    kinds = ["benign", "malicious", "outlier", "benign", "malicious"]
    write(tmp_path, "luflow", time_start=july + winter, label=kinds, bytes_in=range(5))
    for target, attack in (("two-class", "attack"), ("many-class", "malicious")):
        data = load("luflow", tmp_path, target=target)
        assert (data.classes, data.y.tolist()) == (["normal", attack], [0, 1, 0, 1])
    assert data.table.frame["bytes_in"][data.table.test].tolist() == [3, 4]
    assert any(note.startswith("1 rows that the authors left") for note in data.table.notes)
    write(tmp_path, "luflow", time_start=july, label=kinds[:3])
    with pytest.raises(sb.InputError, match="later ones to test on"):
        load("luflow", tmp_path)


def test_westermo_reads_one_tap_and_calls_no_mishap_an_attack(tmp_path):
    kinds = ["Normal", "BAD-MISCONF", "BAD-MISCONF-DUPLICATION", "GOOD-SSH", "BAD-SSH", "BAD-MITM"]
    write(tmp_path, "westermo", "output_bottom.csv", NST_M_Label=kinds)
    write(tmp_path, "westermo", "output_right.csv", NST_M_Label=kinds[::-1])
    assert load("westermo", tmp_path).y.tolist() == [0, 0, 0, 0, 1, 1]
    data = load("westermo", tmp_path, target="many-class")
    assert data.describe()["classes"] == {"normal": 4, "BAD-MITM": 1, "BAD-SSH": 1}
    assert data.table.frame[data.table.attack_type].tolist() == ["normal", *kinds[1:]]
    assert not [name for name in data.features if "Label" in name]


def test_an_attempt_is_no_attack_and_ports_are_held_but_no_features(tmp_path):
    write(tmp_path, "cic-ids2017", Label=["BENIGN", "Botnet - Attempted", "Botnet"])
    data = load("cic-ids2017", tmp_path)
    assert data.y.tolist() == [0, 0, 1]
    assert "Dst Port" in set(data.table.frame) - set(data.features)
    assert "Dst Port" in load("cic-ids2017", tmp_path, keep=["Dst Port"]).features


def test_packets_are_measured_by_side_in_any_order():
    packets = pd.DataFrame(
        [(7, 0, 100, False), (7, 1, 40, True), (7, 3, 300, False), (7, 8, 200, False)],
        columns=["flow", "time", "size", "reply"],
    )
    packets.loc[4] = (2, 5, 60, False)
    flows = measure(packets[::-1])
    sent = [3, 600, 100, 300, 200, np.std([100, 300, 200]), 3, 5, 4, 1]
    reply, both = [1, 40, 40, 40, 40, 0, 0, 0, 0, 0], [8, 1, 5, 8 / 3, np.std([1, 2, 5])]
    np.testing.assert_allclose(flows, [[1, 60, 60, 60, 60, *[0] * 20], sent + reply + both])
    assert flows.index.tolist() == [2, 7]
    assert flows.columns[[0, 1, 5, 6, 10, 20, 24]].tolist() == [
        *("sent_packets", "sent_bytes", "sent_size_std", "sent_gap_min", "reply_packets"),
        *("seconds", "gap_std"),
    ]
    assert measure(packets[packets["flow"] == 2]).equals(flows[:1])


@pytest.mark.parametrize("home", ["doh", "packets/doh"])
def test_the_first_packet_tells_the_sender_and_a_connection_is_a_group(tmp_path, home):
    turned = {"direction_length": [-90, 52], "label": 3, "source_file": "b/1"}
    write_doh(tmp_path / home, turned, {"source_file": "a/2"})
    data = load("doh", tmp_path, target="many-class")
    assert (data.classes, data.y.tolist()) == (["normal", "Iodine"], [0, 1, 0])
    assert data.table.frame.loc[1, ["sent_bytes", "reply_bytes"]].tolist() == [90, 52]
    assert data.table.group.tolist() == [0, 1, 0]
    packets = DATASETS["doh"]().load(tmp_path / "doh").packets
    assert packets.loc[2:3].to_numpy().tolist() == [[1, 0, 90, False], [1, 1, 52, True]]


@pytest.mark.parametrize("fault", [{"timestamp": [0]}, {"label": 4}, {"direction_length": None}])
def test_a_damaged_flow_is_named(tmp_path, fault):
    write_doh(tmp_path / "doh", {}, fault)
    with pytest.raises(sb.InputError, match=r"test\.json: it is not .* \[1\]"):
        load("doh", tmp_path)


@pytest.fixture(scope="module", params=REAL)
def real(request, data_dir):
    return request.param, load(request.param, data_dir)


def test_real_rows_and_classes(real):
    name, data = real
    types = data.table.frame[data.table.attack_type].nunique()
    assert (*np.bincount(data.y), types, len(data.features)) == REAL[name]
    if name == "luflow":
        assert np.bincount(data.y[data.table.test]).tolist() == [143_798, 58_337]


def test_no_real_feature_gives_the_label_away(real):
    name, data = real
    rows = np.random.permutation(len(data.y))[:8000]
    frame, y = data.table.frame.iloc[rows], data.y[rows]
    documented = {"sent_size_min", "reply_size_mean", "reply_size_max"} if name == "doh" else set()
    for feature in sorted(set(data.features) - documented):
        column = frame[feature]
        x = (column.cat.codes if column.dtype == "category" else column).to_numpy()[:, None]
        tree = DecisionTreeClassifier(max_leaf_nodes=16, class_weight="balanced")
        right = balanced_accuracy_score(y[1::2], tree.fit(x[::2], y[::2]).predict(x[1::2]))
        assert right < 0.98, feature


def test_what_fetch_saves_gives_the_same_table(real, data_dir, tmp_path):
    name, data = real
    dataset = DATASETS[name]()
    paths = dataset.files(data_dir / name)
    contents = [path.read_bytes() for path in paths]
    if name == "cic-ids2017":
        with zipfile.ZipFile(paths[0]) as archive:
            contents = [archive.read(member) for member in archive.namelist()]
    by_hash = {hashlib.sha256(content).hexdigest(): content for content in contents}
    assert by_hash.keys() == {download.sha256 for download in dataset.downloads}
    (tmp_path / name).mkdir()
    for download in dataset.downloads:
        (tmp_path / name / download.file).write_bytes(by_hash[download.sha256])
    assert load(name, tmp_path).table.frame.equals(data.table.frame)
