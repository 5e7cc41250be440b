"""Small games whose best moves are known. `--set compiled=false` hides the rules, so that a search uses snapshots."""

import numpy as np
from gymnasium.spaces import Box

import arena


class Rules(arena.Settings):
    compiled: bool = True
    players: int = 2
    stones: int = 10
    odds: float = 0.5


class _SmallGame(arena.CompiledGame):
    rules = Rules
    perfect_information = True

    def get_compiled_rules(self, rules):
        return super().get_compiled_rules(rules) if rules.compiled else None

    def open(self, rules, size):
        return super().open(rules.model_copy(update={"compiled": True}), size)


class Nim(_SmallGame):
    """Take 1 to 3 stones. Whoever takes the last wins, and the side before it is last."""

    action_count = 3
    state_size = 2
    observation_space = Box(0, 1, (32,), np.int8)
    scored_by = "result"

    def side_count(rules):
        return rules.players

    def reset(state, rng, rules):
        state[0] = rules.stones

    def get_current_side(state):
        return state[1]

    def write_action_mask(state, side, mask):
        for action in range(3):
            mask[action] = action < state[0]

    def write_observation(state, side, observation):
        observation[state[0]] = 1

    def step(state, actions, rewards, rng, rules):
        side = state[1]
        state[0] -= actions[side] + 1
        state[1] = (side + 1) % rules.players
        if state[0] == 0:
            rewards[side] = 1
            rewards[(side + rules.players - 1) % rules.players] = -1
        return state[0] == 0


class Gamble(_SmallGame):
    """Action 0 draws. Action 1 wins with probability `odds`, and otherwise loses."""

    action_count = 2
    state_size = 1
    observation_space = Box(0, 1, (1,), np.int8)
    scored_by = "result"

    def reset(state, rng):
        pass

    def get_current_side(state):
        return 0

    def write_observation(state, side, observation):
        pass

    def step(state, actions, rewards, rng, rules):
        if actions[0] == 1:
            rewards[0] = 1 if rng.random() < rules.odds else -1
            rewards[1] = -rewards[0]
        return True


class Invest(_SmallGame):
    """Each side moves three times. Action 0 pays 1 now. Action 1 pays nothing, but 5 on that side's last move."""

    action_count = 2
    state_size = 3
    observation_space = Box(0, 1, (11,), np.int8)
    scored_by = "return"

    def reset(state, rng):
        pass

    def get_current_side(state):
        return state[2] % 2

    def write_observation(state, side, observation):
        observation[min(state[2], 5) // 2] = 1
        observation[3 + state[side]] = 1
        observation[7 + state[1 - side]] = 1

    def step(state, actions, rewards, rng):
        side = state[2] % 2
        state[2] += 1
        rewards[side] = 1 - actions[side] + (5 * state[side] if state[2] > 4 else 0)
        state[side] += actions[side]
        return state[2] == 6
