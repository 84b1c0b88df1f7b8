"""How hard the battery tries."""

from typing import Literal

from pydantic import Field, PositiveInt

from sage_bench.settings import Settings


class Effort(Settings):
    battery: Literal[1] = 1
    """The battery's version. It rises with every change that can move a score."""
    steps: PositiveInt = 20
    """Gradient steps in one attempt."""
    restarts: PositiveInt = 16
    """Attempts from random starts, after those from the clean row."""
    targets: PositiveInt = 9
    """How many of a row's likeliest wrong classes are aimed at, one by one."""
    queries: int = Field(default=200, gt=0, le=20_000)
    """What each search without gradients may ask about one row at one epsilon."""
    updates: int = Field(default=150, gt=0, le=20_000)
    """Training steps of the stand-in, in each of its rounds."""
    draws: int = Field(default=32, gt=0, le=1000)
    """How often a randomised system is asked about a point."""
