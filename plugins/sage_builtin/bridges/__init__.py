"""ART's and torchattacks' methods, under the harness's rules."""

import sage_bench as sb
from sage_builtin.bridges import art_attacks, art_defenses, torchattacks_attacks


@sb.hookimpl
def sage_attacks() -> dict[str, type[sb.Attack]]:
    return {
        "art": art_attacks.Art,
        "art-fgsm": art_attacks.ArtFGSM,
        "art-bim": art_attacks.ArtBIM,
        "art-pgd": art_attacks.ArtPGD,
        "art-apgd": art_attacks.ArtAutoPGD,
        "art-deepfool": art_attacks.ArtDeepFool,
        "art-zoo": art_attacks.ArtZOO,
        "torchattacks": torchattacks_attacks.Torchattacks,
        "torchattacks-fgsm": torchattacks_attacks.TorchattacksFGSM,
        "torchattacks-bim": torchattacks_attacks.TorchattacksBIM,
        "torchattacks-pgd": torchattacks_attacks.TorchattacksPGD,
        "torchattacks-apgd": torchattacks_attacks.TorchattacksAutoPGD,
        "torchattacks-deepfool": torchattacks_attacks.TorchattacksDeepFool,
        "torchattacks-sini-fgsm": torchattacks_attacks.TorchattacksSINIFGSM,
        "torchattacks-vni-fgsm": torchattacks_attacks.TorchattacksVNIFGSM,
    }


@sb.hookimpl
def sage_defenses() -> dict[str, type[sb.Defense]]:
    return {
        "art-preprocessor": art_defenses.ArtPreprocessor,
        "art-feature-squeezing": art_defenses.ArtFeatureSqueezing,
        "art-gaussian-augmentation": art_defenses.ArtGaussianAugmentation,
    }
