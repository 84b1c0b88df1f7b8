"""The built-in datasets."""

import sage_bench as sb
from sage_builtin.datasets.cic_ids2017 import CicIds2017
from sage_builtin.datasets.doh import Doh
from sage_builtin.datasets.edge_iiotset import EdgeIiotset
from sage_builtin.datasets.luflow import Luflow
from sage_builtin.datasets.synthetic import Synthetic
from sage_builtin.datasets.table import OwnTable
from sage_builtin.datasets.ton_iot import TonIot
from sage_builtin.datasets.unsw_nb15 import UnswNb15
from sage_builtin.datasets.westermo import Westermo
from sage_builtin.datasets.wustl_iiot import WustlIiot
from sage_builtin.datasets.x_iiotid import XIiotid


@sb.hookimpl
def sage_datasets() -> dict[str, type[sb.Dataset]]:
    return {
        "unsw-nb15": UnswNb15,
        "wustl-iiot": WustlIiot,
        "x-iiotid": XIiotid,
        "edge-iiotset": EdgeIiotset,
        "ton-iot": TonIot,
        "cic-ids2017": CicIds2017,
        "luflow": Luflow,
        "westermo": Westermo,
        "doh": Doh,
        "table": OwnTable,
        "synthetic": Synthetic,
    }
