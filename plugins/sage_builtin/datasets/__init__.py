"""The built-in datasets."""

import sage_bench as sb
from sage_builtin.datasets.synthetic import Synthetic
from sage_builtin.datasets.unsw_nb15 import UnswNb15


@sb.hookimpl
def sage_datasets() -> dict[str, type[sb.Dataset]]:
    return {"unsw-nb15": UnswNb15, "synthetic": Synthetic}
