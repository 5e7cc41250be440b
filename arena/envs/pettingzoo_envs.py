"""Any game as a PettingZoo environment, turn-based or parallel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pettingzoo
from gymnasium import Space, spaces

from arena.adapters.batching import cast_observation
from arena.envs.arguments import check_action_roles
from arena.envs.stepper import GameStepper
from arena.envs.support import Rendering, ResetOptions, create_env_support
from arena.errors import ArenaError
from arena.game import OUTCOMES, Game
from arena.runtime.action_codecs import FlatActions
from arena.runtime.pytree import index_tree
from arena.runtime.ranks import compute_results
from arena.settings import Settings
from arena.type_aliases import Action, Observation
from arena.user_code.tracebacks import wrap_game_errors
from arena.view import View

type Infos = dict[str, dict[str, Any]]


class _MoveResult(NamedTuple):
    """The result of one move, for each agent that was in the game before it."""

    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: Infos


class _SingleGameEnv:
    """What both kinds of environment share. An agent with a Discrete action space observes its mask too."""

    def __init__(self, game: Game, rules: Settings, render_mode: str | None = None) -> None:
        self._support = create_env_support(game, rules)
        self._support.check_render_mode(render_mode)
        self._stepper = GameStepper(game, rules, 1, is_rendered=bool(render_mode))
        self.game = game
        self.rules = rules
        self.render_mode = render_mode
        self.metadata = {
            "name": f"{game.name}_v0",
            "render_modes": list(self._support.render_modes),
            "render_fps": self._support.render_fps,
            "is_parallelizable": False,
        }
        self.possible_agents = list(game.roles)
        self.agents: list[str] = []
        self.action_spaces = self._stepper.spaces.action_spaces
        self.observation_spaces = {role: self._make_observation_space(role) for role in game.roles}

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[self.game.resolve_role(agent)]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[self.game.resolve_role(agent)]

    def observe(self, agent: str) -> Observation:
        """Return the agent's observation. Its mask is all zeros unless the agent is to move."""
        stepper = self._stepper
        role = agent if agent in self.action_spaces else self.game.resolve_role(agent)
        observations = stepper.get_observations(role, stepper.batch.all_slots)
        observation = cast_observation(stepper.spaces.observation_spaces[role], index_tree(observations, 0))
        if not isinstance(self.action_spaces[role], spaces.Discrete):
            return observation
        return {"observation": observation, "action_mask": stepper.get_action_masks(role)[0]}

    def view(self, role: str) -> View:
        """Return the view that a player in `role` would get now. It is also available after the last step."""
        return next(self._stepper.get_view(self.game.resolve_role(role)).split())

    def render(self) -> Rendering:
        if not self.render_mode:
            raise self._support.make_render_error()
        with wrap_game_errors(self.game):
            return self._support.render(self._stepper.batch.batch, 0, (), self.render_mode)

    def close(self) -> None:
        """Do nothing, since the environment holds no resource."""

    def _make_observation_space(self, role: str) -> Space[Any]:
        space = self._stepper.spaces.observation_spaces[role]
        if not isinstance(action_space := self.action_spaces[role], spaces.Discrete):
            return space
        return spaces.Dict(observation=space, action_mask=spaces.Box(0, 1, (int(action_space.n),), np.int8))

    def _start_game(self, seed: int | None) -> Infos:
        self._stepper.reset(seed)
        self.agents = self.possible_agents[:]
        return {role: self._make_info(role) for role in self.agents}

    def _list_acting_roles(self) -> list[str]:
        if not self.agents:
            raise ArenaError("no game is running: call reset before step")
        return [role for role in self.possible_agents if len(self._stepper.get_acting_slots(role))]

    def _parse_action(self, role: str, action: Action) -> FlatActions:
        try:
            flat_actions = np.array([self._stepper.spaces.action_codecs[role].parse_action(action)])
        except ArenaError as error:
            raise ArenaError(f"{role}: {error}") from None
        self._stepper.check_actions(role, flat_actions)
        return flat_actions

    def _make_move(self, actions_by_role: Mapping[str, FlatActions]) -> _MoveResult:
        batch = self._stepper.batch
        step = self._stepper.advance_games(actions_by_role)
        result = _MoveResult({}, {}, {}, {})
        for role in self.agents:
            result.rewards[role] = float(np.ravel(step.rewards.get(role, 0))[0])
            result.infos[role] = info = self._make_info(role)
            if len(step.ended):
                result.truncations[role] = bool(step.truncated[0] and step.is_truncated(role)[0])
                result.terminations[role] = not result.truncations[role]
                side = self.game.get_side_index(role)
                info.update(reason=str(step.reasons[0]), rank=int(step.ranks[side, 0]))
                if self.game.side_count == 2:  # With more sides, an outcome would tie all those that did not win.
                    info["outcome"] = OUTCOMES[compute_results(step.ranks)[side, 0]]
            else:
                with wrap_game_errors(self.game):
                    result.terminations[role] = bool(batch.batch.get_eliminations(role, batch.all_slots)[0])
                result.truncations[role] = False
        return result

    def _make_info(self, role: str) -> dict[str, Any]:
        """Every info has the same keys, since Tianshou would store NaN for one that is only sometimes present."""
        info = {"outcome": "", "reason": "", "rank": 0}
        is_discrete = isinstance(self.action_spaces[role], spaces.Discrete)
        if not is_discrete and (masks := self._stepper.get_acting_masks(role)) is not None:
            info["action_mask"] = index_tree(masks, 0)
        return info


class ParallelGameEnv(_SingleGameEnv, pettingzoo.ParallelEnv[str, Observation, Action]):
    """The action of an agent that is not to move is ignored, and may be omitted."""

    def reset(
        self, seed: int | None = None, options: ResetOptions | None = None
    ) -> tuple[dict[str, Observation], Infos]:
        """Start a game. `seed` determines it and those after it, as in index 0 of `arena.batch_env`."""
        infos = self._start_game(seed)
        return {role: self.observe(role) for role in self.agents}, infos

    def step(
        self, actions: Mapping[str, Action]
    ) -> tuple[dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Return the observations, rewards, terminations, truncations and infos by role.

        Raises:
            ArenaError: No game is running, or an action is missing or illegal. The game is then unchanged.
        """
        acting_roles = self._list_acting_roles()
        check_action_roles(actions, self.possible_agents)
        if missing_roles := [role for role in acting_roles if role not in actions]:
            raise ArenaError(f"no action for {', '.join(missing_roles)}")
        result = self._make_move({role: self._parse_action(role, actions[role]) for role in acting_roles})
        observations = {role: self.observe(role) for role in self.agents}
        self.agents = [role for role in self.agents if not (result.terminations[role] or result.truncations[role])]
        return observations, *result


class AecGameEnv(_SingleGameEnv, pettingzoo.AECEnv[str, Observation, Action]):
    """Agents that move simultaneously are asked in turn, and none observes another's action until the move is made."""

    def reset(self, seed: int | None = None, options: ResetOptions | None = None) -> None:
        """Start a game. `seed` determines it and those after it, as in index 0 of `arena.batch_env`."""
        self.infos = self._start_game(seed)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._skip_agent_selection = None  # type: ignore[assignment]
        self._pending_actions: dict[str, FlatActions] = {}
        self.agent_selection = self._list_acting_roles()[0]

    def step(self, action: Action) -> None:
        """Take the action of `agent_selection`, which must be None once that agent has terminated or is truncated.

        Raises:
            ArenaError: No game is running, or the action is illegal. The game is then unchanged.
        """
        acting_roles = self._list_acting_roles()
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._pending_actions[agent] = self._parse_action(agent, action)
        self._cumulative_rewards[agent] = 0.0
        if waiting_roles := [role for role in acting_roles if role not in self._pending_actions]:
            self._clear_rewards()
            self.agent_selection = waiting_roles[0]
            return
        self.rewards, self.terminations, self.truncations, self.infos = self._make_move(self._pending_actions)
        self._pending_actions = {}
        self._accumulate_rewards()
        self.agent_selection = next(iter(self._list_acting_roles()), agent)
        self._deads_step_first()
