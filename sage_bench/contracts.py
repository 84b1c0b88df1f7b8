"""What a plugin subclasses. `hookspecs` states each contract in full."""

from __future__ import annotations

import glob
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from sage_bench.settings import Settings, gather

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from sage_bench.data.table import Table
    from sage_bench.engine.builder import SelectorExamples, StepBuilder
    from sage_bench.engine.steps import Step
    from sage_bench.evaluation.outcomes import Outcomes, Pool
    from sage_bench.evaluation.selection import SelectorTraining
    from sage_bench.models.training import Task
    from sage_bench.threats.threat import Threat

IMPORTED_AT = time.time()
"""A plugin's file that is newer than this may differ from the code that is running."""


class Method(Settings):
    """Whatever a plugin offers under a name. Its fields are its suite parameters.

    A `Path` in a field is relative to the suite file, and its file's content is in the cache key.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        """Let a method keep working state on `self`, as on any object."""
        if name in type(self).model_fields or name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self.__dict__[name] = value

    def files(self, folder: Path) -> list[Path]:
        """The files that this method reads: by default, those that its `Path` fields name.

        Called before any work starts, so this is the place to raise `InputError` for a missing
        file or library. `folder` is `<data-dir>/<name>`.
        """
        return gather(self.model_dump(), Path)


class Download(NamedTuple):
    """A public file, which `data fetch` saves as `<data-dir>/<name>/<file>`."""

    file: str
    url: str
    sha256: str


class Dataset(Method):
    """A source of labelled rows."""

    origin: ClassVar[str] = ""
    """Where people get this dataset's files, as words that follow "Get"."""
    downloads: ClassVar[Sequence[Download]] = ()
    """Its files that need no login. Only `data fetch` downloads them, and it unpacks nothing."""
    generated: ClassVar[bool] = False
    """It needs no file or parameter, so a run whose files are missing suggests it."""

    def files(self, folder: Path) -> list[Path]:
        """The files that `load` reads: by default its `Path` fields, and all of `folder`."""
        # `Path.rglob` would skip linked folders.
        names = glob.glob("**", root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
        inside = (folder / name for name in sorted(names))
        return [*super().files(folder), *filter(Path.is_file, inside)]

    @abstractmethod
    def load(self, folder: Path) -> Table:
        """Read the raw table."""


class Attack(Method):
    """A way to move rows so that a detector gets them wrong."""

    minimal: ClassVar[bool] = False
    """It seeks the smallest change that works, so it can run with an infinite epsilon."""
    swaps: ClassVar[bool] = False
    """It may swap whole categories at no cost in epsilon, where the threat frees them."""

    @abstractmethod
    def perturb(self, detector: nn.Module, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
        """Propose one adversarial row for each row of `x`."""

    def caveat(self, classes: int) -> str | None:
        """What a reader of its scores has to know, on a dataset with this many classes."""
        return None

    def accepts(self, x: Tensor, threat: Threat) -> Tensor | None:
        """Which rows meet the constraints that this attack learns, if it learns any."""
        return None


class Defense(Method):
    """A way to train a detector."""

    raw: ClassVar[bool] = False
    """`fit` loads a module that takes what `Space.raw` gives, and the harness decodes its rows."""

    def proves(self) -> float | None:
        """The epsilon up to which a guard of this defense proves each row's radius, if at all."""
        return None

    def levels(self) -> list[str]:
        """The levels that `fit` will ask for, so that a run refuses a wrong one at once."""
        return []

    @abstractmethod
    def fit(self, task: Task) -> nn.Module:
        """Train a module from encoded rows to class scores."""


class Strategy(Method):
    """A way to spend a budget of labels."""

    reads_all_labels: ClassVar[bool] = False
    """It may ask for every label. It still keeps `budget` rows, and reports say what it read."""

    @abstractmethod
    def choose(
        self, pool: Pool, ask: Callable[[np.ndarray], np.ndarray], budget: int
    ) -> np.ndarray:
        """Give the indices of at most `budget` rows of `pool`."""


class Selector(Method):
    """A way to learn which member of a portfolio should answer a row."""

    @abstractmethod
    def fit(self, x: Tensor, outcomes: Outcomes) -> Callable[[Tensor], Tensor]:
        """Give a router from rows to weights over the members.

        A random router sets its attribute `draws` to the number of runs to average its score over.
        """


Width = Annotated[int, Field(gt=0, le=4096)]
"""A setting for the units of a layer, limited so that a slip of the hand cannot fill the memory."""
Widths = Annotated[list[Width], Field(max_length=16)]


class Model(Method):
    """A suite's `[model]`: the net and the training budget that every defense starts from."""

    default: ClassVar[bool] = False
    """A suite whose `[model]` has no `use` gets this one."""
    static: ClassVar[bool] = False
    """Its net does the same tensor operations at every call, so a GPU may replay them."""

    hidden: Widths = Field(default=[50, 30, 20])
    """The widths of the hidden layers."""
    epochs: PositiveInt = 50
    """The most passes over the training rows."""
    batch_size: PositiveInt | None = None
    """By default a hundredth of the training rows, from 32 to 512."""
    learning_rate: PositiveFloat = 0.003
    """Adam's step size."""
    anneal: bool = False
    """Lower the step size evenly, to 0 at the end of the last epoch."""
    patience: PositiveInt = 5
    """Stop after this many epochs in which the validation loss fell by less than `min_gain`."""
    min_gain: float = Field(default=0.001, ge=0)
    min_steps: int = Field(default=500, ge=0)
    """No epoch is judged before this many steps, or a small table stops before its rare classes."""
    balance: float = Field(default=0, ge=0, le=1)
    """How far rare classes are oversampled: 0 takes rows as they come, 1 each class equally."""

    def new_net(self, inputs: int, hidden: list[int], classes: int) -> nn.Module:
        """An untrained net. By default linear layers with ReLUs between them."""
        from torch import nn

        widths = [inputs, *hidden]
        layers = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), nn.ReLU())]
        return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


class Track(Method):
    """A protocol: whose rows are attacked, how, and what is scored."""

    title: ClassVar[str] = ""
    """The heading of its section in a report. Its docstring's first line follows that."""
    metric: ClassVar[str] = "balanced_accuracy"
    """The field of its records that ranks systems: a fraction, the higher the better."""
    default: ClassVar[bool] = False
    """A suite that names no track runs this one, and other tracks score its selectors."""

    max_rows: PositiveInt | None = None
    """Score on a stratified sample of the test rows."""
    selectors: list[str] | None = None
    """Which of the suite's selectors to score; all by default. Every defense is scored."""

    @abstractmethod
    def plan(self, steps: StepBuilder) -> Iterator[tuple[str, Step]]:
        """Pairs of a system's name and a step whose result is a `Finding` about it."""

    def selector_training(self) -> SelectorTraining | None:
        """How selectors learn for this track, if not as for the default one."""
        return None

    def selector_examples(self, steps: StepBuilder) -> SelectorExamples | None:
        """What selectors learn from for this track, if not from attacks on the undefended net."""
        return None

    def attacked_rows(self, steps: StepBuilder, system: str) -> Iterator[Step]:
        """Further findings, with `attacked` rows that only `sb.evaluate` wants."""
        return iter(())


class SearchTrack(Track):
    """A track that attacks each system itself, so that anyone's attack can join."""

    attacks: list[Any] = Field(default=[], max_length=100)
    """More attacks, aimed at each system: names from the suite's `attacks`, or entries."""


KINDS: dict[str, type[Method]] = {
    "datasets": Dataset,
    "attacks": Attack,
    "defenses": Defense,
    "strategies": Strategy,
    "selectors": Selector,
    "models": Model,
    "tracks": Track,
}
