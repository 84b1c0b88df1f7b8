"""A row that cannot be scored gets an error, never a verdict, and costs no other row its own."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import sage_bench as sb
from sage_bench.guard.export import export


@pytest.fixture(scope="module")
def guard(plain_guard):
    return sb.Guard.load(plain_guard)


@pytest.fixture(scope="module")
def attacks(make_log):
    return make_log(400, seed=1).query("label == 'attack'")[:60].reset_index(drop=True)


@pytest.fixture
def predict(plain_guard, cli, tmp_path):
    """The exit status for a file's content, and its rows of verdicts."""

    def run(content, *options):
        raw = content.encode() if isinstance(content, str) else content
        (path := tmp_path / "rows").write_bytes(raw)
        done = cli("predict", plain_guard, path, *options)
        return done.status, list(csv.DictReader(io.StringIO(done.out))) or done.err

    return run


def verdicts(rows):
    assert all(bool(row["prediction"]) != bool(row["error"]) for row in rows)
    return [row["prediction"] or None for row in rows]


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


ODD_LINES = {
    "short": b"1.5,C1,tcp\n",
    "long": b"1.5,C1,tcp,1,2,3,attack,8,9\n",
    "bytes": b"1.5,C\xff\xfe1,tcp,1,2,3,attack\n",
    "nul": b"\0\0\0\0\n",
    "units": b"s,,,B,packets,s,\n",
    "totals": b"Total,,,99999,999,99,\n",
    "no number": b"1.5,C1,tcp,,,,attack\n",
    "a unit": b"1.5,C1,tcp,1.2 M,2,3,attack\n",
    "the gap decides": b"1.5,C1,tcp,,4,0.5,attack\n",
}


@pytest.mark.parametrize("at", [1, 30, 61])
@pytest.mark.parametrize("kind", ODD_LINES)
def test_an_odd_line_is_marked_and_all_others_are_answered(kind, at, attacks, predict):
    lines = attacks.to_csv(index=False).encode().splitlines(keepends=True)
    status, rows = predict(b"".join([*lines[:at], ODD_LINES[kind], *lines[at:]]))
    assert (status, verdicts(rows)) == (1, ["attack"] * (at - 1) + [None] + ["attack"] * (61 - at))


@pytest.mark.parametrize("odd", [{}, {"ts": 1.5, "uid": "C1", "query": "a.example"}, [1], None])
def test_a_record_of_another_kind_gets_no_verdict(odd, attacks, guard, predict):
    records = attacks.to_dict("records")
    status, rows = predict(as_json([records[0], odd, records[1]]))
    assert (status, verdicts(rows)) == (1, ["attack", None, "attack"])
    if isinstance(odd, dict):
        assert guard.predict(odd)["prediction"] is None
        assert "no value for sent" in guard.predict(odd)["error"]


def test_a_file_that_is_wrong_as_a_whole_is_refused(attacks, predict):
    named = attacks[["ts", "uid", "proto"]]
    for content in as_json(named.to_dict("records")), named.to_csv():
        status, message = predict(content)
        assert status == 2
        assert all(name in message for name in ("sent", "packets", "duration"))


def test_names_and_order_may_change_within_a_file(attacks, predict):
    other = attacks.rename(columns=str.upper).iloc[:, ::-1]
    for content in (
        attacks.to_csv(index=False) + other.to_csv(index=False),
        as_json(attacks.to_dict("records") + other.to_dict("records")),
    ):
        status, rows = predict(content)
        assert (status, verdicts(rows)) == (0, ["attack"] * 120)


def test_kept_cells_are_copies(attacks, predict):
    cells = ["1.0", "1,234", "9007199254740993", "007", "1e3", "=1+1"]
    content = attacks[:6].assign(note=cells).to_csv(index=False)
    assert [row["note"] for row in predict(content, "--keep", "note")[1]] == [*cells[:5], "'=1+1"]
    for given in content, as_json(attacks.assign(note=1).to_dict("records")):
        status, message = predict(given, "--keep", "notes")
        assert (status, "Did you mean 'note'" in message) == (2, True)


def test_only_verdicts_are_replaced(attacks, predict, tmp_path):
    out, content = tmp_path / "out.csv", attacks.to_csv()
    for _ in range(2):
        assert predict(content, "--out", out)[0] == 0
    out.write_text(content)
    assert (predict(content, "--out", out)[0], out.read_text()) == (2, content)


def test_a_guard_remembers_the_decimal_mark_of_its_training_file(make_log, guard_of, tmp_path):
    make_log(600).to_csv(tmp_path / "flows.csv", sep=";", decimal=",", index=False)
    guard = sb.Guard.load(guard_of(tmp_path / "flows.csv"))
    (new := tmp_path / "new.csv").write_text("proto;sent;packets;duration\ntcp;5.000;4;1,269\n")
    expected = guard.predict({"proto": "tcp", "sent": 5000, "packets": 4, "duration": 1.269})
    assert guard.predict(new)["attack_score"][0] == pytest.approx(expected["attack_score"], 1e-4)


def test_a_radius_holds_outside_the_training_range_and_is_empty_for_a_gap(plain_guard, make_log):
    export(plain_guard.parent, "none", path := plain_guard.with_name("proving"), radius=0.5)
    guard, random = sb.Guard.load(path), np.random.default_rng(0)
    numbers = guard.manifest.space.numbers
    rows = make_log(2000, seed=2)
    for number in numbers:
        rows[number.name] = number.decode(random.normal(0, 3, len(rows)))
    before = guard.predict(rows)
    assert (before["radius"] > 0).mean() > 0.9
    for _ in range(30):
        moved = rows.copy()
        for number in numbers:
            sides = random.choice([-0.999, 0.999], len(rows))
            moved[number.name] += sides * before["radius"] * number.scale
        assert guard.predict(moved)["prediction"].equals(before["prediction"])
    assert guard.predict(rows.assign(packets=np.nan))["radius"].isna().all()


@pytest.mark.parametrize("settings", [{}, {"unfold": ["proto"]}, {"numbers": ["sent"]}], ids=str)
def test_no_rare_value_leaves_in_a_guard_or_in_results(make_log, guard_of, settings, tmp_path):
    rows = make_log(600).astype(object)
    rows.loc[::60, "sent" if "numbers" in settings else "proto"] = [f"hunter{k}" for k in range(10)]
    rows.to_csv(tmp_path / "flows.csv", index=False)
    folder = guard_of(tmp_path / "flows.csv", **settings).parent
    for name in "guard", "results.json", "report.md":
        assert b"hunter" not in (folder / name).read_bytes()


def test_the_attack_score_is_the_log_odds_against_benign(guard, make_log):
    answers = guard.predict(make_log(200, seed=3))
    share = np.where(answers["prediction"] == "attack", answers["score"], 1 - answers["score"])
    assert np.allclose(1 / (1 + np.exp(-answers["attack_score"])), share, atol=1e-5)
    assert pd.isna(answers["error"]).all()
