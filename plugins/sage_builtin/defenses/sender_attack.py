"""The inner attack of training against a sender: the evasion search, a generation in each epoch.

A meter's formulas cost as much for one batch as for thousands of rows, and random edits or gradient
steps miss the few that pass. So each row keeps its best edits from epoch to epoch, and all rows try
new ones together.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.tracks.evasion.mutation import Mutator

DONORS, LEADERS, BATCH = 4096, 512, 2048


@dataclass
class Level:
    """The malicious rows' region at one level, and each one's best point with its encoded row."""

    region: sb.RawRegion
    point: Tensor
    x: Tensor


class SenderAttack:
    """For a loss inside `task.fit`. In each epoch, each row draws one of the `levels`."""

    def __init__(self, task: sb.Task, levels: list[str], tries: int):
        self.task, self.tries, self.epoch = task, tries, -1
        rows, benign = task.train + task.validation, -1 if task.benign is None else task.benign
        self.rows = rows[rows.y != benign]
        self.place = rows.source.new_full((int(rows.source.max()) + 1,), -1)
        self.place[self.rows.source] = torch.arange(len(self.rows), device=task.device)
        threats = [task.threat(name) for name in levels]
        regions = (threat.feasible(self.rows.x) for threat in threats)
        self.levels = [Level(r, r.start.clone(), self.rows.x.clone()) for r in regions]
        normal = task.train[task.train.y == benign] or task.train
        donors = threats[0].feasible(normal.x[torch.randint(len(normal), (DONORS,))])
        self.donors = donors.traits(donors.start)
        boxes = (threat.region(self.rows.x).outer_box() for threat in threats)
        self.columns = torch.cat([lo < hi for lo, hi in boxes]).any(0).nonzero()[:, 0]
        self.edited = rows.x.new_empty(1 + tries, len(self.rows), len(self.columns))
        """The columns that move: of each row's best so far, and of this epoch's tries."""

    @torch.no_grad()
    def __call__(self, model: nn.Module, x: Tensor) -> Tensor:
        """Of each row in the running batch and its edited rows, the one that passes best."""
        assert self.task.batch, "It works only inside `task.fit`."
        if self.epoch != (epoch := int(self.task.epoch)):
            self.epoch, drawn = epoch, torch.randint(len(self.levels), (len(self.rows),))
            for i, level in enumerate(self.levels):
                self._evolve(model, level, (drawn == i).nonzero()[:, 0])
        place, worst = self.place[self.task.batch.source], x.clone()
        if len(own := (place >= 0).nonzero()[:, 0]):
            tried = x[own].repeat(1 + len(self.edited), 1, 1)
            tried[1:, :, self.columns] = self.edited[:, place[own]]
            merits = self._merits(model, tried, self.task.batch.y[own])
            worst[own] = tried[merits.argmax(0), torch.arange(len(own))]
        return worst

    def _evolve(self, model: nn.Module, level: Level, rows: Tensor) -> None:
        """Tries mutate a row's best edits, imitate a benign row, or copy from the leading fifth."""
        merit = self._merits(model, level.x[None], self.rows.y)[0]
        leaders = merit.topk(1 + len(merit) // 5).indices
        leaders = leaders[torch.randperm(len(leaders))[:LEADERS]]
        examples = level.region.rows(leaders), level.point[:, leaders]
        for batch in rows[torch.randperm(len(rows))].split(BATCH) if len(rows) else ():
            region = level.region.rows(batch)
            mutator = Mutator(region, self.donors, *examples)
            points = region.repair(mutator.brood(level.point[:, batch], self.tries))
            x = region.encode(region.values(points))
            self.edited[:, batch] = torch.cat([level.x[None, batch], x])[..., self.columns]
            found, best = self._merits(model, x, self.rows.y[batch]).max(0)
            better = (found > merit[batch]).nonzero()[:, 0]
            level.point[:, batch[better]] = points[:, best[better], better]
            level.x[batch[better]] = x[best[better], better]

    def _merits(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """How far rows `(k, n, d)` pass as benign or, where no class is, as another than `y`."""
        scores, benign = sb.scores(model, x.flatten(0, 1)), self.task.benign
        if benign is None:
            return sb.margin(y.repeat(len(x)))(scores).view(len(x), -1).cpu()
        return -sb.attack_score(scores, benign).view(len(x), -1).cpu()
