"""What commands print and write stays readable, wherever it goes."""

import io
import re

import pandas as pd
import pytest

from sage_bench.data.spreadsheet import write_csv

COLOUR = re.compile(r"\x1b\[(\d+;)*(3|4|9|10)\d[;m]")
COMMANDS = [
    ["--help"],
    ["run", "--help"],
    ["list"],
    ["run", "small.toml", "--dry-run"],
    ["run", "small.toml", "--jobs", 1],
]


def test_piped_output_is_plain_and_fits_80_columns(cli, suite, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    for words in COMMANDS:
        done = cli(*words)
        assert done.status == 0
        assert max(map(len, done.out.splitlines())) <= 80, words
        assert not {"\x1b", "\r", "…"} & set(done.out + done.err), words


def test_no_color_takes_the_colour_from_a_terminal(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert COLOUR.search(cli("check", "uniform-random").out)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(cli("check", "uniform-random").out)


@pytest.mark.parametrize(
    ("typed", "offered"), [("lea", "leaderboard"), ("run --sch", "--scheduler")]
)
def test_a_shell_completes_commands_and_options(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_SAGE_BENCH_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"sage-bench {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == [offered]


def test_a_negative_number_is_no_formula():
    kept, escaped = ["-", "-1", "-0.5", "-2e-3"], ["-1+A1", "=1", "+1", "@a", "-1\n=A1"]
    write_csv(pd.DataFrame({"class": kept + escaped}), text := io.StringIO())
    written = pd.read_csv(io.StringIO(text.getvalue()))["class"]
    assert list(written) == kept + [f"'{cell}" for cell in escaped]
