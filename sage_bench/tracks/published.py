"""`transfer` with the choices of the paper's authors, for figures comparable with theirs."""

from sage_bench.tracks.transfer import Transfer


class Published(Transfer):
    same_rows: bool = True
    rank_per_attack: bool = True
    categories_move: bool = True
    range_limits: bool = False
    bound_minimal: bool = False
