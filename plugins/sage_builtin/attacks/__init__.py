"""The built-in attacks."""

import sage_bench as sb
from sage_builtin.attacks.apgd import AutoPGD
from sage_builtin.attacks.bim import BIM
from sage_builtin.attacks.cafa import CaFA
from sage_builtin.attacks.capgd import CAPGD
from sage_builtin.attacks.deepfool import DeepFool
from sage_builtin.attacks.fgsm import FGSM
from sage_builtin.attacks.pgd import PGD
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
    }
