"""What a mapping is fitted from: the backbone's answers to labelled images."""

import torch
from torch import Tensor


class Tally:
    def __init__(self, sources: int, classes: int, device: torch.device | None = None) -> None:
        self.counts = torch.zeros(sources, classes, dtype=torch.int64, device=device)
        self.kept: list[tuple[Tensor, Tensor, Tensor]] = []

    def count(self, logits: Tensor, labels: Tensor) -> None:
        """Note each image's top source class under its label."""
        self.counts.index_put_((logits.argmax(1), labels), torch.ones_like(labels), accumulate=True)

    def keep(self, logits: Tensor, labels: Tensor, weight: float = 1) -> None:
        self.kept.append((logits, labels, torch.full_like(logits[:, 0], weight)))
