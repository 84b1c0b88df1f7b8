from pydantic import Field
from torch import Tensor, nn

import sage_bench as sb


class Block(nn.Module):
    def __init__(self, width: int, inner: int, dropout: float):
        super().__init__()
        self.branch = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Linear(width, inner),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(inner, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class ResNet(sb.Model):
    """Residual blocks with batch normalisation. The harness has no proof for it.

    Gorishniy et al., "Revisiting Deep Learning Models for Tabular Data", NeurIPS 2021.
    """

    hidden: sb.Widths = Field(default=[128, 128])
    """The inner width of each block."""
    width: sb.Width = 64
    """The width between the blocks."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of a block's inner units that training leaves out."""

    def new_net(self, inputs: int, hidden: list[int], classes: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(inputs, self.width),
            *(Block(self.width, inner, self.dropout) for inner in hidden),
            nn.BatchNorm1d(self.width),
            nn.ReLU(),
            nn.Linear(self.width, classes),
        )
