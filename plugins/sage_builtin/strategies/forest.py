"""The first-level forest, which guides the choice of rows and is then thrown away."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

CHUNK = 4096  # rows that stay in the processor's cache while every tree reads them


class Forest:
    """A random forest seen as a table: a row reaches one leaf a tree, and each leaf has values."""

    def __init__(
        self, x: np.ndarray, labels: np.ndarray, members: int, trees: int, depth: int, rows: int
    ):
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(
            trees, max_depth=depth, max_samples=min(rows, len(x)), n_jobs=torch.get_num_threads()
        )
        self._trees = [tree.tree_ for tree in model.fit(x, labels).estimators_]
        self._first = np.cumsum([0] + [tree.node_count for tree in self._trees], dtype=np.int32)
        shares = np.concatenate([tree.value[:, 0] for tree in self._trees])
        self.shares = torch.zeros(len(shares), members)
        """Each node's share of each label, `(nodes, members)`."""
        self.shares[:, model.classes_] = torch.from_numpy(shares).float()

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """The node that each row reaches in each tree, `(n, trees)`."""
        reached = np.stack([tree.apply(x) for tree in self._trees], dtype=np.int32)
        return np.ascontiguousarray(reached.T) + self._first[:-1]

    def average(self, x: np.ndarray, values: Tensor) -> Tensor:
        """The mean of `values`, `(nodes, width)`, over each row's leaves."""
        means = values.new_empty(len(x), values.shape[1])

        def look_up(start: int) -> None:
            leaves = torch.from_numpy(self.leaves(x[start : start + CHUNK]))
            means[start : start + CHUNK] = torch.nn.functional.embedding_bag(leaves, values)

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            list(threads.map(look_up, range(0, len(x), CHUNK)))
        return means

    def probabilities(self, x: np.ndarray) -> Tensor:
        """Each label's probability, `(n, members)`; 0 for a label that the forest never saw."""
        return self.average(x, self.shares)

    def doubt(self, x: np.ndarray) -> np.ndarray:
        """One less the probability of each row's likeliest label."""
        return (1 - self.probabilities(x).amax(1)).numpy()

    def projection(self, x: np.ndarray, width: int) -> Tensor:
        """Node values whose `average` is the truncated SVD of one-hot leaves, as fitted on `x`."""
        from scipy.sparse import csr_array
        from sklearn.utils.extmath import randomized_svd

        leaves = self.leaves(x)
        used, columns = np.unique(leaves, return_inverse=True)
        starts = np.arange(0, leaves.size + 1, leaves.shape[1])
        one_hot = csr_array((np.ones(leaves.size, np.float32), columns.ravel(), starts))
        axes = randomized_svd(one_hot, min(width, *one_hot.shape), n_iter=2)[2]
        values = torch.zeros(len(self.shares), len(axes))
        values[used] = torch.from_numpy(axes.T * len(self._trees)).float()
        return values
