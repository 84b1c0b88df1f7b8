"""On a pipe, each line is answered before the next one is written."""

import csv
import json
import queue
import signal
import subprocess
import sys
import threading

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and signals")
FIELDS = ["ts", "uid", "proto", "sent", "packets", "duration"]


def header(fields):
    return "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(fields) + "\n"


def line(row, fields=FIELDS, separator="\t"):
    return separator.join(str(row.get(name, "-")) for name in fields) + "\n"


class Following:
    """`predict GUARD -`, with its standard input held open."""

    def __init__(self, guard):
        words = [sys.executable, "-m", "sage_bench", "predict", guard, "-", "--keep", "uid"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process, self.rows = subprocess.Popen(words, text=True, **pipes), queue.Queue()
        self.reader = threading.Thread(
            target=lambda: list(map(self.rows.put, csv.DictReader(self.process.stdout)))
        )
        self.reader.start()

    def send(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def verdict(self):
        row = self.rows.get(timeout=60)
        return (row["uid"], row["prediction"]) if row["prediction"] else row["error"]


@pytest.fixture
def follow():
    started = []
    yield lambda guard: started.append(Following(guard)) or started[-1]
    for each in started:
        with each.process:
            each.process.kill()
            each.reader.join()


@pytest.fixture(scope="module")
def rows(make_log):
    return make_log(3000, seed=1).to_dict("records")


FORMS = {
    "csv": (",".join(FIELDS) + "\n", lambda row: line(row, separator=",")),
    "zeek": (header(FIELDS), line),
    "json": ("", lambda row: json.dumps(row) + "\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_verdict_waits_for_no_later_line(form, plain_guard, rows, follow):
    (head, written), live = FORMS[form], follow(plain_guard)
    live.send(head)
    for row in rows[:25]:
        live.send(written(row))
        assert live.verdict() == (row["uid"], row["label"])
    live.process.stdin.close()
    assert live.process.wait(60) == 0


def test_a_log_may_rotate_restart_and_tear(plain_guard, rows, follow):
    live, newer = follow(plain_guard), [*FIELDS[::-1], "added"]
    steps = [
        header(FIELDS) + line(rows[0]),
        "#close\ttoday\n" + header(newer) + line(rows[1], newer),
        line(rows[0], newer)[:9] + header(FIELDS) + line(rows[2]),
    ]
    for text, row in zip(steps, rows, strict=False):
        live.send(text)
        if row is rows[2]:
            assert "cut off" in live.verdict()
        assert live.verdict() == (row["uid"], row["label"])
    for part in line(rows[3])[:20], line(rows[3])[20:]:
        live.send(part)
    assert live.verdict() == (rows[3]["uid"], rows[3]["label"])
    live.process.stdin.close()
    assert live.process.wait(60) == 1


def test_a_tail_without_its_header_takes_the_training_logs_fields(guard_of, rows, follow, tmp_path):
    labelled = [*FIELDS, "label"]
    text = header(labelled) + "".join(line(row, labelled) for row in rows[:600])
    (tmp_path / "conn.log").write_text(text)
    live = follow(guard_of(tmp_path / "conn.log"))
    live.send(line(rows[700]))
    assert live.verdict() == (rows[700]["uid"], rows[700]["label"])


def test_rows_with_no_names_are_marked_until_a_header_comes(plain_guard, rows, follow):
    live = follow(plain_guard)
    live.send(line(rows[0]))
    assert "before any `#fields` line" in live.verdict()
    live.send(header(FIELDS) + line(rows[1]))
    assert live.verdict() == (rows[1]["uid"], rows[1]["label"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_loses_no_row_that_was_written(stop, plain_guard, rows, follow):
    live = follow(plain_guard)
    live.send(header(FIELDS) + line(rows[0]))
    live.verdict()
    live.send("".join(map(line, rows)) * 5)
    live.process.send_signal(stop)
    assert live.process.wait(60) == 128 + stop
    assert [live.verdict() for _ in rows * 5] == [(row["uid"], row["label"]) for row in rows * 5]
