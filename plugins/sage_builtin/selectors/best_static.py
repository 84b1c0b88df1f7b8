from torch import Tensor

import sage_bench as sb
from sage_builtin.selectors.routers import Fixed, Router


class BestStatic(sb.Selector):
    """Always use the member with the best mean macro-F1 over the attacks that were seen.

    The "best static" baseline of the SAGE paper.
    """

    def fit(self, x: Tensor, outcomes: sb.Outcomes) -> Router:
        return Fixed(int(outcomes.scores.mean(0).argmax()), len(outcomes.members))
