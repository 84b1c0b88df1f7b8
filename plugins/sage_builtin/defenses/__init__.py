"""The built-in defenses."""

import sage_bench as sb
from sage_builtin.defenses.certified import Certified
from sage_builtin.defenses.distillation import Distillation
from sage_builtin.defenses.feature_squeezing import FeatureSqueezing
from sage_builtin.defenses.forest import Forest
from sage_builtin.defenses.free_at import FreeAt
from sage_builtin.defenses.gaussian_augmentation import GaussianAugmentation
from sage_builtin.defenses.gaussian_noise import GaussianNoise
from sage_builtin.defenses.gradient_boosting import GradientBoosting
from sage_builtin.defenses.interpolated_at import InterpolatedAt
from sage_builtin.defenses.own_model.defense import OwnModel
from sage_builtin.defenses.pgd_at import PgdAt
from sage_builtin.defenses.rgan import Rgan
from sage_builtin.defenses.robust_trees.defense import RobustTrees
from sage_builtin.defenses.rslad import Rslad
from sage_builtin.defenses.trades import Trades


@sb.hookimpl
def sage_defenses() -> dict[str, type[sb.Defense]]:
    return {
        "pgd-at": PgdAt,
        "interpolated-at": InterpolatedAt,
        "trades": Trades,
        "free-at": FreeAt,
        "gaussian-augmentation": GaussianAugmentation,
        "rgan": Rgan,
        "distillation": Distillation,
        "rslad": Rslad,
        "feature-squeezing": FeatureSqueezing,
        "gaussian-noise": GaussianNoise,
        "certified": Certified,
        "robust-trees": RobustTrees,
        "gradient-boosting": GradientBoosting,
        "forest": Forest,
        "model": OwnModel,
    }
