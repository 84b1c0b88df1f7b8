"""The built-in attacks."""

import sage_bench as sb
from sage_builtin.attacks.apgd import AutoPGD
from sage_builtin.attacks.bim import BIM
from sage_builtin.attacks.cafa import CaFA
from sage_builtin.attacks.capgd import CAPGD
from sage_builtin.attacks.deepfool import DeepFool
from sage_builtin.attacks.fgsm import FGSM
from sage_builtin.attacks.pgd import PGD
from sage_builtin.attacks.search.branch_and_bound import BranchAndBound
from sage_builtin.attacks.search.gradients import Decoy, MarginAPGD
from sage_builtin.attacks.search.members import MemberAPGD
from sage_builtin.attacks.search.neighbours import Neighbours
from sage_builtin.attacks.search.plausible import Plausible
from sage_builtin.attacks.search.queries import Boundary, Square
from sage_builtin.attacks.search.surrogate import Surrogate
from sage_builtin.attacks.sini_fgsm import SINIFGSM
from sage_builtin.attacks.vni_fgsm import VNIFGSM
from sage_builtin.attacks.zoo import ZOO


@sb.hookimpl
def sage_attacks() -> dict[str, type[sb.Attack]]:
    return {
        "fgsm": FGSM,
        "bim": BIM,
        "pgd": PGD,
        "apgd": AutoPGD,
        "deepfool": DeepFool,
        "zoo": ZOO,
        "sini-fgsm": SINIFGSM,
        "vni-fgsm": VNIFGSM,
        "cafa": CaFA,
        "capgd": CAPGD,
        "margin-apgd": MarginAPGD,
        "member-apgd": MemberAPGD,
        "branch-and-bound": BranchAndBound,
        "decoy": Decoy,
        "surrogate": Surrogate,
        "neighbours": Neighbours,
        "square": Square,
        "boundary": Boundary,
        "plausible": Plausible,
    }
