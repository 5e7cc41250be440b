"""A user's PettingZoo wrapper around a built-in game. That game's players and renderer still work in it."""

import functools
from collections.abc import Sequence

import numpy as np
import pettingzoo
from numpy.typing import NDArray

from arena.adapters.builtin_env import BuiltinEnv
from arena.adapters.pettingzoo_batch import EnvPool, ParallelBatch
from arena.adapters.pettingzoo_episode import Env, reset_env
from arena.adapters.pettingzoo_game import EnvFactory, PettingZooGame
from arena.descriptions import Description
from arena.game import Game, GameMetadata, Seen, Slots, Step
from arena.runtime.pytree import copy_readonly, strip_objects
from arena.runtime.view import GenericView, ViewMetadata
from arena.settings import Settings
from arena.type_aliases import Action
from arena.view import RoleEncoding, View


def is_builtin_wrapper(env: Env) -> bool:
    """Return whether `env` is a parallel env around a built-in game, with that game's roles and action spaces."""
    inner_env = env.unwrapped
    if not isinstance(inner_env, BuiltinEnv) or not isinstance(env, pettingzoo.ParallelEnv):
        return False
    roles = inner_env.possible_agents
    return env.possible_agents == roles and all(
        env.action_space(role) == inner_env.action_space(role) for role in roles
    )


class _WrapperEncoding(Game):
    """Resolves encodings for a wrapped game and for its metadata."""

    inner: tuple[Game, Settings]
    preserves_initial_observation: bool

    def resolve_encoding(self, rules: Settings, role: str, **declared: str) -> RoleEncoding:
        """A wrapper that changes the observation may be hiding information, so users' players get only its output."""
        inner_game, inner_rules = self.inner
        action_kind = inner_game.resolve_encoding(inner_rules, role).action
        if not self.preserves_initial_observation:
            return RoleEncoding()
        return inner_game.resolve_encoding(inner_rules, role, **declared | {"action": action_kind})


class _WrappedGameMetadata(_WrapperEncoding, GameMetadata):
    def __init__(self, game: "WrappedGame", rules: Settings) -> None:
        super().__init__(game, rules)
        self.inner = game.inner
        self.preserves_initial_observation = game.preserves_initial_observation


class WrappedGame(_WrapperEncoding, PettingZooGame):
    """A game whose env satisfies `is_builtin_wrapper`."""

    def __init__(self, env_factory: EnvFactory, env: Env) -> None:
        inner_env: BuiltinEnv = env.unwrapped
        inner_game = inner_env.game
        super().__init__(env_factory, env, ":".join(",".join(roles) for roles in inner_game.sides.values()))
        self.inner = (inner_game, inner_env.rules)
        self.summary = f"A wrapper around {inner_game.name}."
        self.sides = inner_game.sides
        self.extras = inner_game.extras
        self.symmetric = inner_game.symmetric
        self._batch_type = _WrappedBatch

    def get_snapshot_error(self) -> str:
        return f"{self.name} cannot be simulated: a copy would play {self.inner[0].name} without the wrapper"

    def get_metadata(self, rules: Settings) -> Game:
        return _WrappedGameMetadata(self, rules)

    @functools.cached_property
    def preserves_initial_observation(self) -> bool:  # type: ignore[override]
        """Whether the first observation is the built-in game's. Later observations are compared during play."""
        env = self._env_factory.create_env()
        result = reset_env(env, 0)
        observations = result[0] if isinstance(result, tuple) else result
        expected = env.unwrapped.get_observations()
        return all(np.array_equal(observation, expected[role]) for role, observation in observations.items())


class _WrappedBatch(ParallelBatch):
    """From the first step at which the wrapper changes an observation, that game's views hold only the wrapper's."""

    def __init__(self, game: Game, size: int, env_pool: EnvPool) -> None:
        super().__init__(game, size, env_pool)
        self._is_hidden = np.zeros(size, np.bool_)

    def start(self, slots: Slots, numbers: NDArray[np.int64], key: int) -> None:
        super().start(slots, numbers, key)
        self._is_hidden[slots] = False
        self._compare_observations(slots)

    def advance(self, slots: Slots) -> Step:
        step = super().advance(slots)
        self._compare_observations(slots)
        return step

    def group_by_view(self, kinds: RoleEncoding, slots: Slots) -> Sequence[Slots]:
        if not self._is_inner_encoding(kinds, slots):
            return (slots,)
        is_hidden = self._is_hidden[slots]
        return [group for group in (slots[~is_hidden], slots[is_hidden]) if len(group)]

    def view(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        if not self._is_inner_encoding(kinds, slots):
            return self._get_seen(role, kinds, slots)
        inner_view = self._stack_inner_views(role, kinds, slots)
        if not self._is_hidden[slots].any():
            return inner_view
        observations, masks, infos = self._get_seen(role, kinds, slots)
        seen = Seen(copy_readonly(observations), copy_readonly(masks), [strip_objects(info) for info in infos or ()])
        metadata = ViewMetadata.from_game(self._game, self._rules, role, kinds, len(self.envs))
        # `time` and `chance` continue the series that the player has seen so far.
        return GenericView(metadata, seen, slots.copy(), np.array(inner_view.time), inner_view.chance)

    def view_inner(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        if not self._is_inner_encoding(kinds, slots):
            return self._get_seen(role, kinds, slots)
        return self._stack_inner_views(role, kinds, slots)

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> object:
        return self._get_inner_env(slot).batch.draw(0, picture=picture)

    def name_action(self, role: str, action: Action, slot: int) -> str:
        return self._get_inner_env(slot).batch.name_action(role, action, 0)

    def describe(self, role: str, slot: int, legal_actions: Sequence[int]) -> Description:
        """Return only the action names, since the inner game's text would show what the wrapper hides."""
        description = self._get_inner_env(slot).batch.describe(role, 0, legal_actions) or Description()
        return description._replace(text=None)

    def _get_inner_env(self, slot: int) -> BuiltinEnv:
        inner_env: BuiltinEnv = self.envs[slot].unwrapped
        return inner_env

    def _is_inner_encoding(self, kinds: RoleEncoding, slots: Slots) -> bool:
        return len(slots) > 0 and kinds.observation in self._get_inner_env(slots[0]).observation_kinds

    def _stack_inner_views(self, role: str, kinds: RoleEncoding, slots: Slots) -> View:
        envs = [self._get_inner_env(slot) for slot in slots.tolist()]
        return envs[0].stack_views(envs, role, kinds, slots.copy(), len(self.envs), self._game.get_simulation_error())

    def _compare_observations(self, slots: Slots) -> None:
        for slot in slots[~self._is_hidden[slots]].tolist():
            episode = self._episodes[slot]
            expected = self._get_inner_env(slot).get_observations()
            self._is_hidden[slot] = not all(
                np.array_equal(episode.observe(role)[0], expected[role])
                for role in self._game.roles
                if episode.has_observation(role)
            )
