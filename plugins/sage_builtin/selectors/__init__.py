"""The built-in selectors."""

import sage_bench as sb
from sage_builtin.selectors.best_static import BestStatic
from sage_builtin.selectors.boosted import XGBoost
from sage_builtin.selectors.competence import Competence
from sage_builtin.selectors.nearest import Nearest
from sage_builtin.selectors.random_choice import RandomChoice
from sage_builtin.selectors.random_forest import RandomForest


@sb.hookimpl
def sage_selectors() -> dict[str, type[sb.Selector]]:
    return {
        "xgboost": XGBoost,
        "random-forest": RandomForest,
        "nearest": Nearest,
        "best-static": BestStatic,
        "random": RandomChoice,
        "competence": Competence,
    }
