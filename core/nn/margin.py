"""The additive angular margin of Deng et al., "ArcFace" (2019)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.nn.output import Output
from motet.utils.errors import InputError


class AngularMargin(Output):
    """An output layer whose logits are `scale` times the cosine to each class's direction.

    Its `loss` widens the angle to the right class by `margin`, in radians. That draws a class's
    embeddings together, so that their cosine tells apart classes that training never saw.
    """

    def __init__(
        self, input_size: int, size: int | None = None, margin: float = 0.2, scale: float = 30.0
    ) -> None:
        if not (0 <= margin < math.pi / 2 and scale > 0):
            raise InputError("AngularMargin needs a margin from 0 to π/2, and a scale above 0.")
        super().__init__(input_size, size)
        self.margin, self.scale = margin, scale

    def resize(self, size: int) -> "AngularMargin":
        super().resize(size)
        self.register_parameter("bias", None)
        return self

    def export_arguments(self) -> dict[str, Any]:
        return {**super().export_arguments(), "margin": self.margin, "scale": self.scale}

    def forward(self, x: Tensor) -> Tensor:
        # Half precision can't tell apart cosines that are near 1.
        with torch.autocast(x.device.type, enabled=False):
            projections = super().forward(F.normalize(x.float(), dim=-1))
        return self.scale * projections / self.weight.norm(dim=1).clamp(min=1e-12)

    def loss(self, logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """The mean cross-entropy of this layer's `[batch, size]` logits, with the margin."""
        cosine = logits.gather(1, targets[:, None]) / self.scale
        sine = (1 - cosine.square()).clamp(min=1e-7).sqrt()
        widened = cosine * math.cos(self.margin) - sine * math.sin(self.margin)
        # Past π the cosine would rise again, and reward the worst embeddings.
        edge = -math.cos(self.margin)
        widened = torch.where(cosine > edge, widened, cosine - edge - 1)
        logits = logits.scatter(1, targets[:, None], self.scale * widened)
        return F.cross_entropy(logits, targets, label_smoothing=label_smoothing)
