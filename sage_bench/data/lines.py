"""From bytes to pieces of text, each of whole lines."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import Any

from sage_bench.data.blocks import Reading
from sage_bench.data.pipes import TORN
from sage_bench.errors import InputError

PIECE = 1 << 22
"""Bytes read at a time."""
HEAD = 1 << 18
"""The first piece is small, so that looking at a file's columns is quick."""
MAX_LINE = 1 << 24
DAMAGED = TORN.decode()
"""Stands in a line for bytes that are not text, or that are lost."""

codecs.register_error("sage-bench.mark", lambda error: (DAMAGED, error.end))


def pieces(stream: Any, reading: Reading) -> Iterator[str]:
    """Every piece ends with a line break, and all line breaks are `\\n`."""
    decoder = codecs.getincrementaldecoder(reading.layout.encoding)("sage-bench.mark")
    decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
    rest = ""
    for data in _reads(stream, reading):
        whole, end, tail = decode(data).rpartition("\n")
        if end:
            yield f"{rest}{whole}\n"
        rest = tail if end else rest + tail
        if len(rest) > MAX_LINE:
            reading.fault(f"a line is longer than the limit of {MAX_LINE:,} characters.")
            rest = rest[:100] + DAMAGED
    if rest := (rest + decode(b"", True)).removesuffix("\n"):
        yield rest + "\n"


def damage(line: int, reading: Reading) -> str:
    return (
        f"line {line:,} is cut off, or is not {reading.layout.encoding} text. If the file has "
        'another encoding, such as "cp1252" or "utf-16", set `encoding`.'
    )


def require_text(head: str, reading: Reading) -> None:
    """Refuse a file that is damaged before its first row."""
    if DAMAGED in head:
        raise InputError(damage(head.count("\n", 0, head.index(DAMAGED)) + 1, reading))


def _reads(stream: Any, reading: Reading) -> Iterator[bytes]:
    size, parts, held = HEAD, [], 0
    try:
        while data := stream.read1(size - held):
            parts.append(data)
            if (held := held + len(data)) == size or reading.live:
                yield b"".join(parts)
                size, parts, held = PIECE, [], 0
    except EOFError:  # a compressed file that is cut off, or still being written
        if reading.strict:
            raise
        parts.append(TORN)
    yield b"".join(parts)
