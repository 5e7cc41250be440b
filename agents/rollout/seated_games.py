"""A shard of a learner's games: which roles the learner plays in each, and the players of the other roles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arena.agents.rollout.experience import Experience
from arena.agents.rollout.league import League
from arena.agents.settings import TrainSettings
from arena.chance import derive_key
from arena.game import Slots
from arena.runtime.autoreset_batch import AutoResetBatch
from arena.runtime.game_config import GameConfig
from arena.runtime.player import Player
from arena.runtime.ranks import Ranks, compute_results, compute_scores
from arena.runtime.role_binding import RoleBinding
from arena.runtime.space_encoder import SpaceEncoder
from arena.view import RoleEncoding, View


@dataclass(frozen=True)
class RolloutTask:
    """The games that one learner plays.

    Attributes:
        opponents: The fixed training opponents. Each can play every opposing side.
        extra_players: By entry role, the players that are neither the learner nor its opponent.
        reward_fn: A user's reward, from the views before and after a move and the outcome.
        needs_terminal_observations: Whether `obs_next` must be valid in terminal transitions too.
    """

    settings: TrainSettings
    game_config: GameConfig
    entry_role: str
    encoding: RoleEncoding
    encoder: SpaceEncoder
    opponents: Sequence[Player]
    extra_players: Mapping[str, Player]
    reward_fn: Callable[[View, View, NDArray[np.float32]], object] | None
    needs_terminal_observations: bool

    @property
    def has_masks(self) -> bool:
        """Whether action masks are expected. A game may still give one that the sample of random play missed."""
        return self.game_config.properties.has_action_masks or self.encoder.pads_masks


class SeatedGames:
    """Running games, in each of which the learner has one side and one opponent from the league has all the others.

    In self-play of a symmetric game, the learner instead plays every side of the shard's first slots.

    Attributes:
        roles: The roles that the learner plays in any slot.
        learner_sides: By slot, the index of the side whose results count as the learner's, shape `[size]`.
    """

    def __init__(self, task: RolloutTask, shard: range, seed: int) -> None:
        game = task.game_config.game
        settings = task.settings
        size = len(shard)
        self._game = game
        self_play_fraction = settings.self_share if settings.is_self_play and game.symmetric else 0
        self_play_count = round(shard.stop * self_play_fraction) - round(shard.start * self_play_fraction)
        if game.symmetric and not game.get_base_game(task.game_config.rules)[0].is_egocentric:  # The seat matters.
            self.learner_sides = np.array(shard) % game.side_count
        else:
            self.learner_sides = np.full(size, game.get_side_index(game.resolve_role(task.entry_role)))
        self._is_learner = {role: np.full(size, game.get_entry_role(role) == task.entry_role) for role in game.roles}
        if game.symmetric:
            for role, is_learner in self._is_learner.items():
                is_learner[:] = self.learner_sides == game.get_side_index(role)
                is_learner[:self_play_count] = True
        self.roles = [role for role, is_learner in self._is_learner.items() if is_learner.any()]

        observed_roles = dict.fromkeys(self.roles, task.encoding)
        self.envs = AutoResetBatch(task.game_config, size, derive_key("training", seed), observed_roles, shard.start)
        self.envs.includes_all_final_views = task.needs_terminal_observations
        self.envs.reset_slots(self.envs.all_slots)
        league_seed = derive_key(seed, shard.start) if shard.start else seed
        self.league = League(self.envs, self.envs.all_slots[self_play_count:], task.opponents, settings, league_seed)
        self._extra_players = {
            role: RoleBinding(self.envs, role, player) for role, player in task.extra_players.items()
        }

    def get_learner_slots(self, role: str) -> Slots:
        """Return the slots in which the learner is to move as `role`."""
        slots = self.envs.get_acting_slots(role, self.envs.all_slots)
        learner_slots: Slots = slots[self._is_learner[role][slots]]
        return learner_slots

    def select_opponent_actions(self) -> list[Callable[[], None]]:
        """Query every other player that is to move. Call this once for each step.

        Returns:
            Functions that set the opponents' actions. Call them after the learner has taken its views.
        """
        self.league.begin_step()
        set_opponent_actions = []
        for role in self._game.roles:
            slots = self.envs.get_acting_slots(role, self.envs.all_slots)
            other_slots = slots[~self._is_learner[role][slots]]
            if len(other_slots) and role in self._extra_players:
                self._extra_players[role].select_and_set_actions(other_slots)
            elif len(other_slots):
                set_opponent_actions += self.league.opponent_pool.select_actions(role, other_slots)
        return set_opponent_actions

    def finish_episodes(self, ended_slots: Slots, ranks: Ranks, experience: Experience) -> None:
        """Count the games of `ended_slots` in `experience` and in the league, and seat the players of their next games.

        Args:
            ended_slots: The games that ended. This does not reset them in `envs`.
            ranks: Their results, shape `[side_count, len(ended_slots)]`.
            experience: Its `episode_count` and `win_count` are increased.
        """
        learner_entries = (self.learner_sides[ended_slots], np.arange(len(ended_slots)))
        experience.episode_count += len(ended_slots)
        experience.win_count += int(np.count_nonzero(compute_results(ranks)[learner_entries] > 0))
        self.league.record_scores(ended_slots, compute_scores(ranks)[learner_entries])
        for binding in self._extra_players.values():
            binding.reset_slots(ended_slots)
