"""Counter-based random numbers: pure functions of a key and a counter, so that games are independent."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def derive_key(*labels: object) -> int:
    """Hash `labels` into a 63-bit key. Different labels give unrelated keys, as for training and tournaments."""
    return int.from_bytes(hashlib.sha256(repr(labels).encode()).digest()[:8]) >> 1


def fold_in(key: Any, count: Any) -> Any:
    """Return the SplitMix64 key, as uint64, of sample or episode `count` under `key`. Either may be an array."""
    z = np.uint64(key) + (np.uint64(count) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(key: Any, counts: Any) -> NDArray[np.float64]:
    """Return uniform samples from [0, 1), determined by `key` and `counts`.

    Args:
        key: One key, or an array that broadcasts with `counts`.
        counts: The index of each sample, such as an episode index, shape `[B]`. A scalar is treated as shape `[1]`.

    Returns:
        The samples, shape `[B]`.
    """
    samples: NDArray[np.float64] = (fold_in(key, np.atleast_1d(counts)) >> np.uint64(11)) * 2.0**-53
    return samples


def draw_seeds(key: int, episode_indices: Any) -> list[int]:
    """Return a seed for each episode: an int below 2**31, which every library accepts."""
    seeds: list[int] = (fold_in(key, episode_indices) >> np.uint64(33)).tolist()
    return seeds


def make_global_seed(*labels: object) -> int:
    """Hash `labels` into a 32-bit seed for the global generators."""
    return derive_key(*labels) >> 31


def seed_global_rng(*labels: object) -> None:
    """Seed the global generators of Python, NumPy and, if it is imported, PyTorch."""
    seed = make_global_seed(*labels)
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def preserve_global_rng() -> Iterator[None]:
    """Restore the global generators on exit, since they belong to the caller's program."""
    torch = sys.modules.get("torch")
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng([]) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
