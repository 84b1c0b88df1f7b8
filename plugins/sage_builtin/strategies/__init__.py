"""The built-in strategies."""

import sage_bench as sb
from sage_builtin.strategies.batch_mode import BatchMode
from sage_builtin.strategies.density_weighted import DensityWeighted
from sage_builtin.strategies.eoal import Eoal
from sage_builtin.strategies.stratified_random import StratifiedRandom
from sage_builtin.strategies.uncertainty import Uncertainty
from sage_builtin.strategies.uniform_random import UniformRandom


@sb.hookimpl
def sage_strategies() -> dict[str, type[sb.Strategy]]:
    return {
        "eoal": Eoal,
        "uncertainty": Uncertainty,
        "density-weighted": DensityWeighted,
        "batch-mode": BatchMode,
        "stratified-random": StratifiedRandom,
        "uniform-random": UniformRandom,
    }
