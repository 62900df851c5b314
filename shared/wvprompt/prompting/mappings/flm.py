"""Frequency label mapping (FLM), the paper's equation 3: classes get their commonest sources."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, OneToOne


def greedy_matching(counts: Tensor) -> Tensor:
    """A different row for each column, taking the largest count that is left each time."""
    counts, columns = counts.cpu().clone(), counts.shape[1]
    rows = torch.empty(columns, dtype=torch.int64)
    for _ in range(columns):
        # argmax takes the first of equals: the lowest row, then the lowest column.
        row, column = divmod(int(counts.argmax()), columns)
        rows[column] = row
        counts[row, :] = counts[:, column] = -1
    return rows


class Frequency(OneToOne):
    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        return {"sources": greedy_matching(seen.counts)}


MAPPING = Frequency()
