import math
import warnings

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.special import entr

from sage_builtin.strategies.rounds import Round, Rounds
from sage_builtin.strategies.sampling import top, uniform
from sage_builtin.strategies.spread import farthest_first

SVD_ROWS = 2000
CLUSTERED_ROWS = 20_000


class Eoal(Rounds):
    """Label rows that the forest doubts and that lie clearly in one cluster, spread far apart.

    Entropic open-set active learning as Eq. 1-4 of the SAGE paper state it, which reverses the
    direction of Safaei et al., "Entropic Open-set Active Learning", AAAI 2024.
    """

    dimensions: PositiveInt = 32
    """The width of the features F: the forest's one-hot leaves, reduced by truncated SVD."""
    temperature: PositiveFloat | None = None
    """T of Eq. 2. By default the median gap between a row's two nearest centres."""
    distance_weight: float = -1.0
    """The weight of the distance entropy in Eq. 4. At 1 it seeks rows between the clusters."""
    candidates: PositiveInt = 5
    """How many batches' worth of top-scoring rows the batch is spread over."""

    def pick(self, now: Round, size: int) -> np.ndarray:
        forest, members = now.forest, now.pool.members
        sample = now.working[uniform(len(now.working), SVD_ROWS)]
        axes = forest.projection(now.pool.x[sample], self.dimensions)
        both = forest.average(now.x, torch.cat([forest.shares, axes], 1))
        p, features = both[:, :members], both[:, members:]
        distances = torch.cdist(features, centres(features, members))
        scattered = distance_entropy(distances, self.temperature)
        score = closed_set_entropy(p) + self.distance_weight * scattered
        best = top(score.numpy(), self.candidates * size)
        return best[np.append(0, farthest_first(features[best].numpy(), 1, size - 1))]


def closed_set_entropy(p: Tensor) -> Tensor:
    """Eq. 1: the mean binary entropy, in bits, of each row's one-versus-rest probabilities."""
    return (entr(p) + entr((1 - p).clamp(min=0))).mean(1) / math.log(2)


def distance_entropy(distances: Tensor, temperature: float | None = None) -> Tensor:
    """Eq. 2 and 3: from 0 for a row at one centre to 1 for a row equally far from all."""
    if distances.shape[1] == 1:
        return distances.new_zeros(len(distances))
    if temperature is None:
        temperature = max(distances.topk(2, largest=False).values.diff().median().item(), 1e-6)
    return entr((-distances / temperature).softmax(1)).sum(1) / math.log(distances.shape[1])


def centres(features: Tensor, count: int) -> Tensor:
    """At most `count` distinct k-means centres."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    sample = features[uniform(len(features), CLUSTERED_ROWS)].numpy()
    # With more threads, k-means adds up in the order in which they finish.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than centres
        model = KMeans(min(count, len(sample)), n_init=1).fit(sample)
    return torch.from_numpy(model.cluster_centers_[np.unique(model.labels_)])
