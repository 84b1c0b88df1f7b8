"""How long a detector takes to answer, row by row and in a batch."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sage_bench.data.rows import Rows
from sage_bench.evaluation.finding import Finding

SINGLE_ROWS = 50
BATCH_ROWS = 4096


@torch.no_grad()
def latency(members: Sequence[nn.Module], rows: Rows) -> Finding:
    """Milliseconds a row to ask every one of `members`: medians, after a first call."""

    def milliseconds(x: Tensor) -> float:
        start = time.perf_counter()
        for member in members:
            member(x).argmax(1).cpu()
        return 1000 * (time.perf_counter() - start) / len(x)

    batch = rows.x[torch.randperm(len(rows))[:BATCH_ROWS]]
    milliseconds(batch[:1])
    single = torch.tensor([milliseconds(x) for x in batch[:SINGLE_ROWS].split(1)])
    batched = torch.tensor([milliseconds(batch) for _ in range(3)])
    return Finding(details={"row_ms": single.median().item(), "batch_ms": batched.median().item()})
