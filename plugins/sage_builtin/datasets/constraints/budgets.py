"""The budgets that all built-in constraints share: 20% more, twice as much, and no limit."""

import sage_bench as sb

SHARES: list[float | str] = ["20%", "100%"]


def more(when: str | None = None) -> sb.Control:
    """A size or a time, which padding or delay can only raise."""
    return sb.Control(grow=True, budget=SHARES, when=when)


def either_way(when: str | None = None) -> sb.Control:
    """A statistic of the sender's own timing or sizes."""
    return sb.Control(budget=SHARES, when=when)


def count(of: str, when: str | None = None) -> sb.Control:
    """A count that can rise by a share of the packets `of`, rounded up: short flows move too."""
    return sb.Control(grow=True, budget=[f"ceil({of} / 5)", of], when=when)


def free(when: str | None = None) -> sb.Control:
    """A header field that costs nothing to set."""
    return sb.Control(when=when)


def added(name: str) -> str:
    return f"({name} - old({name}))"
