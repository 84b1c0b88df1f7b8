"""The two ways in which Zeek writes a log: tab-separated under `#fields`, and as JSON lines."""

from __future__ import annotations

import re
from collections.abc import Container

UNSET = "-"
"""The cell of a field that is not set. The JSON form leaves such a field out."""
FIELDS = "#fields\t"
RESTART = "#separator "
"""A log's first word. Within a line, it shows that Zeek stopped there and began anew."""
BETWEEN = r"\t|   "
"""IoT-23's logs put three spaces before the label columns, in place of a tab."""
_BEGINS = re.compile(r"#(separator |fields\t|types\t|close\t)|\d{9,10}\.\d+\tC[0-9A-Za-z]{5,}\t")


def is_log(head: str) -> bool:
    """Whether text is a tab-separated log, or its end as `tail` gives it."""
    return bool(_BEGINS.match(head)) or (head.startswith("#") and f"\n{FIELDS}" in head)


def fields(line: str) -> list[str]:
    return re.split(BETWEEN, line.removeprefix(FIELDS))


def is_record(keys: Container[str]) -> bool:
    return "ts" in keys and "uid" in keys
