"""The evasion attacks of the Adversarial Robustness Toolbox (Nicolae et al., 2018)."""

import logging
from typing import Any, ClassVar, Literal
from unittest import mock

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sage_builtin.attacks.apgd import AutoPGD
from sage_builtin.attacks.bim import BIM
from sage_builtin.attacks.deepfool import DeepFool
from sage_builtin.attacks.fgsm import FGSM
from sage_builtin.attacks.pgd import PGD
from sage_builtin.attacks.zoo import ZOO
from sage_builtin.bridges import foreign
from sage_builtin.bridges.bridge import Bridge, square, step_in_proportion
from sage_builtin.bridges.frame import Frame

IMAGES = {"AutoAttack", "CarliniL0Method", "SimBA", "SpatialTransformation", "SquareAttack"}
PROBABILITIES = {"SimBA", "VirtualAdversarialMethod"}
UNCLIPPED = {"DeepFool", "ZooAttack"}
"""Given a range, one multiplies its steps by the width, and the other clamps the change to it."""


class SeededState(np.random.RandomState):
    """Some attacks start a generator without a seed. This one takes it from the global one."""

    def __init__(self, seed: int | None = None):
        super().__init__(np.random.randint(2**31) if seed is None else seed)


class ArtBridge(Bridge):
    unit: ClassVar[bool] = False

    def find(self, name: str) -> type:
        from art.attacks import EvasionAttack, evasion

        logging.getLogger("art").setLevel(logging.ERROR)
        return foreign.find(evasion, EvasionAttack, name)

    def shape(self, name: str, columns: int) -> tuple[int, ...]:
        return square(columns) if name in IMAGES else (columns,)

    def prepare(self, kind: type, frame: Frame, eps: float, given: dict[str, Any]) -> Any:
        from art.estimators.classification import PyTorchClassifier

        lo, hi = (frame.pack(edge[None], i)[0].cpu().numpy() for i, edge in enumerate(frame.limits))
        model = PyTorchClassifier(
            nn.Sequential(frame, nn.Softmax(1)) if kind.__name__ in PROBABILITIES else frame,
            nn.CrossEntropyLoss(),
            frame.shape,
            frame.classes,
            clip_values=None if kind.__name__ in UNCLIPPED else (lo, hi),
            preprocessing=None,
            device_type="gpu" if frame.row.is_cuda else "cpu",
        )
        offered = {"eps": float(eps), "targeted": False, "verbose": False, "batch_size": 4096}
        offered |= step_in_proportion(kind, "eps_step", eps)
        if kind.__name__ in {"ZooAttack", "SimBA", "SignOPTAttack"}:
            offered["batch_size"] = 1
        if kind.__name__ == "ZooAttack":
            given = given | {"nb_parallel": min(given.get("nb_parallel", 128), len(frame.free))}
        attack = foreign.build(kind, model, offered=offered, given=given)

        def run(inputs: Tensor, y: Tensor) -> Tensor:
            labels = nn.functional.one_hot(y, frame.classes).float().cpu().numpy()
            with mock.patch.object(np.random, "RandomState", SeededState):
                return torch.as_tensor(attack.generate(inputs.cpu().numpy(), labels)).to(inputs)

        return run


class Art(ArtBridge):
    """Any evasion attack of ART, by the name of its class."""

    attack: str
    """A class of `art.attacks.evasion`, such as "HopSkipJump"."""
    arguments: foreign.Arguments = Field(default={})
    """Its arguments, with lengths in encoded units. The track sets `eps`."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return self.attack, self.arguments


class ArtFGSM(ArtBridge, FGSM):
    """ART's FastGradientMethod."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "FastGradientMethod", {}


class ArtBIM(ArtBridge, BIM):
    """ART's BasicIterativeMethod, with the parameters of `bim`."""

    keep: Literal["last"] = "last"
    """ART gives a row's last point."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "BasicIterativeMethod", {"eps_step": self.stride(eps), "max_iter": self.steps}


class ArtPGD(ArtBridge, PGD):
    """ART's ProjectedGradientDescent, with the parameters of `pgd`."""

    keep: Literal["last"] = "last"
    """ART gives the last point from each start."""

    def attempts(self) -> int:
        return self.restarts

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        walk = {"eps_step": self.stride(eps), "max_iter": self.steps}
        return "ProjectedGradientDescent", walk | {"num_random_init": int(self.random_start)}


class ArtAutoPGD(ArtBridge, AutoPGD):
    """ART's AutoProjectedGradientDescent, with the parameters of `apgd`."""

    loss: Literal["cross-entropy"] = "cross-entropy"
    """The general form, `art`, has the others."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        walk = {"eps_step": self.step_size or 2.0 * eps, "max_iter": self.steps}
        return "AutoProjectedGradientDescent", walk | {"nb_random_init": self.restarts}


class ArtDeepFool(ArtBridge, DeepFool):
    """ART's DeepFool, with the parameters of `deepfool`."""

    norm: Literal["l2"] = "l2"
    """ART has no other."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "DeepFool", {"max_iter": self.steps, "epsilon": self.overshoot}


class ArtZOO(ArtBridge, ZOO):
    """ART's ZooAttack, with the parameters of `zoo`. It takes one row at a time."""

    def translate(self, eps: float) -> tuple[str, dict[str, Any]]:
        return "ZooAttack", {
            "max_iter": self.steps,
            "learning_rate": self.stride(eps),
            "nb_parallel": self.coordinates,
            "variable_h": self.probe,
            "initial_const": 1e3,  # the budget takes the place of the distance term
        }
