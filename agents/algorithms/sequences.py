"""Minibatches of consecutive transitions, for truncated backpropagation through time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray


class Minibatch(NamedTuple):
    """Rows of a rollout.

    Attributes:
        rows: Their indices, shape `[row_count]`.
        batch_sizes: If they are sequences in the layout of a `PackedSequence`, how many each time step has.
    """

    rows: torch.Tensor
    batch_sizes: list[int] | None = None


def sample_sequence_minibatches(
    is_last: NDArray[np.bool_], max_length: int, minibatch_count: int
) -> Iterator[Minibatch]:
    """Partition a rollout into sequences, and those at random into at most `minibatch_count` minibatches.

    Args:
        is_last: For each row, whether it has no successor in the next row, shape `[row_count]`.
        max_length: The maximum length of a sequence.
        minibatch_count: The number of minibatches, unless there are fewer sequences.
    """
    rows = np.arange(len(is_last))
    segment_starts = np.maximum.accumulate(np.where(np.r_[True, is_last[:-1]], rows, 0))
    starts = np.flatnonzero((rows - segment_starts) % max_length == 0)
    lengths = np.diff(starts, append=len(rows))
    for sequences in np.array_split(torch.randperm(len(starts)).numpy(), min(minibatch_count, len(starts))):
        longest_first = sequences[np.argsort(-lengths[sequences], kind="stable")]
        times = np.arange(lengths[longest_first[0]])[:, None]
        is_valid = times < lengths[longest_first]
        yield Minibatch(torch.from_numpy((starts[longest_first] + times)[is_valid]), is_valid.sum(1).tolist())
