from sage_builtin.tracks.transfer import Transfer


class Published(Transfer):
    """`transfer` with the choices of the paper's authors, for figures comparable with theirs."""

    same_rows: bool = True
    """Selectors learn and are scored on attacked copies of the same source rows."""
    rank_per_attack: bool = True
    """Of the members that are right on a row, its label is the best under its own attack."""
    categories_move: bool = True
    """One-hot columns move as numbers do, also in the attacks that defenses train on."""
    range_limits: bool = False
    """Values stay within their training range."""
    bound_minimal: bool = False
    """Epsilon also binds the attacks that look for the smallest change."""
