"""A list of PettingZoo environments as a `Batch`."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from arena.adapters.batching import stack_masks, stack_observations
from arena.adapters.board_games import describe_classic_env, name_chess_move
from arena.adapters.classic_boards import draw_classic_board, has_library_rendering, list_cell_aliases
from arena.adapters.pettingzoo_episode import (
    AecEpisode,
    AgentId,
    Env,
    Episode,
    ParallelEpisode,
    get_mask,
    is_mapping_type,
)
from arena.adapters.pettingzoo_snapshots import EpisodeSnapshot
from arena.chance import draw_seeds
from arena.descriptions import Description
from arena.game import Batch, Ending, Frame, Game, RoleEnding, Seen, Slots, Step
from arena.runtime.action_codecs import make_action_codec
from arena.runtime.pytree import index_tree
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.text_rendering import describe_observation, is_board
from arena.type_aliases import Action, ActionMask, Observation
from arena.view import RoleEncoding, View

_RESULT_BY_OUTCOME = {"win": 1, "draw": 0, "loss": -1}


@dataclass
class EnvPool:
    """Interchangeable envs, which are reused because creating one can take far longer than an episode.

    Attributes:
        create_env: Creates another env.
        agents: The envs' agent for each role.
        render_modes: The render modes that the envs support.
        idle_envs: The envs that hold no game.
    """

    create_env: Callable[[], Env]
    agents: Mapping[str, AgentId]
    render_modes: Collection[str]
    idle_envs: list[Env] = field(default_factory=list)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"idle_envs": []}

    def acquire_env(self) -> Env:
        return self.idle_envs.pop() if self.idle_envs else self.create_env()


class PettingZooBatch(Batch):
    """A slot takes an env from `env_pool` when its first game starts, and returns it when it is released.

    An env that was restored from a snapshot never enters the pool.
    """

    def __init__(self, game: Game, size: int, env_pool: EnvPool) -> None:
        self.envs: list[Env] = [None] * size
        self._game = game
        self._rules = game.configure({})
        self._env_pool = env_pool
        self._agents = env_pool.agents
        self._role_indices = {self._agents[role]: index for index, role in enumerate(game.roles)}  # By agent.
        self._is_acting = np.zeros((len(game.roles), size), np.bool_)
        self._actions: list[dict[AgentId, Action]] = [{} for _ in range(size)]
        self._episodes: dict[int, Episode] = {}  # By slot.
        self._restored_slots: set[int] = set()
        self._seeds = [0] * size
        self._restore_counts = [0] * size

    def start(self, slots: Slots, numbers: NDArray[np.int64], key: int) -> None:
        self._is_acting[:, slots] = False
        self._seed_slots(slots, numbers, key)
        for slot in slots.tolist():
            if self.envs[slot] is None or slot in self._restored_slots:
                self.envs[slot] = self._env_pool.acquire_env()
                self._restored_slots.discard(slot)
            self._set_episode(slot, self._start_episode(self.envs[slot], self._seeds[slot]))

    def start_from_states(
        self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int, states: NDArray[np.object_]
    ) -> None:
        self._seed_slots(slots, episode_indices, rng_key)
        self.set_state(slots, states)

    def get_state(self, slots: Slots) -> NDArray[np.object_]:
        return np.fromiter((EpisodeSnapshot.from_episode(self._episodes[slot]) for slot in slots.tolist()), object)

    def set_state(self, slots: Slots, states: NDArray[np.object_]) -> None:
        self.release(slots)
        self._is_acting[:, slots] = False
        for slot, snapshot in zip(slots.tolist(), states, strict=True):
            self._restore_counts[slot] += 1
            episode = snapshot.restore_episode(self._seeds[slot], self._restore_counts[slot])
            self.envs[slot] = episode.env
            self._restored_slots.add(slot)
            self._set_episode(slot, episode)

    def get_action_masks(self, role: str, slots: Slots) -> ActionMask:
        return self._get_seen(role, MASK_ONLY_ENCODING, slots).action_mask

    def to_move(self, role: str, slots: Slots) -> Slots:
        acting_slots: Slots = slots[self._is_acting[self._game.roles.index(role)][slots]]
        return acting_slots

    def view(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        return self._get_seen(role, kinds, slots)

    def command(self, role: str, actions: Action, slots: Slots) -> None:
        agent = self._agents[role]
        if isinstance(actions, np.ndarray) and actions.ndim == 1 and actions.dtype.kind == "i":
            slot_actions = actions.tolist()
        else:
            slot_actions = [index_tree(actions, index) for index in range(len(slots))]
        for slot, action in zip(slots.tolist(), slot_actions, strict=True):
            self._actions[slot][agent] = action

    def advance(self, slots: Slots) -> Step:
        self._is_acting[:, slots] = False
        rewards = np.zeros((len(self._role_indices), len(slots)))
        ended_slots = []
        acting_slots = defaultdict(list)  # By agent.
        episodes = self._episodes
        actions = self._actions
        for index, slot in enumerate(slots.tolist()):
            episode = episodes[slot]
            episode.step(actions[slot])
            actions[slot] = {}
            if episode.rewards:
                for agent, reward in episode.rewards.items():
                    rewards[self._get_role_index(agent), index] = reward
                episode.rewards = {}
            for agent in episode.acting:
                acting_slots[agent].append(slot)
            if not episode.acting:
                ended_slots.append(slot)
        for agent, agent_slots in acting_slots.items():
            self._is_acting[self._get_role_index(agent)][agent_slots] = True
        return Step(dict(zip(self._game.roles, rewards, strict=True)), np.array(ended_slots, np.int64))

    def ending(self, slots: Slots) -> Ending:
        episodes = [self._episodes[slot] for slot in slots.tolist()]
        ranks, reasons = zip(*map(self._read_outcome, episodes), strict=True)
        return Ending(reasons=reasons, truncated=np.array([episode.is_truncated for episode in episodes]), ranks=ranks)

    def get_role_ending(self, role: str, slots: Slots) -> RoleEnding:
        agent = self._agents[role]
        episodes = [self._episodes[slot] for slot in slots.tolist()]
        return RoleEnding(
            truncated=np.array([not episode.terminated.get(agent) for episode in episodes]),
            has_observation=np.array([episode.has_observation(agent) for episode in episodes]),
        )

    def release(self, slots: Slots) -> None:
        for slot in slots.tolist():
            if self.envs[slot] is not None and slot not in self._restored_slots:
                self._env_pool.idle_envs.append(self.envs[slot])
            self.envs[slot] = None
            self._episodes.pop(slot, None)

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> object:
        env = self.envs[slot]
        if role and (not self._game.perfect_information or inherits_declaration(env)):  # `render` may reveal more.
            return Frame(describe_observation(self._get_observation(role, slot)))
        board = draw_classic_board(env.unwrapped) if has_library_rendering(env) else None
        text = self._render_env(env, "ansi")
        if not isinstance(text, str):
            observation = self._get_observation(self._game.roles[0], slot)
            if role and not is_board(observation):
                observation = self._get_observation(role, slot)
            text = describe_observation(observation)
            picture |= not (board or is_board(observation))
        pixels = self._render_env(env, "rgb_array") if picture else None
        return Frame(text, pixels if isinstance(pixels, np.ndarray) else None, board)

    def name_action(self, role: str, action: Action, slot: int) -> str:
        env = self.envs[slot]
        if not self._game.perfect_information or inherits_declaration(env):
            return ""
        return name_chess_move(env.unwrapped, action)

    def describe(self, role: str, slot: int, legal_actions: Sequence[int]) -> Description:
        env = self.envs[slot]
        if not self._game.perfect_information or inherits_declaration(env):
            return Description()
        description = describe_classic_env(env.unwrapped, legal_actions)
        if not description:
            text = self._render_env(env, "ansi")
            description = Description(str(text) if isinstance(text, str) else None)
        return description._replace(aliases=description.aliases or list_cell_aliases(env.unwrapped, legal_actions))

    def _seed_slots(self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int) -> None:
        for slot, seed in zip(slots.tolist(), draw_seeds(rng_key, episode_indices), strict=True):
            self._seeds[slot] = seed
            self._restore_counts[slot] = 0

    def _set_episode(self, slot: int, episode: Episode) -> None:
        self._actions[slot] = {}
        self._episodes[slot] = episode
        for agent in episode.acting:
            self._is_acting[self._get_role_index(agent), slot] = True

    def _get_seen(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen:
        agent = self._agents[role]
        observation_space, action_space = self._game.spaces(self._rules, role, kinds)
        episodes = [self._episodes[slot] for slot in slots.tolist()]
        is_acting = bool(self._is_acting[self._role_indices[agent]][slots].all())
        if is_acting:  # Equivalent to `Episode.observe`, without a call for each game.
            observations = [episode.observations.get(agent) for episode in episodes]
            infos = [episode.infos.get(agent) or {} for episode in episodes]
        else:
            observations, infos = map(list, zip(*[episode.observe(agent) for episode in episodes], strict=True))
        masks = stack_masks(action_space, list(map(get_mask, observations, infos, strict=True)), is_acting=is_acting)
        if kinds == MASK_ONLY_ENCODING:
            return Seen(None, masks)
        observation_types = set(map(type, observations))
        if type(None) in observation_types:
            raise ValueError(f"the env gave no observation for agent {agent!r}")
        if any(map(is_mapping_type, observation_types)):
            observations = list(map(_remove_mask, observations))
        return Seen(stack_observations(observation_space, observations), masks, infos)

    def _render_env(self, env: Env, mode: str) -> object:
        if mode not in self._env_pool.render_modes:
            return None
        previous_mode = getattr(env.unwrapped, "render_mode", None)
        env.unwrapped.render_mode = mode
        try:
            return env.render()
        finally:
            env.unwrapped.render_mode = previous_mode

    def _get_observation(self, role: str, slot: int) -> Observation:
        """Return a role's observation, even out of turn, or None if the env has none for it."""
        observation, _ = self._episodes[slot].observe(self._agents[role])
        return _remove_mask(observation)

    def _read_outcome(self, episode: Episode) -> tuple[list[float], str]:
        """Return a row of `Ending.ranks`, which is NaN if no info has an `outcome`, and the reason for the end.

        A side wins if one of its agents does, and loses if all of them do.
        """
        results_by_side: list[list[int]] = [[] for _ in self._game.sides]
        reason = "truncation" if episode.is_truncated else "end"
        for agent in episode.terminated:
            if not (info := episode.infos.get(agent)):
                continue
            if (result := _RESULT_BY_OUTCOME.get(str(info.get("outcome")).lower())) is not None:
                role = self._game.roles[self._get_role_index(agent)]
                results_by_side[self._game.get_side_index(role)].append(result)
            if isinstance(reported_reason := info.get("reason"), str) and reported_reason:
                reason = reported_reason
        if not any(results_by_side):
            return [np.nan] * len(results_by_side), reason
        return [-max(results, default=0) for results in results_by_side], reason

    def _get_role_index(self, agent: AgentId) -> int:
        try:
            return self._role_indices[agent]
        except KeyError:
            raise ValueError(f"agent {agent!r} is not among its possible_agents") from None

    @abstractmethod
    def _start_episode(self, env: Env, seed: int) -> Episode:
        """Reset `env` with `seed`."""


class AecBatch(PettingZooBatch):
    """A batch of `AECEnv`s."""

    _final_observers: frozenset[AgentId] = frozenset()

    def enable_rewards(self, kinds: Mapping[str, RoleEncoding]) -> None:
        """These roles learn, so they also need their final observations."""
        self._final_observers = frozenset(self._agents[role] for role in kinds)

    def _start_episode(self, env: Env, seed: int) -> Episode:
        return AecEpisode(env, seed, self._final_observers)


class ParallelBatch(PettingZooBatch):
    """A batch of `ParallelEnv`s."""

    def __init__(self, game: Game, size: int, env_pool: EnvPool) -> None:
        super().__init__(game, size, env_pool)
        self._discrete_agents: set[AgentId] = set()
        self._default_actions: dict[AgentId, Action] = {}
        for role, agent in self._agents.items():
            _, action_space = game.spaces(self._rules, role, RoleEncoding())
            if isinstance(action_space, Discrete):
                self._discrete_agents.add(agent)
            codec = make_action_codec(action_space)
            lowest_actions = codec.unflatten_actions(codec.sample_actions(np.zeros(1), None))
            self._default_actions[agent] = index_tree(lowest_actions, 0)

    def _start_episode(self, env: Env, seed: int) -> Episode:
        return ParallelEpisode(env, seed, self._default_actions, self._discrete_agents)


def inherits_declaration(env: Env) -> bool:
    """Return whether `env` is a user's wrapper, which may hide information, that only forwards its env's metadata."""
    while type(env).__module__.startswith("pettingzoo.utils."):
        env = env.aec_env if "aec_env" in vars(env) else env.env
    return env is not env.unwrapped and env.metadata is getattr(env.unwrapped, "metadata", None)


def _remove_mask(observation: Observation) -> Observation:
    """Return the observation without its `action_mask`. PettingZoo's two-key dict becomes its `observation`."""
    if not (type(observation) is dict or isinstance(observation, Mapping)) or "action_mask" not in observation:
        return observation
    if len(observation) == 2 and "observation" in observation:
        return observation["observation"]
    return {key: part for key, part in observation.items() if key != "action_mask"}
