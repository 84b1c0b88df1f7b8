"""The preprocessing defenses of the Adversarial Robustness Toolbox (Nicolae et al., 2018)."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb
from sage_builtin.bridges import foreign
from sage_builtin.defenses.common import Trained
from sage_builtin.defenses.feature_squeezing import FeatureSqueezing
from sage_builtin.defenses.gaussian_augmentation import GaussianAugmentation

IMAGES = ("Cut", "JpegCompression", "SpatialSmoothing", "TotalVarMin")
"""How the names of the classes that need images begin."""
RESERVED = {"clip_values", "num_classes", "channels_first", "device_type", "verbose"}


class Filter(nn.Module):
    """An ART preprocessor as a layer, on rows clamped to their training range.

    One made for images gets each row as a strip of pixels in [0, 1].
    """

    def __init__(self, kind: type, given: dict[str, Any], bounds: np.ndarray, classes: int):
        super().__init__()
        self.lower, self.upper = bounds
        self.span = np.where(self.lower < self.upper, self.upper - self.lower, 1)
        self.image = kind.__name__.startswith(IMAGES)
        self.unit = self.image or kind.__name__ == "ThermometerEncoding"
        clip = (0.0, 1.0) if self.unit else (self.lower, self.lower + self.span)
        offered = {"clip_values": clip, "num_classes": classes, "device_type": "cpu"}
        self.preprocessor = foreign.build(kind, offered=offered, given=given)

    def process(self, x: Tensor, labels: np.ndarray | None = None) -> tuple[Tensor, Any]:
        rows = x.detach().cpu().numpy().clip(self.lower, self.upper)
        if self.unit:
            rows = (rows - self.lower) / self.span
        rows, labels = self.preprocessor(rows[:, None, :, None] if self.image else rows, labels)
        if self.image:
            rows = rows[:, 0, :, 0] * self.span + self.lower
        return torch.as_tensor(rows).to(x), labels

    def forward(self, x: Tensor) -> Tensor:
        """Each output has the gradient of the column that it came from, so that none is hidden."""
        output = self.process(x)[0]
        return output + (x - x.detach()).repeat_interleave(output.shape[1] // x.shape[1], 1)


class ArtDefense(Trained):
    @abstractmethod
    def translate(self) -> tuple[str, dict[str, Any]]:
        """ART's class and its arguments."""

    def find(self) -> tuple[type, dict[str, Any]]:
        from art.defences import preprocessor

        name, given = self.translate()
        kind = foreign.find(preprocessor, preprocessor.Preprocessor, name)
        foreign.check(kind, given, RESERVED)
        return kind, given

    def files(self, folder: Path) -> list[Path]:
        kind, given = self.find()
        rows = torch.linspace(0, 1, 36).view(4, 9)
        with foreign.trying(kind):
            layer = Filter(kind, given, np.array([[0] * 9, [1] * 9], np.float32), 4)
            layer.process(rows, np.eye(4, dtype=np.float32))
            if layer.preprocessor.apply_predict:
                layer(rows)
        return []

    def fit(self, task: sb.Task) -> nn.Module:
        layer = Filter(*self.find(), task.space.bounds, len(task.classes))
        one_hot = np.eye(len(task.classes), dtype=np.float32)

        def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            rows, labels = layer.process(x, one_hot[y.cpu().numpy()])
            return nn.functional.cross_entropy(model(rows), torch.as_tensor(labels).to(x))

        if layer.preprocessor.apply_fit:
            width = layer.process(task.train.x[:2], one_hot[:2])[0].shape[1]
            net = task.new_model(self.hidden, inputs=width)
            trained: nn.Module = self.train(task, net, loss, static=False)
        else:
            trained = task.baseline
        return nn.Sequential(layer, trained).eval() if layer.preprocessor.apply_predict else trained


class ArtPreprocessor(ArtDefense):
    """Any preprocessing defense of ART, by the name of its class."""

    preprocessor: str
    """A class of `art.defences.preprocessor`, such as "ThermometerEncoding"."""
    arguments: foreign.Arguments = Field(default={})
    """Its arguments. With `apply_fit` a new net is trained, or else the undefended one is used."""

    def translate(self) -> tuple[str, dict[str, Any]]:
        return self.preprocessor, self.arguments


class ArtFeatureSqueezing(ArtDefense, FeatureSqueezing):
    """ART's FeatureSqueezing, with the parameters of `feature-squeezing`."""

    step: None = None
    """ART always divides the range."""

    def translate(self) -> tuple[str, dict[str, Any]]:
        return "FeatureSqueezing", {"bit_depth": self.bits, "apply_fit": True}


class ArtGaussianAugmentation(ArtDefense, GaussianAugmentation):
    """ART's GaussianAugmentation, with the parameters of `gaussian-augmentation`."""

    def translate(self) -> tuple[str, dict[str, Any]]:
        return "GaussianAugmentation", {"sigma": self.sigma}
