"""Intervals on returns, checked by drawing small samples from many rounds of real poker."""

from pathlib import Path

import numpy as np
import pytest

from arena.ratings.returns import ReturnEstimate, combine_estimates
from arena.tournaments import match
from arena.tournaments.results.store import LadderStore


@pytest.mark.parametrize(
    ("game", "rounds"),
    [("openspiel/kuhn_poker", 20_000), ("openspiel/leduc_poker", 20_000), ("classic/texas_holdem_no_limit-v6", 2000)],
)
@pytest.mark.parametrize("action_index", [0, -1])
@pytest.mark.slow
def test_return_interval_with_poker_samples_has_93_to_97_percent_coverage(write_file, game, rounds, action_index):
    write_file("bot.py", f"def act(view): return view.action_mask.nonzero()[0][{action_index}]")
    match("bot.py", "random", game=game, rounds=rounds, out="ladder", workers=1)
    with LadderStore.open(Path("ladder")) as store:
        population = np.hstack([block.result.returns[0].reshape(2, -1).mean(0) for block in store.read_blocks(2)])
    generator = np.random.default_rng(0)
    is_independent = np.ones(100, bool)
    pair_estimates = [
        ReturnEstimate.from_returns(generator.choice(population, 100), is_independent) for _ in range(4000)
    ]
    for estimates in (
        pair_estimates,
        [
            combine_estimates(estimate_pair, [0.5, 0.5])
            for estimate_pair in zip(pair_estimates[::2], pair_estimates[1::2], strict=True)
        ],
    ):
        coverage = np.mean(
            [low <= population.mean() <= high for _, low, high in map(ReturnEstimate.compute_interval, estimates)]
        )
        assert 0.93 <= coverage <= 0.97
