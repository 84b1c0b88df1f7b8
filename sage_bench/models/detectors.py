"""Asking a detector, and joining a router with its portfolio into one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sage_bench.errors import MethodError

BATCH = 16_384
LARGEST_SCORE = 1e30
"""An infinite score counts as this, so that float32 holds every difference and threshold."""


@contextmanager
def evaluating(detector: object) -> Iterator[None]:
    """Eval mode, after which each part gets its own mode back."""
    parts = list(detector.modules()) if isinstance(detector, nn.Module) else []
    modes = [part.training for part in parts]
    if any(modes):
        parts[0].eval()
    try:
        yield
    finally:
        for part, mode in zip(parts, modes, strict=True):
            if part.training != mode:
                part.training = mode


@torch.no_grad()
def scores(detector: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The detector's class scores, in eval mode and in batches. NaN is an error."""
    with evaluating(detector):
        given = torch.cat([detector(batch.clone()) for batch in x.split(BATCH)])
    if given.ndim != 2 or len(given) != len(x):
        raise MethodError(f"A detector gave shape {tuple(given.shape)} for {len(x)} rows.")
    if given.isnan().any():
        raise MethodError("A detector gave NaN scores.")
    return given


def predict(detector: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The detector's answer for each row."""
    return scores(detector, x).argmax(1)


def attack_score(scores: Tensor, benign: int) -> Tensor:
    """The log-odds of the attack classes against the benign one, finite and in float64."""
    scores = scores.double().clamp(-LARGEST_SCORE, LARGEST_SCORE)
    attacks = torch.cat([scores[..., :benign], scores[..., benign + 1 :]], -1)
    return (attacks - scores[..., benign, None]).logsumexp(-1)


class Routed(nn.Module):
    """A selector with its portfolio: the log of the members' probabilities, mixed row by row.

    A router that uses only some members may list them in its `reach`. It is held to that, and
    proofs then ask only those.
    """

    def __init__(self, router: Callable[[Tensor], Tensor], members: Mapping[str, nn.Module]):
        super().__init__()
        self.router = router
        self.names = list(members)
        self.members = nn.ModuleList(members.values())
        stated = getattr(router, "reach", range(len(members)))
        self.reach = tuple(k for k in range(len(members)) if k in stated)

    def weights(self, x: Tensor) -> Tensor:
        """The router's weights `(n, members)`, checked and scaled to sum to 1."""
        weights = torch.as_tensor(self.router(x.clone())).to(x)
        if weights.shape != (len(x), len(self.members)):
            raise MethodError(
                f"A router gave shape {tuple(weights.shape)}, not (rows, members) = "
                f"{(len(x), len(self.members))}."
            )
        weights = weights / weights.abs().sum(1, keepdim=True)
        if not (weights >= 0).all():
            raise MethodError("A router's weights must be finite, not negative and not all zero.")
        if len(self.reach) < len(self.members) and (
            weights.count_nonzero() > weights[:, list(self.reach)].count_nonzero()
        ):
            raise MethodError("A router gave weight to a member outside its `reach`.")
        return weights

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.weights(x), lambda k, rows: self.members[k](x[rows]))

    @staticmethod
    def mix(weights: Tensor, ask: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Mix the scores `ask(member, rows)`. A member is asked only where it has weight."""
        mixed = None
        for k in weights.any(0).nonzero()[:, 0].tolist():
            rows = weights[:, k].nonzero()[:, 0]
            share = ask(k, rows).log_softmax(1) + weights[rows, k, None].log()
            if mixed is None:
                mixed = share.new_full((len(weights), share.shape[1]), torch.finfo(share.dtype).min)
            mixed = mixed.index_copy(0, rows, torch.logaddexp(mixed[rows], share))
        return ask(0, weights.new_zeros(0).long()) if mixed is None else mixed
