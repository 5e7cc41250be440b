"""Finding immediate wins and losses in a compiled game, where a move costs a hundredth of a network's evaluation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.compiled_rules import CompiledRules, StateRow
from arena.game import Floats
from arena.game_compiler.arrays import make_stack_allocator
from arena.jit.decorators import f32, inline_jit
from arena.search.forest import Forest


@inline_jit
def copy_row(target: NDArray[Any], source: NDArray[Any]) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@inline_jit
def add_rewards(totals: Floats, returns: Floats, rewards: Floats) -> None:
    for side in range(len(rewards)):
        totals[side] = returns[side] + rewards[side]


@inline_jit
def write_payoffs(forest: Forest, returns: Floats, payoffs: Floats) -> None:
    """Write each side's payoff: its scaled return, or else its result, from -1 if it is last to 1 if it is first."""
    for side in range(len(payoffs)):
        margin = 0
        for other_side in range(len(payoffs)):
            margin += int(returns[side] > returns[other_side]) - int(returns[side] < returns[other_side])
        return_scale = forest.constants[0].return_scale
        payoffs[side] = returns[side] * return_scale if return_scale else f32(margin) / f32(len(payoffs) - 1)


def make_tactics_probe(rules: CompiledRules, depth: int) -> Callable[..., int]:
    """Return a function that looks `depth` moves ahead, at most 2, in a turn-based game whose payoffs are results.

    It takes the forest, a state, its returns, its action mask and an array for payoffs. It removes from the mask every
    move that loses, or every move that does not win if one does. If that decides the game, it writes the payoffs and
    returns the number of moves to the end, and otherwise it returns 0. A move with a chance event decides nothing.
    """
    action_count = rules.action_count
    get_current_side = rules.get_current_side
    write_action_mask = rules.write_action_mask
    apply_action = rules.apply_action
    allocate_state = make_stack_allocator(rules.state_size, rules.state_dtype)
    allocate_mask = make_stack_allocator(action_count, np.int8)
    allocate_values = make_stack_allocator(rules.side_count, np.float32)
    allocate_rng = make_stack_allocator(1, np.uint64)

    @rules.inline
    def skip_probe(forest: Forest, state: StateRow, returns: Floats, mask: NDArray[np.int8], payoffs: Floats) -> int:
        return 0

    @rules.inline
    def has_winning_reply(forest: Forest, state: StateRow, returns: Floats, loser: int, payoffs: Floats) -> bool:
        winner = get_current_side(state)
        mask = allocate_mask()
        child = allocate_state()
        rewards = allocate_values()
        rng = allocate_rng()
        write_action_mask(state, winner, mask)
        for action in range(action_count):
            if mask[action]:
                copy_row(child, state)
                rng[0] = 0
                if apply_action(child, action, rewards, rng) and rng[0] == 0:
                    add_rewards(rewards, returns, rewards)
                    write_payoffs(forest, rewards, payoffs)
                    if payoffs[winner] >= 1 and payoffs[loser] <= -1:
                        return True
        return False

    @rules.inline
    def probe(forest: Forest, state: StateRow, returns: Floats, mask: NDArray[np.int8], payoffs: Floats) -> int:
        side = get_current_side(state)
        outcomes = allocate_mask()
        child = allocate_state()
        child_returns = allocate_values()
        child_payoffs = allocate_values()
        rng = allocate_rng()
        best_outcome = -1
        for action in range(action_count):
            if not mask[action]:
                continue
            copy_row(child, state)
            rng[0] = 0
            has_ended = apply_action(child, action, child_returns, rng)
            add_rewards(child_returns, returns, child_returns)
            outcomes[action] = 0
            if rng[0] == 0 and has_ended:
                write_payoffs(forest, child_returns, child_payoffs)
                outcomes[action] = int(child_payoffs[side] >= 1) - int(child_payoffs[side] <= -1)
            elif rng[0] == 0 and depth > 1 and best_outcome < 1:
                outcomes[action] = -int(has_winning_reply(forest, child, child_returns, side, child_payoffs))
            if outcomes[action] and outcomes[action] >= best_outcome:
                copy_row(payoffs, child_payoffs)
            best_outcome = max(best_outcome, outcomes[action])
        for action in range(action_count):
            if mask[action] and outcomes[action] < best_outcome:
                mask[action] = 0
        return 1 if best_outcome > 0 else depth if best_outcome < 0 else 0

    return probe if depth else skip_probe
