"""The built-in datasets."""

import sage_bench as sb
from sage_builtin.datasets.edge_iiotset import EdgeIiotset
from sage_builtin.datasets.synthetic import Synthetic
from sage_builtin.datasets.table import OwnTable
from sage_builtin.datasets.unsw_nb15 import UnswNb15
from sage_builtin.datasets.wustl_iiot import WustlIiot
from sage_builtin.datasets.x_iiotid import XIiotid


@sb.hookimpl
def sage_datasets() -> dict[str, type[sb.Dataset]]:
    return {
        "unsw-nb15": UnswNb15,
        "wustl-iiot": WustlIiot,
        "x-iiotid": XIiotid,
        "edge-iiotset": EdgeIiotset,
        "table": OwnTable,
        "synthetic": Synthetic,
    }
