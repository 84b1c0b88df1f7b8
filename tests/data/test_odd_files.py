"""Other tools' exports, files that are no tables, and files that would fill the memory."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest

import sage_bench as sb

EXPECTED = {"size": [12, 7, 35], "proto": ["tcp", "u dp", "tcp"], "label": ["ok", "bad", "ok"]}
CSV = pd.DataFrame(EXPECTED).to_csv(index=False)
RECORDS = pd.DataFrame(EXPECTED).to_dict("records")
ARFF = """% made up
@RELATION flows
@attribute 'size' numeric
@ATTRIBUTE proto {tcp, 'u dp'}
@attribute "label" {ok,bad}

@data
12,tcp,ok
% a remark
7, 'u dp',bad
35,tcp,ok
"""
FOOTER = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n3,54,9,100,2,6\n"
SAVED = {
    "arff": ARFF,
    "nfdump's summary": CSV + FOOTER,
    "two of nfdump's files": CSV.replace("35,", f"{FOOTER}size,proto,label\n35,"),
    "totals": CSV + "Total,,\n",
    "a second header in another order": CSV.replace("35,tcp,ok", "LABEL,Size,proto\nok,35,tcp"),
    "keys in another case": "\n".join(
        map(json.dumps, [*RECORDS[:2], {k.upper(): v for k, v in RECORDS[2].items()}])
    ),
}


def read(content, **options):
    raw = content.encode() if isinstance(content, str) else content
    return sb.read_table(io.BytesIO(raw), **options).frame.to_dict("list")


@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_clean_result(name):
    assert read(SAVED[name]) == EXPECTED


def test_nested_values_are_columns_as_pandas_names_them():
    records = [{"flow": {"bytes": k, "tcp": {"syn": 2 * k}}, "kind": "x"} for k in range(3)]
    expected = pd.json_normalize(records).to_dict("list")
    assert read("\n".join(map(json.dumps, records))) == expected
    assert read(pd.DataFrame(records).to_parquet()) == expected


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_stray_quotes_swallow_no_row(separator):
    notes = ["plain"] * 60
    notes[5], notes[30], notes[50] = '"opens', 'closes"', '"opens again'
    lines = [separator.join([str(i), note, str(i % 7)]) for i, note in enumerate(notes)]
    found = read("\n".join([separator.join("abc"), *lines]))
    assert (found["a"], found["b"]) == (list(range(60)), notes)


def test_a_key_called_ts_does_not_make_a_file_zeeks():
    with pytest.raises(sb.InputError, match=r"no column 'bytez'. Did you mean 'bytes'"):
        read('{"ts": 1, "bytes": 2}\n', numbers=["bytez"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"\x0c\xa5\x02\0" + bytes(40)), "nfcapd's own file"),
        ("tree\nversion=v4\nnum_class=1\n", "a LightGBM model"),
        (pd.DataFrame(EXPECTED).to_string(index=False, col_space=9), "aligned with spaces"),
    ],
    ids=["gzip", "lightgbm", "aligned"],
)
def test_what_is_no_table_is_named(content, message):
    with pytest.raises(sb.InputError, match=message):
        read(content)


def test_a_url_is_named_and_never_opened(cli, tmp_path):
    done = cli("init", "http://127.0.0.1:9/f.csv", "--label", "y", "--out", tmp_path / "s.toml")
    assert (done.status, "URL" in done.err) == (2, True)


def test_a_far_empty_cell_does_not_widen_a_workbook():
    book = openpyxl.Workbook()
    for row in [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        book.active.append(row)
    book.active.cell(200_000, 10_000).font = openpyxl.styles.Font(bold=True)
    book.save(saved := io.BytesIO())
    assert read(saved.getvalue()) == EXPECTED


def repeated(first, piece, times):
    return gzip.compress(first) + gzip.compress(piece * (2**22 // len(piece))) * times


def swollen_workbook():
    pd.DataFrame(EXPECTED).to_excel(plain := io.BytesIO())
    with (
        zipfile.ZipFile(plain) as source,
        zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            swelling = b"<row><c><v>1</v></c></row>" * 2**22 * ("sheet1" in name)
            copy.writestr(
                name, source.read(name).replace(b"</sheetData>", swelling + b"</sheetData>")
            )
    return packed.getvalue()


BOMBS = {
    "rows": lambda: repeated(b"a,b,c,d\n", b"1,2,3,4\n", 2000),
    "one line": lambda: repeated(b"a,b\n", b"x", 2000),
    "json": lambda: repeated(b"[", b'{"a": 1},\n', 2000),
    "workbook": swollen_workbook,
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on a process's memory")
@pytest.mark.parametrize("kind", BOMBS)
def test_a_small_file_that_would_fill_the_memory_is_refused(kind, tmp_path):
    (path := tmp_path / "flows").write_bytes(BOMBS[kind]())
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2);"
        "from sage_bench.cli import main; main()"
    )
    words = ["init", path, "--label", "a", "--out", tmp_path / "suite.toml"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "memory" in done.stderr or "longer than the limit" in done.stderr


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("numbers", [0, 1, 20, 40])
def test_a_second_header_is_found_wherever_the_rows_have_their_numbers(quote, numbers):
    row = {f"column_{i}": str(i) if i < numbers else f"word{i}" for i in range(40)}
    lines = [[*row], *[[*row.values()]] * 30]
    lines += [cells[::-1] for cells in lines]
    text = "".join(",".join(quote + cell + quote for cell in cells) + "\n" for cells in lines)
    frame = sb.read_table(io.BytesIO(text.encode())).frame
    assert (len(frame), len(frame.drop_duplicates())) == (60, 1)
