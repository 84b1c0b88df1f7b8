"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sage_bench as sb
from sage_bench.data import lines as line_reader

CLEAN = "size,rate,proto,label\n1200,0.5,tcp,ok\n7,1234.25,udp,bad\n35,-3.75,-,ok\n"
EXPECTED = {
    "size": [1200, 7, 35],
    "rate": [0.5, 1234.25, -3.75],
    "proto": ["tcp", "udp", "-"],
    "label": ["ok", "bad", "ok"],
}
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, layout=None, **types):
    raw = content.encode() if isinstance(content, str) else content
    return sb.read_table(io.BytesIO(raw), sb.Layout(**layout or {}), **types)


def values(sheet):
    return sheet.frame.to_dict("list")


def workbook(**sheets):
    with pd.ExcelWriter(saved := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=1, startcol=1)
    return saved.getvalue()


SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234.25", '"1,234.25"'),
    "sep line": "sep=;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quoted after spaces": CLEAN.replace(",tcp", ', "tcp"').replace(",label", ', "label"'),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Flows of May, plant 2\n\n" + CLEAN,
    "padded title": "Flows,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: today\n# Source: plant\n" + CLEAN,
    "joined": "Flows\n" + CLEAN.replace("bad\n", f"bad\nFlows\n\ufeff{HEADER.upper()}\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "hex, exponent, minus sign": CLEAN.replace("35", "0x23")
    .replace("1200", "1.2E+3")
    .replace("-3", "\u22123"),
    "negative in brackets": CLEAN.replace("-3.75", "(3.75)"),
    "trailing minus": CLEAN.replace("-3.75", "3.75-"),
    "percent": CLEAN.replace("0.5", "50%").replace("-3.75", "(375%)"),
    "brackets, percent and commas": EUROPEAN.replace("-3,75", "(3,75)").replace("0,5", "50,0 %"),
    "minus sign and commas": EUROPEAN.replace("-3", "\u22123"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "parquet": pd.DataFrame(EXPECTED).to_parquet(),
    "xlsx": workbook(notes=pd.DataFrame({"about": ["flows"]}), flows=pd.DataFrame(EXPECTED)),
    "json lines": pd.DataFrame(EXPECTED).to_json(orient="records", lines=True),
    "json array": pd.DataFrame(EXPECTED).to_json(orient="records", indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_clean_result(name):
    assert values(read(SAVED[name])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "layout"),
    [
        (BODY, "no header.*4 column names", {"columns": list(EXPECTED)}),
        (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
        (f"Caf\xe9\n{CLEAN}".encode("cp1252"), "`encoding`", {"encoding": "cp1252"}),
        (CLEAN.replace(",", ":"), "`separator`", {"separator": ":"}),
        (
            workbook(a=pd.DataFrame(EXPECTED), b=pd.DataFrame(EXPECTED)),
            "'a', 'b' hold tables. Set `sheet`",
            {"sheet": "b"},
        ),
    ],
    ids=["columns", "utf-16", "cp1252", "separator", "sheet"],
)
def test_a_message_names_the_setting_that_settles_it(content, message, layout):
    with pytest.raises(sb.InputError, match=message):
        read(content)
    assert values(read(content, layout)) == EXPECTED


def test_too_few_names_are_blamed_and_not_the_rows():
    with pytest.raises(sb.InputError, match=r"only the name 'names.txt', but the rows have 4"):
        read(BODY, {"columns": ["names.txt"]})
    assert values(read("1\n2\n", {"columns": ["a"]})) == {"a": [1, 2]}


def test_an_ambiguous_mark_is_never_guessed():
    content = "size;label\n1.234;a\n7;b\n"
    with pytest.raises(sb.InputError, match=r"'1\.234' in column 'size'.*`decimal`"):
        read(content)
    assert values(read(content, {"decimal": ","}))["size"] == [1234, 7]
    assert values(read(content, {"decimal": "."}))["size"] == [1.234, 7]


def test_an_address_is_not_a_number_with_thousands():
    found = values(read("host;rate\n192.168.100.200;0,5\n10.100.100.101;2\n"))
    assert found == {"host": ["192.168.100.200", "10.100.100.101"], "rate": [0.5, 2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n1,2,tcp\n" + BODY, "line 6 has 3 cells where the others have 4"),
        (CLEAN + '1,2,"tcp,"ok\n' + BODY, "line 5"),
        ("size,rate,proto\n" + BODY, "header in line 1 has 3 names, but the rows have 4"),
        (HEADER, "has no rows"),
        ("", "is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        ('{"a": 1}\n{"a": \n', "line 2 is not valid JSON"),
        ('// flows\n{"a": 1, "b": 2}\n', "line 1 is not valid JSON.*'// flows'"),
        ('```json\n[\n {\n  "a": 1\n }\n]\n```\n', "line 1 is not valid JSON.*'```json'"),
        (",".join(f"c{i}" for i in range(10_001)), "10,001 columns; the limit is 10,000"),
    ],
    ids=[
        "ragged",
        "quote",
        "header",
        "no rows",
        "empty",
        "cut off",
        "json",
        "comment",
        "fence",
        "wide",
    ],
)
def test_a_damaged_file_is_refused_by_place_and_cause(content, message):
    with pytest.raises(sb.InputError, match=message):
        read(content)


def test_no_row_is_lost_and_no_late_number_is_rounded():
    sheet = read("a,b\n" + "1,x\n" * 90_000 + "#DIV/0!,x\n0.4,y\n-,x\n?,x\nInfinity,x\nNaN,x\n")
    np.testing.assert_equal(
        sheet.frame["a"].tolist()[-6:], [np.nan, 0.4, np.nan, np.nan, np.inf, np.nan]
    )
    assert sheet.notes == ["Missing or infinite numbers: a (5)."]


def test_a_word_among_numbers_is_reported():
    content = "a,b\n1,x\n2,x\nexcel,y\n"
    assert read(content).mixed == {"a": ("'excel' in data row 3", "numbers")}
    sheet = read(content, numbers=["A"])
    np.testing.assert_equal(sheet.frame["A"].tolist(), [1, 2, np.nan])
    assert "read as missing, first in data row 3" in sheet.notes[0]
    assert "excel" not in sheet.notes[0]


def test_spellings_of_a_whole_number_are_one_category():
    assert values(read("a,b\n0,x\n0.0,x\nGET,x\n6.0,x\n", categories=["a"]))["a"] == [
        "0",
        "0",
        "GET",
        "6",
    ]


def test_files_may_differ_in_format_order_and_letter_case(tmp_path):
    other = pd.DataFrame(EXPECTED).iloc[:, ::-1].rename(columns=str.upper)
    other.to_parquet(tmp_path / "b.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../a.csv", CLEAN)
        archive.writestr("__MACOSX/._a.csv", b"\0\5\x16\7")
    sheet = sb.read_table([tmp_path / "a.zip", tmp_path / "b.parquet"])
    assert values(sheet) == {name: cells * 2 for name, cells in EXPECTED.items()}
    assert sheet.files == [("a.zip/../a.csv", 3), ("b.parquet", 3)]
    other.drop(columns="RATE").to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(sb.InputError, match=r"c.csv lacks the column 'rate'"):
        sb.read_table([tmp_path / "a.zip", tmp_path / "c.csv"])


def test_zeek_tabs_and_json_agree():
    log = (
        "#separator \\x09\n#path\tconn\n#fields\tts\tuid\tservice\tduration\tlocal_orig   label\n"
        "#types\ttime\tstring\tstring\tinterval\tbool   string\n"
        '1.5\tC1\t"http\t-\tT   a\n2.5\tC2\t-\t0.25\tF   b\n#close\ttoday\n'
    )
    records = [
        {"ts": 1.5, "uid": "C1", "service": '"http', "local_orig": True, "label": "a"},
        {"ts": 2.5, "uid": "C2", "duration": 0.25, "local_orig": False, "label": "b"},
    ]
    tabs, lines = read(log * 2).frame, read("\n".join(map(json.dumps, records * 2))).frame
    pd.testing.assert_frame_equal(tabs, lines, check_like=True)
    assert tabs["service"].tolist() == ['"http', "-"] * 2
    assert tabs["local_orig"].tolist() == [1, 0] * 2


def test_chunks_are_bounded_and_add_up_to_the_table(monkeypatch):
    monkeypatch.setattr(line_reader, "HEAD", 500)
    monkeypatch.setattr(line_reader, "PIECE", 500)
    content = CLEAN + BODY * 100
    types = {"numbers": ["Rate"], "categories": ["proto"], "others": False}
    chunks = [sheet.frame for sheet in sb.read_chunks(io.BytesIO(content.encode()), **types)]
    assert max(map(len, chunks)) < 60
    assert pd.concat(chunks).to_dict("list") == values(read(content, **types))
    with pytest.raises(sb.InputError, match=r"no column 'rates'. Did you mean 'rate'"):
        next(sb.read_chunks(io.BytesIO(content.encode()), numbers=["rates"], others=False))


def test_reading_needs_no_torch():
    code = (
        "import sys, sage_bench as s; s.read_table(sys.stdin.buffer); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=CLEAN.encode()) == b"False\n"


WORDS = st.text('ab ,;|"\n#é', max_size=8).map(lambda text: f"x{text}x")


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False), WORDS, st.integers(-(2**53), 2**53)),
        min_size=1,
        max_size=60,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator):
    text = io.StringIO()
    filler = [(0.5, "x", 1)] * 21
    csv.writer(text, delimiter=separator).writerows([("a", "b", "c"), *filler, *rows])
    with pytest.MonkeyPatch.context() as patch:  # so that blocks end inside quoted cells
        patch.setattr(line_reader, "HEAD", 250)
        patch.setattr(line_reader, "PIECE", 30)
        frame = read(text.getvalue()).frame
    assert list(frame.itertuples(index=False, name=None)) == filler + rows


@given(st.sampled_from(list(SAVED.values())), st.integers(0, 120), st.integers(0, 40), st.data())
def test_damage_gives_a_table_or_an_input_error(content, start, cut, data):
    raw = content.encode() if isinstance(content, str) else content
    noise = data.draw(
        st.binary(max_size=5) | st.text('",;\t\n\r#{[ 1.', max_size=9).map(str.encode)
    )
    with contextlib.suppress(sb.InputError):
        assert len(read(raw[:start] + noise + raw[start + cut :]).frame)
