import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sage_bench as sb
from sage_bench.guard.export import export
from sage_bench.guard.intake import Intake

FORMATS = Path(__file__).parents[1] / "formats"
SAMPLE = FORMATS / "sample-1.guard"
COLUMNS = ["prediction", "score", "defense", "attack_score", "error"]


@pytest.fixture(scope="module")
def guard(sage):
    return sb.Guard.load(sage)


@pytest.fixture(scope="module")
def rows(make_flows):
    return make_flows(200, seed=2)


def test_a_guard_of_format_2_still_answers_the_same():
    expected = pd.read_csv(FORMATS / "sample-2-answers.csv")
    answers = sb.Guard.load(FORMATS / "sample-2.guard").predict(expected).drop(columns="error")
    pd.testing.assert_frame_equal(answers, expected[list(answers)], check_dtype=False, atol=1e-5)
    assert ((answers.attack_score > 0) & (answers.prediction == "normal")).any()


def test_a_guard_of_format_1_still_answers_the_same():
    expected = pd.read_csv(FORMATS / "sample-1-answers.csv")
    answers = sb.Guard.load(SAMPLE).predict(expected)
    assert answers.pop("error").isna().all()
    answers = answers.drop(columns="attack_score")
    pd.testing.assert_frame_equal(answers, expected[list(answers)], check_dtype=False, atol=1e-5)


def test_predict_pipes_rows_without_torch_or_xgboost(sage, guard, rows):
    script = (
        "import atexit, sys, sage_bench; sage_bench.Guard; from sage_bench.cli import main;"
        "atexit.register(lambda: print({'torch', 'xgboost', 'sklearn'} & {*sys.modules})); main()"
    )
    words = [sys.executable, "-c", script, "predict", sage, "-", "--out", "-"]
    done = subprocess.run(words, input=rows.to_csv().encode(), capture_output=True, check=True)
    *lines, loaded = done.stdout.decode().splitlines()
    assert loaded == "set()"
    scores = pd.read_csv(io.StringIO("\n".join(lines)))["score"]
    assert np.allclose(scores, guard.predict(rows)["score"])


SAVED = {
    "reordered": lambda rows: rows.iloc[:, ::-1].assign(extra="x").to_csv().encode(),
    "respelt": lambda rows: rows.rename(columns=lambda c: f" {c.upper()}").to_csv().encode(),
    "european": lambda rows: rows.to_csv(sep=";", decimal=",", na_rep="?").encode("utf-8-sig"),
    "gzip": lambda rows: gzip.compress(rows.to_csv(na_rep="Infinity").encode()),
    "parquet": lambda rows: rows.to_parquet(),
    "json": lambda rows: rows.to_json(orient="records", lines=True, double_precision=15).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_or_stream_as_people_save_it_gives_the_frames_answers(how, guard, rows, tmp_path):
    (path := tmp_path / "rows").write_bytes(content := SAVED[how](rows))
    pd.testing.assert_frame_equal(guard.predict(path), guard.predict(rows))
    pd.testing.assert_frame_equal(pd.concat(guard.stream(io.BytesIO(content))), guard.predict(rows))


def test_cells_may_be_text_and_rows_keep_their_index(guard, rows):
    expected = guard.predict(rows[::-1])
    text = rows[::-1].astype(object).where(rows.notna(), "-").map(lambda cell: f" {cell}")
    assert list(expected.index) == list(text.index)
    pd.testing.assert_frame_equal(guard.predict(text), expected)
    alone = [guard.predict(row)["score"] for row in text.to_dict("records")]
    assert np.allclose(alone, expected["score"], atol=1e-5)
    refused = guard.predict(rows.iloc[0].to_dict() | {"size": "large"})
    assert refused["prediction"] is None
    assert refused["error"] == "'large' in column 'size' is not a number."


@pytest.mark.parametrize("size", [1e8, -1e60, np.inf, None])
def test_one_row_with_an_extreme_cell_is_answered_as_in_a_batch(guard, rows, size):
    row = rows.dropna().iloc[0].to_dict() | {"size": size}
    expected = guard.predict(pd.DataFrame([row])).iloc[0].to_dict()
    expected = {key: None if pd.isna(value) else value for key, value in expected.items()}
    assert guard.predict(row) == pytest.approx(expected, abs=1e-5)


def test_a_missing_column_is_named(guard, rows, tmp_path):
    lacking = rows.drop(columns="size")
    lacking.to_csv(path := tmp_path / "rows.csv")
    for given_rows in (
        lacking,
        lacking.iloc[0].to_dict(),
        lacking.assign(ts=1).iloc[0].to_dict(),
        path,
    ):
        with pytest.raises(sb.InputError, match="no column 'size'"):
            guard.predict(given_rows)


def test_a_field_that_zeek_leaves_out_is_unset(guard, rows, tmp_path):
    row = rows.drop(columns=["size", "proto"]).iloc[0].to_dict() | {"ts": 1.5, "uid": "C1"}
    (path := tmp_path / "conn.log").write_text(json.dumps(row))
    expected = guard.predict(row | {"size": "-", "proto": "-"})
    assert guard.predict(row) == expected
    assert guard.predict(path)["score"][0] == pytest.approx(expected["score"], abs=1e-5)


def test_a_stream_is_answered_before_it_is_read_whole(guard, rows):
    stream = io.BytesIO((rows.to_csv() + rows.to_csv(header=False) * 3000).encode())
    assert len(next(guard.stream(stream)))
    assert stream.tell() < len(stream.getvalue()) / 2


def test_copied_text_stays_text(sage, rows, command, tmp_path):
    rows.assign(score="=1+1").to_csv(path := tmp_path / "rows.csv", index=False)
    out = tmp_path / "out.csv"
    assert (
        command("predict", sage, path, "--out", out, "--keep", "flow id", "--keep", "score")[0] == 0
    )
    written = pd.read_csv(out)
    assert list(written) == ["Flow ID", "score (input)", *COLUMNS]
    assert list(written["Flow ID"]) == list(rows["Flow ID"])
    assert set(written["score (input)"]) == {"'=1+1"}
    assert set(written["prediction"]) == {"normal", "dos", "'=scan()"}


def test_a_copied_whole_number_stays_whole(sage, rows, command, tmp_path):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    lines = command("predict", sage, path, "--keep", "Duration")[1].splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == [*map(str, rows["Duration"])]


def test_no_row_in_is_a_header_out(sage, rows, command, tmp_path):
    rows[:0].to_csv(path := tmp_path / "rows.csv", index=False)
    assert command("predict", sage, path) == (0, ",".join(COLUMNS) + "\n")


def test_a_failure_leaves_every_file_as_it_was(sage, rows, command, tmp_path):
    text = rows.to_csv() + rows.to_csv(header=False) * 30 + "cut,short\n"
    (path := tmp_path / "rows.csv").write_text(text)
    (out := tmp_path / "out.csv").write_text("earlier")
    (tmp_path / "link").symlink_to(path)
    for target in out, path, tmp_path / "link", sage:
        assert command("predict", sage, path, "--out", target)[0] == 2
    assert (out.read_text(), path.read_text()) == ("earlier", text)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_file_with_no_header_takes_the_training_files_names(make_flows, tmp_path):
    rows = make_flows(300)
    rows.to_csv(path := tmp_path / "rows.csv", index=False, header=False)
    table = {"use": "table", "path": str(path), "label": "class", "columns": list(rows)}
    sb.run({"datasets": [table], "model": {"epochs": 1}}, out=tmp_path, cache_dir=tmp_path / "c")
    export(tmp_path, "none", tmp_path / "guard")
    guard = sb.Guard.load(tmp_path / "guard")
    rows.iloc[:, ::-1].to_csv(tmp_path / "named.csv", index=False)
    for source in path, tmp_path / "named.csv", io.BytesIO(path.read_bytes()):
        pd.testing.assert_frame_equal(pd.concat(guard.stream(source)), guard.predict(rows))


@pytest.mark.parametrize("name", ["edge-iiotset", "unsw-nb15"])
def test_raw_rows_are_cleaned_as_their_dataset_is(name, data_dir, tmp_path):
    from sage_bench.data.table import label
    from sage_bench.guard.streams import Stream, ways_to_read
    from sage_builtin.datasets import sage_datasets

    file = "MITM_attack.csv" if name == "edge-iiotset" else "UNSW-NB15_1.csv"
    for source in (file, "Normal.csv"):
        if (data_dir / name / source).exists():
            lines = (data_dir / name / source).read_bytes().splitlines(keepends=True)
            (tmp_path / source).write_bytes(b"".join(lines[:1500]))
    data = label(sage_datasets()[name]().load(tmp_path))
    frame = data.table.frame
    intake = Intake(space := sb.Space.fit(frame, data.features), data.table.repairs, False)
    paths = [tmp_path / source for source in data.table.files]
    stream = Stream(intake, ways_to_read(sb.Layout(), data.table.layouts), [], print)
    batches = [batch for path in paths for batch, _ in stream.parts(path)]
    assert not any(batch.doubtful.any() for batch in batches)
    encoded = np.concatenate([intake.inputs(batch.frame)["x"] for batch in batches])
    assert np.array_equal(encoded, space.encode(frame))
    cells = sb.read_head(paths[0], [sb.Layout(), *data.table.layouts][-1])[:20].to_dict("records")
    taken = [intake.row(row) for row in cells]
    inputs = [row if isinstance(row, dict) else intake.inputs(row.frame) for row in taken]
    assert np.array_equal([row["x"][0] for row in inputs], space.encode(frame[:20]))


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(path, "w", compression) as copy:
        for name in sample.namelist():
            copy.writestr(name, change(name, sample.read(name)))
    return path


def answers_or_refuses(path, unchanged=False):
    try:
        answers = sb.Guard.load(path).predict(FORMATS / "sample-1-answers.csv")
        assert (answers["prediction"].isna() != answers["error"].isna()).all()
        if unchanged:
            expected = pd.read_csv(FORMATS / "sample-1-answers.csv")
            assert list(answers["prediction"]) == list(expected["prediction"])
    except sb.InputError as error:
        assert "\n" not in str(error)


@settings(max_examples=60)
@given(st.data())
def test_damaged_bytes_give_one_message_or_change_no_answer(tmp_path_factory, data):
    content, path = bytearray(SAMPLE.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    at = data.draw(st.integers(0, len(content) - 1))
    content[at : at + data.draw(st.sampled_from([1, 4, 10**6]))] = data.draw(st.binary(max_size=4))
    path.write_bytes(content)
    answers_or_refuses(path, unchanged=True)


@settings(max_examples=60)
@given(st.data())
def test_an_edited_manifest_gives_one_message_or_a_guard(tmp_path_factory, data):
    with zipfile.ZipFile(SAMPLE) as sample:
        part = manifest = json.loads(sample.read("guard.json"))
    while (
        isinstance(part, dict | list)
        and part
        and (part is manifest or data.draw(st.integers(0, 4)))
    ):
        owner, key = (
            part,
            data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part)))),
        )
        part = owner[key]
    owner[key] = data.draw(st.sampled_from([None, 0, 2, -1e308, "", "proto", [], ["a"], {}, True]))
    edited = {"guard.json": json.dumps(manifest)}
    answers_or_refuses(rewritten(tmp_path_factory.getbasetemp() / "edited", edited.get))


def test_a_guard_is_never_unpacked_and_reads_no_other_file(tmp_path):
    def outside(name, content):
        if name == "member-0.onnx":
            model = onnx.load_model_from_string(content)
            onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
            return model.SerializeToString()
        return content

    with pytest.raises(sb.InputError, match="compressed"):
        sb.Guard.load(rewritten(tmp_path / "packed", lambda _, same: same, zipfile.ZIP_DEFLATED))
    with pytest.raises(sb.InputError, match="another file"):
        sb.Guard.load(rewritten(tmp_path / "external", outside))
