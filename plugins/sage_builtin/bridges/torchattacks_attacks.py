"""The attacks of torchattacks (Kim, 2020)."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

import sage_bench as sb
from sage_builtin.attacks.apgd import AutoPGD
from sage_builtin.attacks.bim import BIM
from sage_builtin.attacks.deepfool import DeepFool
from sage_builtin.attacks.fgsm import FGSM
from sage_builtin.attacks.pgd import PGD
from sage_builtin.attacks.sini_fgsm import SINIFGSM
from sage_builtin.attacks.vni_fgsm import VNIFGSM
from sage_builtin.bridges import foreign
from sage_builtin.bridges.bridge import Bridge, square, step_in_proportion
from sage_builtin.bridges.frame import Frame

IMAGES = {"AutoAttack", "DIFGSM", "PIFGSM", "PIFGSMPP", "Pixle", "Square", "TIFGSM"}
LENGTHS = {"eps", "max_epsilon", "alpha", "lr", "delta", "noise_sd", "theta"}
"""The arguments that shrink with the rows when those are fitted into [0, 1]."""
BATCH = 4096


class TorchattacksBridge(Bridge):
    unit: ClassVar[bool] = True

    def find(self, name: str) -> type:
        try:
            import torchattacks
        except ImportError as error:
            raise sb.InputError(
                f"{name} needs torchattacks: pip install --no-deps torchattacks tqdm"
            ) from error
        return foreign.find(torchattacks, torchattacks.attack.Attack, name)

    def shape(self, name: str, columns: int) -> tuple[int, ...]:
        return square(columns, 3) if name in IMAGES else (1, 1, columns)

    def prepare(self, kind: type, frame: Frame, eps: float, given: dict[str, Any]) -> Any:
        values = foreign.defaults(kind) | step_in_proportion(kind, "alpha", eps) | given
        values |= {"eps": eps, "max_epsilon": eps}
        lengths = LENGTHS | ({"std"} if kind.__name__ == "GN" else set())
        offered = {name: values[name] / frame.scale for name in lengths & values.keys()}
        seed = int(torch.randint(2**31, ()))
        offered |= {"n_classes": frame.classes, "seed": seed}
        others = {name: value for name, value in given.items() if name not in lengths}
        attack = foreign.build(kind, frame, offered=offered, given=others)

        def run(inputs: Tensor, y: Tensor) -> Tensor:
            with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
                torch.manual_seed(seed)  # some attacks reseed torch for the whole process
                return torch.cat(list(map(attack, inputs.split(BATCH), y.split(BATCH))))

        return run


class Torchattacks(TorchattacksBridge):
    """Any attack of torchattacks, by the name of its class."""

    attack: str
    """A class of `torchattacks`, such as "MIFGSM"."""
    arguments: foreign.Arguments = Field(default={})
    """Its arguments, with lengths in encoded units. The track sets `eps`."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return self.attack, self.arguments


class TorchattacksFGSM(TorchattacksBridge, FGSM):
    """torchattacks' FGSM."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "FGSM", {}


class TorchattacksBIM(TorchattacksBridge, BIM):
    """torchattacks' BIM, with the parameters of `bim`."""

    keep: Literal["last"] = "last"
    """torchattacks gives a row's last point."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "BIM", {"alpha": self.stride(eps), "steps": self.steps}


class TorchattacksPGD(TorchattacksBridge, PGD):
    """torchattacks' PGD, with the parameters of `pgd`."""

    keep: Literal["last"] = "last"
    """torchattacks gives the last point from each start."""

    def attempts(self) -> int:
        return self.restarts

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        walk = {"alpha": self.stride(eps), "steps": self.steps}
        return "PGD", walk | {"random_start": self.random_start}


class TorchattacksAutoPGD(TorchattacksBridge, AutoPGD):
    """torchattacks' APGD, with the parameters of `apgd`. A row that resists stays clean."""

    step_size: None = None
    """torchattacks always starts at twice epsilon."""
    loss: Literal["cross-entropy"] = "cross-entropy"
    """The general form, `torchattacks`, has the others."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "APGD", {"steps": self.steps, "n_restarts": self.restarts}


class TorchattacksDeepFool(TorchattacksBridge, DeepFool):
    """torchattacks' DeepFool, with the parameters of `deepfool`. It takes one row at a time."""

    norm: Literal["l2"] = "l2"
    """torchattacks has no other."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "DeepFool", {"steps": self.steps, "overshoot": self.overshoot}


class TorchattacksSINIFGSM(TorchattacksBridge, SINIFGSM):
    """torchattacks' SINIFGSM, with the parameters of `sini-fgsm`."""

    keep: Literal["last"] = "last"
    """torchattacks gives a row's last point."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        walk = {"alpha": self.stride(eps), "steps": self.steps, "decay": self.decay}
        return "SINIFGSM", walk | {"m": self.copies}


class TorchattacksVNIFGSM(TorchattacksBridge, VNIFGSM):
    """torchattacks' VNIFGSM, with the parameters of `vni-fgsm`."""

    keep: Literal["last"] = "last"
    """torchattacks gives a row's last point."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        walk = {"alpha": self.stride(eps), "steps": self.steps, "decay": self.decay}
        return "VNIFGSM", walk | {"N": self.samples, "beta": self.beta}
