"""The `table` dataset: labels, leaks and a user's own split."""

import numpy as np
import pandas as pd
import pytest

import sage_bench as sb
from sage_bench.data.split import split
from sage_bench.data.table import label
from sage_builtin.datasets.classes import find_benign
from sage_builtin.datasets.leaks import find_leaks
from sage_builtin.datasets.table import OwnTable

N = 200


@pytest.fixture
def flows():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "bytes": random.integers(40, 900, N),
            "rate": random.random(N),
            "proto": random.choice(["tcp", "udp"], N),
            "label": random.choice(["Benign", "Scan", "Flood"], N),
        }
    )


@pytest.fixture
def load(tmp_path):
    def load(frame, **settings):
        frame.to_csv(tmp_path / "flows.csv", index=False)
        dataset = OwnTable(**{"path": tmp_path / "flows.csv", "label": "label"} | settings)
        dataset.files(tmp_path)
        return label(dataset.load(tmp_path))

    return load


def test_names_and_labels_match_in_any_letter_case(load, flows):
    clean = load(flows)
    flows.loc[flows.index[flows["label"] == "Benign"][:5], "label"] = " BENIGN "
    messy = load(flows.rename(columns={"label": " Label"}), benign="benign")
    assert messy.classes == clean.classes == ["Benign", "Flood", "Scan"]
    assert messy.y.tolist() == clean.y.tolist()
    assert messy.benign == clean.benign == 0


def test_two_classes_keep_the_attack_types(load, flows):
    data = load(flows, target="two-class")
    assert data.y.tolist() == (flows["label"] != "Benign").tolist()
    assert data.table.frame[data.table.attack_type].tolist() == flows["label"].tolist()
    assert data.features == ["bytes", "rate", "proto"]


def test_leaks_are_found_by_their_values_and_can_be_kept(load, flows):
    random = np.random.default_rng(1)
    seconds = 1.6e9 + random.integers(10**6, size=N)
    leaks = {
        "a": random.permutation(N),
        "b": [f"10.0.0.{i}" for i in random.integers(5, size=N)],
        "c": [f"fe80::{i:x}" for i in random.integers(5, size=N)],
        "e": seconds * 1000,
        "f": pd.to_datetime(seconds, unit="s").strftime("%d/%m/%Y"),
        "g": [f"C{i:x}x" for i in random.integers(2**40, size=N)],
        "h": (flows["label"] != "Benign").astype(int),
        "i": flows["label"].str[0] + "x",
        "j": random.random(N).cumsum(),
    }
    data = load(flows.assign(**leaks))
    assert list(data.table.drop) == list(leaks)
    assert "b" in load(flows.assign(**leaks), keep=["B"]).features
    assert list(load(flows.assign(**leaks), auto_drop=False, drop=["a"]).table.drop) == ["a"]


def test_leaks_are_found_by_their_names():
    leaks = (
        "id,Flow ID,uid,Unnamed: 0,srcip,Source IP,id.orig_h,IPV4_SRC_ADDR,SrcAddr,ip.src,"
        "sport,dsport,Destination Port,L4_DST_PORT,id.resp_p,ts,Timestamp,Stime,StartTime,"
        "frame.time,attack_cat,detailed-label,difficulty"
    )
    features = (
        "orig_ip_bytes,dst_host_count,dst_host_same_src_port_rate,ct_src_dport_ltm,Idle Mean,"
        "is_sm_ips_ports,Avg_user_time,RunTime,duration,valid,hop_skip,transport,support,"
        "Flow IAT Mean,udp.time_delta,is_host_login,src_bytes,dst_ttl,zip"
    )
    frame = pd.DataFrame(1.0, range(4), f"{leaks},{features}".split(",")).assign(y=list("abab"))
    assert ",".join(find_leaks(frame, "y", "a")) == leaks


def test_a_word_among_numbers_has_to_be_settled(load, flows):
    flows["bytes"] = flows["bytes"].astype(object).mask(flows.index == 6, "many")
    with pytest.raises(sb.InputError, match=r"'many' in data row 7. List it in `numbers`"):
        load(flows)
    assert load(flows, numbers=["bytes"]).table.frame["bytes"].isna().sum() == 1


@pytest.mark.parametrize("form", ["{} ms", "{}kB", "${}", "1.{} M", "{},5 s"])
def test_numbers_with_a_unit_are_neither_a_category_nor_dropped(load, flows, form):
    for column in (flows["bytes"], flows["bytes"] % 3):
        with pytest.raises(sb.InputError, match="'size' holds numbers with a unit"):
            load(flows.assign(size=column.map(form.format)))


@pytest.mark.parametrize("values", [["3G", "4G"], ["200 OK", "404 Not Found"], ["2xx", "4xx"]])
def test_codes_that_begin_with_a_digit_are_a_category(load, flows, values):
    assert list(load(flows.assign(code=values * (N // 2))).table.frame["code"][:2]) == values


def test_a_category_spelt_twice_is_pointed_out(load, flows):
    flows.loc[:9, "proto"] = "TCP"
    note = "Column 'proto': 'TCP' and 'tcp' are read as different values."
    assert note in load(flows).table.notes


@pytest.mark.parametrize("spelling", ["\uff33\uff43\uff41\uff4e", "scan.", "Scan\u200b"])
def test_a_label_spelt_twice_is_one_class(load, flows, spelling):
    flows["kind"] = flows["label"]
    clean = load(flows)
    flows.loc[(flows["label"] == "Scan").argmax(), ["label", "kind"]] = spelling
    messy = load(flows, attack_type="kind")
    assert messy.y.tolist() == clean.y.tolist()
    assert list(messy.table.frame["kind"].cat.categories) == clean.classes


@pytest.mark.parametrize(
    ("name", "benign"),
    [
        ("attack", ["0"]),
        ("is_benign", ["1"]),
        ("Normal", ["1"]),
        ("abnormal", []),
        ("not_benign", []),
    ],
)
def test_which_of_0_and_1_is_benign_is_never_guessed_from_part_of_a_name(name, benign):
    assert find_benign(pd.Series(["0", "1"], name=name, dtype="category")) == benign


def test_a_misspelt_keep_is_refused_in_a_zeek_like_table(load, flows):
    with pytest.raises(sb.InputError, match=r"keep.*'byts'. Did you mean 'bytes'"):
        load(flows.assign(ts=1.0), keep=["byts"])


def test_labels_are_joined_on_a_key(load, flows, tmp_path):
    flows["uid"] = [f"C{i}" for i in range(N)]
    attacks = flows[flows["label"] != "Benign"]
    attacks[["label", "uid"]][::-1].to_csv(tmp_path / "labels.csv", index=False)
    settings = {"labels": tmp_path / "labels.csv", "key": "uid"}
    with pytest.raises(
        sb.InputError, match=f"has no 'label', nor have {N - len(attacks) - 1} more.*`unlabelled`"
    ):
        load(flows.drop(columns="label"), **settings)
    joined = load(flows.drop(columns="label"), **settings, unlabelled="Benign")
    assert joined.y.tolist() == load(flows).y.tolist()
    assert joined.features == ["bytes", "rate", "proto"]
    (tmp_path / "labels.csv").write_text("uid,label\nC1,Scan\nC1,Flood\n")
    with pytest.raises(sb.InputError, match="'C1' has two labels"):
        load(flows, **settings)


def test_a_test_file_is_kept_even_when_a_pattern_covers_it(load, flows, tmp_path):
    flows[140:].to_csv(tmp_path / "held.csv", index=False)
    parts = split(load(flows[:150], path=tmp_path / "*.csv", test=tmp_path / "held.csv"))
    assert parts.test.source.tolist() == list(range(150, 210))
    assert parts.overlap == 10


def test_a_split_by_time_tests_on_the_latest_rows(load, flows):
    when = pd.Series(pd.date_range("2024-01-01", periods=N)).sample(frac=1, random_state=0)
    for form in ("%Y-%m-%d", "%d/%m/%Y %H:%M", "%m/%d/%Y"):
        data = load(flows.assign(when=when.dt.strftime(form).to_numpy()), time="when")
        assert sorted(when.index[data.table.test]) == list(range(180, 200))
        assert "when" not in data.features
    unclear = flows.assign(when=["01/02/2024", "02/01/2024"] * (N // 2))
    with pytest.raises(sb.InputError, match=r"day or the month first. Set `time_format`"):
        load(unclear, time="when")
    assert load(unclear, time="when", time_format="%d/%m/%Y").table.test[:2].tolist() == [1, 0]


def test_a_group_stays_on_one_side(load, flows):
    flows["site"] = np.arange(N) % 40
    parts = split(load(flows, group="site"))
    sides = [parts.train, parts.validation, parts.selection, parts.test]
    assert sum(len(set((side.source % 40).tolist())) for side in sides) == 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "lable"}, "label.*no column 'lable'. Did you mean 'label'"),
        ({"drop": ["rates"]}, "drop.*Did you mean 'rate'"),
        ({"benign": "benin"}, "Did you mean 'Benign'"),
    ],
)
def test_a_wrong_name_gets_the_nearest_choice(load, flows, settings, message):
    with pytest.raises(sb.InputError, match=message):
        load(flows, **settings)


@pytest.mark.parametrize("benign", [["web", "Backup-1", "backup-2"], ["WEB", "backup-*"]])
def test_several_harmless_classes_count_as_one(load, flows, benign):
    flows["label"] = ["web", "backup-1", "backup-2", "scan", "flood"] * (N // 5)
    data = load(flows, benign=benign)
    assert data.classes == ["benign", "flood", "scan"]
    assert data.y.tolist() == [0, 0, 0, 2, 1] * (N // 5)
    assert data.table.frame[data.table.attack_type].tolist() == flows["label"].tolist()
    for wrong, message in (["web", "mail*"], "no row has the class 'mail"), ("*", "every class"):
        with pytest.raises(sb.InputError, match=message):
            load(flows, benign=wrong)


def test_an_attack_is_never_suggested_as_benign(load, flows):
    flows["label"] = ["abnormal", "not benign", "web", "nmap"] * (N // 4)
    assert load(flows).benign is None
    with pytest.raises(sb.InputError, match="The classes are: abnormal, nmap"):
        load(flows, benign="normal")


@pytest.mark.parametrize(("part", "name"), [("file", "{}.csv.gz"), ("folder", "{}/day.csv")])
def test_a_class_may_be_the_name_of_a_file_or_folder(load, flows, tmp_path, part, name):
    for kind, rows in flows.groupby("label"):
        (path := tmp_path / "set" / name.format(kind)).parent.mkdir(parents=True, exist_ok=True)
        rows.drop(columns="label").to_csv(path, index=False)
    with pytest.raises(sb.InputError, match="`label_from`"):
        load(flows, path=tmp_path / "set")
    found = load(flows, path=tmp_path / "set", label_from=part).table.frame
    assert found.to_dict("list") == flows.sort_values("label", kind="stable").to_dict("list")


def test_files_may_differ_in_dropped_columns_only(load, flows, tmp_path):
    paths = [tmp_path / "flows.csv", tmp_path / "more.csv"]
    flows.assign(**{"Src IP": "10.0.0.1", "site": 3}).to_csv(paths[1], index=False)
    data = load(flows, path=paths, drop=["site"])
    assert (len(data.y), data.features) == (2 * N, ["bytes", "rate", "proto"])
    with pytest.raises(sb.InputError, match=r"extra column 'site'.*`drop`"):
        load(flows, path=paths)


def test_leaks_are_judged_by_their_values_as_well_as_their_names(load, flows):
    random, attack = np.random.default_rng(1), flows["label"] != "Benign"
    leaks = {
        "SPT": random.integers(32_768, 61_000, N),
        "dstp": random.choice([53, 80, 443], N),
        "q": random.choice([22, 53, 443], N),
        "Attempted Category": np.where(attack & (random.random(N) < 0.3), 2, -1),
        "peer_ip": 167_772_160 + random.integers(9, size=N),
    }
    totals = {
        "TnBPSrcIP": random.integers(100, 10**6, N),
        "AR_P_Proto_P_Dport": random.random(N),
        "N_IN_Conn_P_DstIP": random.integers(100, size=N),
        "bytes_per_port": random.integers(40, 1500, N),
    }
    assert list(load(flows.assign(**leaks, **totals)).table.drop) == list(leaks)


def test_cells_that_would_decide_a_columns_scale_are_named(load, flows):
    flows["bytes"] = flows["bytes"].astype(float).mask(flows.index == 4, 2.0**64)
    flows["rate"] = flows["rate"].mask(flows.index == 8, np.finfo(float).max)
    data = load(flows)
    assert "read as missing: rate (1, first in data row 9)" in " ".join(data.table.notes)
    assert "bytes (1, first in data row 5)" in data.table.notes[-1]
    assert split(data).train.x.isfinite().all()
