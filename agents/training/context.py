"""The game, rules, players and functions that a run's settings name."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.registry import get_algorithm_spec
from arena.agents.inference.checkpoint_player import LoadedCheckpoint
from arena.agents.rollout.augmentation import TransitionSymmetry, list_symmetries
from arena.agents.rollout.lineup import Lineup
from arena.agents.settings import SELF_PLAY, TrainSettings, is_custom_algorithm
from arena.agents.training.inputs import InputRecord, RunInputs
from arena.agents.training.run_state import format_generation_name
from arena.errors import ArenaError
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.isolation.launcher import Launcher
from arena.opponents.isolation.protocol import FileAccesses
from arena.opponents.isolation.subprocess_player import ResourceLimits, SubprocessPlayer
from arena.opponents.loader import load_from_source, load_in_process
from arena.opponents.sources.resolver import deduplicate_names, resolve_player
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.game_probe import get_game_properties, make_game_config
from arena.runtime.match_result import MatchResult
from arena.runtime.match_runner import play_match
from arena.runtime.player import Player
from arena.runtime.space_encoder import SpaceEncoder
from arena.view import RoleEncoding


class TrainingContext:
    """Loads all that a run's settings name, so that errors surface before anything is written. Close it after use.

    Attributes:
        learners: The entry role of each learner: every side in self-play of an asymmetric game, and otherwise one.
        extras: By entry role, the players that are neither the learner nor its opponent.
        evaluation_opponents: By learner and name. Empty in a rollout worker.
    """

    def __init__(
        self,
        settings: TrainSettings,
        base_directory: Path,
        objects: Mapping[str, Any] | None = None,
        *,
        properties: GameProperties | None = None,
        worker_index: int | None = None,
    ) -> None:
        """Load the run's game, functions and players.

        Args:
            settings: Complete settings, as `apply_defaults` returns them.
            base_directory: The directory in which the run was started, which relative paths refer to.
            objects: The Python objects that `settings` refers to by name.
            properties: The training game's properties, if another process has measured them.
            worker_index: The index of this process, if it is a rollout worker.

        Raises:
            ArenaError: If something does not load, or the algorithm does not support the game.
        """
        self.settings = settings
        self.base_directory = base_directory
        self._worker_index = worker_index
        self._snapshots: dict[str, dict[str, Player]] = {}
        self.objects = objects or {}
        self._launcher = Launcher()
        self._hosted_players: list[SubprocessPlayer] = []
        self.inputs = RunInputs(self.objects)
        game = settings.load_game(base_directory, self.objects)
        self.game = game
        self.base_game = game.get_base_game(None)[0]
        entry_role = game.resolve_entry_role(settings.role)
        self.learners = [entry_role]
        if settings.is_self_play and not game.symmetric:
            self.learners += game.list_opposing_sides(entry_role)
        if settings.is_self_play and entry_role in game.extras:
            raise ArenaError(f"self-play is between {' and '.join(game.sides)}, not {entry_role}")
        if settings.target and not game.extras:
            raise ArenaError(f"{game.name} has no third role for --target")

        reward = settings.reward or ""
        self.reward_fn = self._load_function(reward, "the reward") if ":" in reward else None
        self.algorithm_factory = (
            self._load_function(settings.algo, "the algorithm") if is_custom_algorithm(settings.algo) else None
        )
        self.network_factory = self._load_function(settings.network, "the network") if settings.network else None
        self.algorithm_spec = get_algorithm_spec(settings.algo, self.algorithm_factory)
        self.game_config = self._make_game_config({}, properties)
        self.rules = self.game_config.rules
        self.evaluation_config = self.game_config
        if settings.evaluate_set and worker_index is None:
            self.evaluation_config = self._make_game_config(settings.evaluate_set)
        for learner in self.learners:
            self._check_compatibility(learner)
        try:
            self._load_players(entry_role)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._launcher.close)
            while self._hosted_players:
                stack.callback(self._close_player, self._hosted_players.pop())

    def list_hosted_accesses(self) -> list[FileAccesses]:
        """Return the file accesses so far of each player that has its own process."""
        return [player.list_file_accesses() for player in self._hosted_players]

    def record_inputs(self) -> InputRecord:
        """Return the record of the files that the game, the players and the functions have read so far.

        Raises:
            ArenaError: If two versions of a file were read.
        """
        for accesses in self.list_hosted_accesses():
            self.inputs.add_hosted_accesses(accesses)
        return self.inputs.create_record(self.game, self.evaluation_config.game)

    def get_encoding(self, entry_role: str) -> RoleEncoding:
        return self.game.resolve_encoding(
            self.rules, self.game.resolve_role(entry_role), **self.algorithm_spec.encoding
        )

    def make_encoder(self, entry_role: str) -> SpaceEncoder:
        return self.settings.make_encoder(self.game, self.rules, entry_role, self.get_encoding(entry_role))

    def list_symmetries(self, entry_role: str) -> list[TransitionSymmetry]:
        io_spec = self.make_encoder(entry_role).io_spec
        role = self.game.resolve_role(entry_role)
        return list_symmetries(self.game, self.rules, role, self.get_encoding(entry_role), io_spec)

    def make_algorithm_context(self, entry_role: str) -> AlgorithmContext:
        encoder = self.make_encoder(entry_role)
        network_config = self.algorithm_spec.make_network_config(self.settings, encoder.io_spec)
        return AlgorithmContext(encoder, self.settings, self.game, network_config, self.network_factory)

    def get_training_opponents(self, entry_role: str) -> list[Player]:
        """Return the `--opponent` players of a learner."""
        return self._opponents if entry_role == self.learners[0] else []

    def load_league_players(self, entry_role: str, snapshot_paths: Mapping[str, Path]) -> dict[str, Player]:
        """Return a learner's frozen opponents by name: the snapshots of each generation, and any `--league` players.

        Args:
            entry_role: The learner.
            snapshot_paths: The snapshots of the opposing learners, by `format_generation_name`.
        """
        roles = self.list_opposing_learners(entry_role)
        cached = self._snapshots.get(entry_role, {})
        self._snapshots[entry_role] = snapshots = {}
        for steps in dict.fromkeys(int(path.stem) for path in snapshot_paths.values()):
            name = format_generation_name(roles, steps)
            snapshots[name] = cached.get(name) or self._make_lineup(
                {
                    role: self.load_checkpoint_player(snapshot_paths[format_generation_name(role, steps)], role)
                    for role in roles
                }
            )
        league = self._league if entry_role == self.learners[0] else []
        return snapshots | {f"league {index}": player for index, player in enumerate(league)}

    def list_opposing_learners(self, entry_role: str) -> list[str]:
        """Return the learners whose snapshots play against `entry_role`."""
        return self.game.list_opposing_sides(entry_role) if len(self.learners) > 1 else self.learners

    def read_checkpoint(self, path: Path) -> LoadedCheckpoint:
        """Read a checkpoint of this run, with any of the user's functions that it needs."""
        loaded = LoadedCheckpoint(path, self.algorithm_factory or self.network_factory, self.network_factory)
        if self.algorithm_spec.uses_search:
            return loaded.with_parameters({"simulations": self.settings.simulations})
        return loaded

    def load_checkpoint_player(self, path: Path, entry_role: str) -> Player:
        player = load_in_process(self.read_checkpoint(path), self.game, self.rules, entry_role)
        return dataclasses.replace(player, name=path.stem)

    def list_match_players(self, player: Player, entry_role: str, opponent: Player) -> list[Player]:
        """Return the players of a match of `player` as `entry_role`, with `opponent` on every other side."""
        game = self.game
        players_by_role = {game.entry_roles[0] if game.symmetric else entry_role: player, **self.extras}
        return [
            players_by_role.get(role) or (opponent.get_side_player(role) if isinstance(opponent, Lineup) else opponent)
            for role in game.entry_roles
        ]

    def play_match(
        self, player: Player, entry_role: str, opponent: Player, game_config: GameConfig, key: int, rounds: range
    ) -> MatchResult:
        """Play the match of `list_match_players`. The first ranks and returns of the result are those of `player`."""
        game = self.game
        players = self.list_match_players(player, entry_role, opponent)
        result = play_match(game_config, players, key, rounds, forfeit_on_error=False)
        side_index = 0 if game.symmetric else game.get_side_index(game.resolve_role(entry_role))
        ranks = np.roll(result.ranks, -side_index, axis=0)
        returns = np.roll(result.returns, -side_index, axis=0)
        return dataclasses.replace(result, ranks=ranks, returns=returns)

    def load_opponent(self, spec: Any, entry_role: str) -> Player:
        """Load a player for the sides that oppose the learner `entry_role`. No two sides of a game share a process."""
        game = self.game
        first_side, *other_sides = game.list_opposing_sides(entry_role)
        players = {first_side: self.load_player(spec, first_side)}
        if game.symmetric and other_sides:  # The learner takes each side in turn.
            is_hosted = isinstance(players[first_side], SubprocessPlayer)
            other_sides = [side for side in game.sides if side != first_side and is_hosted]
        players |= {side: self.load_player(spec, side, extra_seed_labels=(side,)) for side in other_sides}
        return self._make_lineup(players)

    def load_player(self, spec: Any, entry_role: str, extra_seed_labels: tuple[str, ...] = ()) -> Player:
        """Load a player. A user's code gets its own process, unless the caller has loaded it already."""
        target = self.objects.get(spec, spec)
        if isinstance(target, Player):
            return target
        source = resolve_player(target, self.game, entry_role, self.base_directory)
        self.inputs.add_player(source)
        if not source.runs_user_code:
            return load_from_source(source, self.game, self.rules, entry_role)
        limits = ResourceLimits(
            self.settings.move_timeout,
            None,
            self.settings.memory_mb,
            sandbox=self.settings.make_sandbox_policy(),
            move_seconds=self.settings.move_seconds,
            time_control=self.settings.time_control,
            concurrency=self.settings.concurrency,
        )
        seed_labels: tuple[object, ...] = ("training", self.settings.seed, *extra_seed_labels)
        if self._worker_index is not None:
            seed_labels += (self._worker_index,)
        player = SubprocessPlayer(self._launcher, source, self.game, self.rules, limits, seed_labels)
        self._hosted_players.append(player)
        player.checkout_directory = os.devnull  # It has no checkout, so every file access is reported as external.
        player.check_loading(entry_role)
        return player

    def _make_lineup(self, players_by_side: Mapping[str, Player]) -> Player:
        first_player, *other_players = players_by_side.values()
        return Lineup(self.game, players_by_side) if other_players else first_player

    def _close_player(self, player: SubprocessPlayer) -> None:
        """Its last accesses are recorded too: on a cluster, that requests a file which it failed to find."""
        player.close()
        with contextlib.suppress(ArenaError):  # Nothing is stored after this.
            self.inputs.add_hosted_accesses(player.diagnostics.file_accesses)

    def _make_game_config(self, overrides: Mapping[str, Any], properties: GameProperties | None = None) -> GameConfig:
        settings = self.settings
        game = self.game
        values = {**settings.set, **overrides}
        has_named_reward = settings.reward and not self.reward_fn
        if game.has_shaped_rewards:
            values["gamma"] = settings.gamma
            if has_named_reward:
                values["reward"] = settings.reward
        elif has_named_reward:
            raise ArenaError(f"{game.name} has only its own reward: --reward takes FILE.py:NAME")
        elif overrides:
            game = dataclasses.replace(game.source, settings=values).load_game()
        rules = game.configure(values)
        return make_game_config(
            game, rules, opening=settings.opening, profile=properties or get_game_properties(game, rules)
        )

    def _check_compatibility(self, entry_role: str) -> None:
        game = self.game
        encoding = self.get_encoding(entry_role)
        train_spec = self.make_encoder(entry_role).io_spec
        self.algorithm_spec.check_spaces(game, entry_role, train_spec)
        if self.settings.mirror and train_spec.recurrent_size:
            raise ArenaError("--mirror cannot mirror the hidden state of --recurrent")
        if self.settings.mirror and not self.list_symmetries(entry_role):
            raise ArenaError("--mirror needs a game and a reward that are the same with left and right exchanged")
        eval_spec = SpaceEncoder(
            self.evaluation_config.game, self.evaluation_config.rules, entry_role, encoding
        ).io_spec
        if (eval_spec.observation_size, eval_spec.action_counts) != (
            train_spec.observation_size,
            train_spec.action_counts,
        ):
            raise ArenaError(
                f"--evaluate-set gives role {entry_role!r} other observations or actions: training has observation "
                f"size {train_spec.observation_size} and action counts {train_spec.action_counts}, but evaluation has "
                f"{eval_spec.observation_size} and {eval_spec.action_counts}"
            )
        if self.game_config.properties.shares_state and self.settings.games > 1:
            raise ArenaError(
                f"instances of {game.name} share mutable state, so they cannot be batched "
                f"(games={self.settings.games}). Keep the state and the generator on the instance, or pass --games 1"
            )

    def _load_players(self, entry_role: str) -> None:
        opposing_sides = self.game.list_opposing_sides(entry_role)
        settings = self.settings
        registry = get_player_registry(self.game)
        self._opponents = self._load_named_opponents(
            settings.opponent or registry.training_opponents[opposing_sides[0]], entry_role
        )
        self._league = self._load_named_opponents(settings.league, entry_role)
        self.extras: dict[str, Player] = {}
        for role in self.game.entry_roles:
            if role not in (entry_role, *opposing_sides):
                spec = settings.target if settings.target and role in self.game.extras else registry.defaults[role]
                self.extras[role] = self.load_player(spec, role)
        evaluated_roles = self.learners if self._worker_index is None else []
        self.evaluation_opponents = {role: self._load_evaluation_opponents(role) for role in evaluated_roles}

    def _load_evaluation_opponents(self, entry_role: str) -> dict[str, Player]:
        opposing_side = self.game.get_opposing_side(entry_role)
        settings = self.settings
        if [name.lower() for name in settings.yardstick] == [SELF_PLAY]:
            if not settings.is_self_play:
                raise ArenaError("--yardstick self needs --opponent self")
            return {}
        if settings.yardstick and entry_role == self.learners[0]:
            players = self._load_named_opponents(settings.yardstick, entry_role)
        elif settings.is_self_play:
            specs = get_player_registry(self.game).evaluation_opponents[opposing_side]
            players = self._load_named_opponents(specs, entry_role)
        else:
            players = self._opponents
        return dict(zip(deduplicate_names([player.name for player in players]), players, strict=True))

    def _load_named_opponents(self, specs: Sequence[str], entry_role: str) -> list[Player]:
        return [self.load_opponent(spec, entry_role) for spec in specs if spec.lower() != SELF_PLAY]

    def _load_function(self, spec: str, description: str) -> Callable[..., Any]:
        if spec in self.objects:
            function: Callable[..., Any] = self.objects[spec]
            return function
        return self.inputs.load_function(os.fspath(self.base_directory / Path(spec).expanduser()), description)
