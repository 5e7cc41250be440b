"""One flight game as a PettingZoo parallel environment."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from arena.adapters.builtin_env import BuiltinEnv
from arena.envs.flight.role_specs import RoleSpecs
from arena.envs.flight.support import FlightEnvSupport
from arena.envs.support import Rendering, ResetOptions
from arena.errors import ArenaError
from arena.game import OUTCOMES, Floats, Slots
from arena.kernel.flight_batch import FlightBatch, make_env_key
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import FlightRules, get_reward_code, observes_time_limit
from arena.kernel.flight_view import ViewData
from arena.kernel.mechanics import (
    COMMAND_SIZE,
    EPISODE_INDEX_STRIDE,
    OBSERVATION_KINDS,
    REASON_COLUMN,
    REASONS,
    RESULT_COLUMN,
)
from arena.type_aliases import Action
from arena.view import RoleEncoding, View

type Infos = dict[str, dict[str, Any]]


class ParallelEnv(BuiltinEnv):
    """Every role acts at every step, and all leave together. A seed gives the initial states of slot 0 of a batch.

    Every info has the keys `outcome` and `reason`, which are empty until the last step. Tianshou would store NaN for a
    key that is only sometimes present.
    """

    game: FlightGame
    batch: FlightBatch
    observation_kinds = OBSERVATION_KINDS

    def __init__(self, game: FlightGame, rules: FlightRules, render_mode: str | None = None) -> None:
        self._support = FlightEnvSupport(game, rules)
        self._support.check_render_mode(render_mode)
        self.game = game
        self.rules = rules
        self.render_mode = render_mode
        self.metadata = {
            "name": f"{game.name}_v0",
            "render_modes": list(self._support.render_modes),
            "render_fps": self._support.render_fps,
            "is_parallelizable": True,
        }
        self.possible_agents = list(game.roles)
        self.agents: list[str] = []
        self.np_random = seeding.np_random()[0]
        """For wrappers that expect a generator. The game draws nothing from it."""
        self.batch = FlightBatch(game, rules, 1)
        self._role_specs = RoleSpecs(game, rules)
        self.observation_spaces = dict(self._role_specs.observation_spaces)
        self.action_spaces = self._role_specs.action_spaces
        self.state_space = spaces.Box(-np.inf, np.inf, self.batch.state[0].shape, np.float32)
        encodings = self._role_specs.encodings.values()
        self._reward_indices = np.array(
            [get_reward_code(encoding, not observes_time_limit(encoding)) for encoding in encodings]
        )
        self._discrete_codecs = [game.action_sets[role].codecs["discrete"] for role in game.roles]
        self._rewards = np.zeros((len(game.roles), 1), np.float32)
        self._rng_key: int | None = None  # Drawn at the first reset, so that copies of an unseeded env differ.
        self._episode_indices = np.zeros(1, np.int64)
        self._is_running = False
        self._frames: list[object] = []

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[self.game.resolve_role(agent)]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[self.game.resolve_role(agent)]

    def reset(self, seed: int | None = None, options: ResetOptions | None = None) -> tuple[dict[str, Floats], Infos]:
        """Start a game, and return the observations and infos by role.

        Args:
            seed: Determines the initial states of this game and of those after it.
            options: Its key "start" is a dict by role of `position`, `speed`, `heading_deg` and `climb_deg`.
        """
        if seed is not None or self._rng_key is None:
            self._rng_key = make_env_key(seed)
            self._episode_indices[0] = 0
        self._is_running = False  # Stays false if `options` is invalid.
        self.batch.restart(self.batch.all_slots, self._episode_indices, self._rng_key)
        self._episode_indices += EPISODE_INDEX_STRIDE
        if options:
            self._support.apply_reset_options(self.batch, self.batch.all_slots, options)
        self._is_running = True
        self._frames = []
        self._record_frame()
        if seed is not None:
            self.np_random = seeding.np_random(int(seed) % 2**63)[0]
        self.agents = self.possible_agents[:]
        return self.get_observations(), {role: {"outcome": "", "reason": ""} for role in self.agents}

    def step(
        self, actions: Mapping[str, Action]
    ) -> tuple[dict[str, Floats], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Return the observations, rewards, terminations, truncations and infos by role.

        Raises:
            ArenaError: No game is running, or an action is missing or illegal. The game is then unchanged.
        """
        if not self._is_running:
            raise ArenaError("no game is running: call reset before step")
        self._set_actions(actions)
        self._is_running = not len(self.batch.step_games(self.batch.all_slots, self._reward_indices, self._rewards))
        if self.render_mode:
            self._record_frame()
        roles = self.game.roles
        rewards = dict(zip(roles, self._rewards.ravel().tolist(), strict=True))
        terminations = dict.fromkeys(roles, False)
        truncations = dict.fromkeys(roles, False)
        infos = {role: {"outcome": "", "reason": ""} for role in roles}
        if not self._is_running:
            self.agents = []
            reason = REASONS[int(self.batch.state[0, REASON_COLUMN])]
            result = int(self.batch.state[0, RESULT_COLUMN])
            for role, encoding in self._role_specs.encodings.items():
                truncations[role] = reason == "clock" and not observes_time_limit(encoding)
                terminations[role] = not truncations[role]
                infos[role] = {"outcome": OUTCOMES[result * self.game.get_result_sign(role)], "reason": reason}
        return self.get_observations(), rewards, terminations, truncations, infos

    def state(self) -> Floats:
        """Return a copy of the simulator's state vector, unscaled and without noise."""
        state: Floats = self.batch.state[0].copy()
        return state

    def view(self, role: str) -> View:
        """Return the view that a player in `role` would get now. It is also available after the last step."""
        if not self._frames:
            raise ArenaError("no game has started: call reset first")
        role = self.game.resolve_role(role)
        return next(self.batch.view(role, self._role_specs.encodings[role], self.batch.all_slots).split())

    def render(self) -> Rendering:
        if not self.render_mode or not self._frames:
            raise self._support.make_render_error()
        return self._support.render(self.batch, 0, self._frames, self.render_mode)

    def get_observations(self) -> dict[str, Floats]:
        specs = self._role_specs
        buffer = specs.write_observations(self.batch, self.batch.all_slots, specs.allocate_observations(1))
        return specs.split_by_role(buffer[:, 0])

    @classmethod
    def stack_views(
        cls, envs: Sequence[Self], role: str, kinds: RoleEncoding, slots: Slots, slot_count: int, simulation_error: str
    ) -> View:
        states = np.vstack([env.batch.state for env in envs])
        context = envs[0].batch.view_context._replace(slot_count=slot_count, simulation_error=simulation_error)
        return ViewData(context, states, slots, envs[0].game.roles.index(role), kinds).make_view()

    def _set_actions(self, actions: Mapping[str, Action]) -> None:
        self._role_specs.check_action_keys(actions)
        for role_index, (role, encoding) in enumerate(self._role_specs.encodings.items()):
            try:
                if encoding.action == "discrete":  # Written directly, which avoids an array for one integer.
                    action = self._discrete_codecs[role_index].parse_action(actions[role])
                    self.batch.commands[COMMAND_SIZE * role_index, 0] = action
                else:
                    self.batch.set_actions(role, encoding.action, [actions[role]], self.batch.all_slots)
            except ArenaError as error:
                raise ArenaError(f"{role}: {error}") from None

    def _record_frame(self) -> None:
        self._frames.append(self.batch.draw(0, picture=False))
        if self.render_mode == "human":
            self.render()
