"""The configuration of a tournament: how it is built from settings, stored in a ladder, and loaded by a worker."""

import functools
import json
import logging
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    with_config,
)

from arena.errors import ArenaError, raise_if_errors
from arena.game import MAX_SIDES, Game, GameSource, Measure
from arena.game_names import is_builtin_game, is_registered_game
from arena.json_encoding import encode_json
from arena.opponents.isolation.subprocess_player import ResourceLimits
from arena.registry import load_game
from arena.runtime.clock_settings import normalize_time_control
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import make_rounds_key
from arena.runtime.openings import Opening, has_one_opening
from arena.runtime.positions import read_openings
from arena.runtime.sandbox_policy import SandboxPolicy
from arena.settings import MAX_MOVES, parse_assignments
from arena.tournaments.adaptive_state import AdaptiveState
from arena.tournaments.roster import Roster
from arena.tournaments.settings import CompetitionSettings, GameSelection, PlaySettings

# The attribute for each key of a ladder's `terms` table. The keys are part of the format.
_ATTRIBUTE_BY_KEY = {
    "game": "game_name",
    "summary": "game_summary",
    "version": "game_version",
    "game_files": "game_files",
    "is_users": "is_user_code",
    "rules": "stored_rules",
    "changed_rules": "changed_rules",
    "grouping": "side_grouping",
    "sides": "sides",
    "extras": "extras",
    "symmetric": "symmetric",
    "measures": "measures",
    "profile": "properties",
    "opening": "opening",
    "openings": "openings",
    "max_moves": "max_moves",
    "seed": "seed",
    "move_timeout": "move_timeout",
    "think_seconds": "think_seconds",
    "move_seconds": "move_seconds",
    "time_control": "time_control",
    "memory_mb": "memory_mb",
    "sandbox": "sandbox",
    "rounds": "rounds",
    "adaptive": "adaptive",
    "versions": "package_versions",
    "skipped": "skipped",
    "knockout": "knockout",
    "game_spec": "game_spec",
    "anchor": "anchor",
    "submissions": "submissions",
    "ignored_files": "ignored_files",
    "roster": "roster",
}


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class TournamentConfig:
    """What all the blocks of a tournament share, and what a report needs to know of the game.

    It holds no loaded game, so it can be sent to a worker, and a ladder can be read without running the game's code.
    """

    game_name: str
    game_summary: str = ""
    """`Game.summary`. Empty up to format 3."""
    game_version: str = ""
    """`Game.version` when the ladder was created."""
    game_files: dict[str, str] | None = None
    """The digests of `Game.input_files`. None up to format 3."""
    is_user_code: bool = False
    """Whether the game is the user's code, which is loaded only if `--game` names it again."""
    stored_rules: dict[str, Any]
    """The game's settings as JSON values."""
    changed_rules: dict[str, Any]
    """The items of `stored_rules` that differ from the game's defaults."""
    side_grouping: str | None = None
    """The value of `--sides`."""
    sides: Annotated[dict[str, list[str]], Field(min_length=2, max_length=MAX_SIDES)]
    """The roles of each side."""
    extras: list[str]
    """The roles that belong to no side."""
    symmetric: bool
    measures: dict[str, Measure]
    properties: GameProperties
    opening: NonNegativeInt
    openings: tuple[Opening, ...] = ()
    """The lines of `--openings`, so that the ladder does not need the file."""
    max_moves: PositiveInt = MAX_MOVES
    seed: NonNegativeInt
    move_timeout: PositiveFloat
    think_seconds: PositiveFloat | None
    move_seconds: PositiveFloat | None = None
    time_control: Annotated[str | None, AfterValidator(normalize_time_control)] = None
    memory_mb: PositiveInt = ResourceLimits.memory_mb
    sandbox: SandboxPolicy = field(default_factory=SandboxPolicy)
    rounds: NonNegativeInt = 0
    """The number of rounds that are scheduled for each table."""
    adaptive: AdaptiveState | None = None
    """None unless the schedule is adaptive."""
    package_versions: dict[str, str] = field(default_factory=dict)
    """By package name, the version that the latest command used."""
    skipped: dict[str, str] = field(default_factory=dict)
    """By entrant name, why its latest files were skipped."""
    knockout: dict[str, Any] | None = None
    """The latest `Knockout`, with the version of each of its entrants under the key `versions`."""
    game_spec: str = ""
    """The latest `--game`, with an absolute path. It appears in suggested commands, and is never loaded."""
    anchor: str | None = None
    """The entrant whose Elo is 0 in every report that does not request another anchor."""
    submissions: dict[str, str] = field(default_factory=dict)
    """By entrant name, its latest `--field` submission, as `PARENT_DIRECTORY/FILE_NAME`."""
    ignored_files: dict[str, str] = field(default_factory=dict)
    """By path in its `--field`, why a file was not entered. The latest come last."""
    roster: Roster | None = None

    # The remaining fields serve only to execute blocks, and are not stored. `bind_game` sets the first three.
    game_source: GameSource = field(default_factory=lambda: GameSource(None))
    loaded_version: str = ""
    """`Game.version` in this command. It differs from `game_version` if the ladder stores an older kind of digest."""
    rules: dict[str, Any] = field(default_factory=dict)
    """The game's settings as Python values."""
    concurrency: int | None = None
    """The value of `--concurrency`."""
    keep_actions: bool = False
    """Whether block results include their action logs."""
    blob_directories: tuple[Path, ...] = ()
    """The directories in which workers find the entrants' files by digest."""

    @classmethod
    def from_game_config(cls, game_config: GameConfig, seed: int, limits: ResourceLimits) -> Self:
        """Return the configuration of a new tournament, bound to the game of `game_config`."""
        game = game_config.game
        rules = game_config.rules.model_dump(mode="json")
        defaults = {name: setting.default for name, setting in game.rules.model_fields.items()}
        defaults = game.rules.model_construct(**defaults).model_dump(mode="json", warnings=False)
        return cls(
            game_name=game.name,
            game_summary=game.summary,
            game_version=game.version,
            is_user_code=game.source.is_user_code,
            stored_rules=rules,
            changed_rules={key: value for key, value in rules.items() if key not in defaults or value != defaults[key]},
            side_grouping=game.source.sides,
            sides={side: list(roles) for side, roles in game.sides.items()},
            extras=list(game.extras),
            symmetric=game.symmetric,
            measures=dict(game.measures),
            properties=game_config.properties,
            opening=game_config.opening,
            openings=game_config.openings,
            max_moves=game_config.max_moves,
            seed=seed,
            move_timeout=limits.move_timeout,
            think_seconds=limits.think_seconds,
            move_seconds=limits.move_seconds,
            time_control=limits.time_control,
            memory_mb=limits.memory_mb,
            concurrency=limits.concurrency,
            sandbox=limits.sandbox,
        ).bind_game(game_config)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> TournamentConfig:
        """Deserialize a ladder's `terms` table. The result is not bound to a game.

        Raises:
            ValueError: If a key is unknown, a required key is missing, or a value is invalid.
        """
        if unknown_keys := stored.keys() - _ATTRIBUTE_BY_KEY.keys():
            raise ValueError(f"unknown key {min(unknown_keys)!r}")
        values = {_ATTRIBUTE_BY_KEY[key]: value for key, value in stored.items()}
        values["properties"] = GameProperties.from_stored(stored["profile"])
        return _get_validator().validate_python(values)

    def to_stored(self) -> dict[str, object]:
        """Return the JSON value of each key of a ladder's `terms` table."""
        stored = {key: getattr(self, attribute) for key, attribute in _ATTRIBUTE_BY_KEY.items()}
        stored["profile"] = self.properties.to_stored()
        stored["roster"] = self.roster and self.roster.to_stored()
        stored["openings"] = [[line.line_number, line.move_count, list(line.actions)] for line in self.openings]
        stored["adaptive"] = self.adaptive and self.adaptive.to_stored()
        stored["sandbox"] = self.sandbox.to_stored()
        stored["measures"] = {name: [measure.label, measure.is_rate] for name, measure in self.measures.items()}
        return stored

    def without_submissions(self) -> Self:
        """Return a copy without the records of submissions, students and waves, which would be sent with every task."""
        return replace(self, skipped={}, submissions={}, ignored_files={}, roster=None, adaptive=None)

    @property
    def side_count(self) -> int:
        return len(self.sides)

    @property
    def games_per_round(self) -> int:
        return self.side_count if self.symmetric else 1

    @property
    def has_single_initial_state(self) -> bool:
        """Whether every round starts from the same state."""
        return not self.properties.depends_on_seed and not self.opening and has_one_opening(self.openings)

    @property
    def limits(self) -> ResourceLimits:
        return ResourceLimits(
            self.move_timeout,
            self.think_seconds,
            self.memory_mb,
            sandbox=self.sandbox,
            move_seconds=self.move_seconds,
            time_control=self.time_control,
            concurrency=self.concurrency,
        )

    @property
    def roles(self) -> list[str]:
        """The roles of all sides."""
        return [role for roles in self.sides.values() for role in roles]

    def bind_game(self, game_config: GameConfig) -> Self:
        """Return a copy from which `make_game_config` can load the game of `game_config`, in any process."""
        game = game_config.game
        return replace(self, game_source=game.source, loaded_version=game.version, rules=game_config.rules.model_dump())

    def make_game_config(self) -> GameConfig:
        """Load the game to which this configuration is bound.

        Raises:
            ArenaError: If the game's code has changed since `bind_game`.
        """
        game = self.game_source.load_game()
        if game.version != self.loaded_version and isinstance(self.game_source.spec, str):
            raise ArenaError(f"the game {game.name} has changed since this command began: has it been edited?")
        return GameConfig(
            game, game.configure(self.rules), self.properties, self.opening, self.max_moves, self.openings
        )

    def resolve_anchor(self, requested: str | None, rated_names: Collection[str]) -> str | None:
        """Return the anchor of a report, or None if its ratings are relative to their mean.

        Args:
            requested: The value of `--anchor`. None selects the stored anchor, and an empty string selects the mean.
            rated_names: The entrants in the report. A match need not include the stored anchor.
        """
        if requested is not None:
            return requested or None
        return self.anchor if self.anchor in rated_names and self.properties.scored_by != "return" else None

    def check_game(self, game: Game, ladder_directory: Path | None) -> None:
        """Check that `game` is the game that the ladder stores, and make it track the stored input files.

        Raises:
            ArenaError: If the game's name, version or input files differ.
        """
        is_renamed_copy = self.is_user_code and self.game_version and game.has_version(self.game_version)
        if game.name != self.game_name and not is_renamed_copy:
            raise ArenaError(f"{ladder_directory} holds games of {self.game_name}, not {game.name}")
        if self.game_files is not None and (changed_path := game.input_files.adopt_record(self.game_files)):
            raise ArenaError(
                f"an input of the game {game.name} has changed since the games in {ladder_directory}: "
                f"restore {changed_path}, or choose another --out"
            )
        if not game.has_version(self.game_version):
            raise ArenaError(
                f"the game {game.name} has changed since the games in {ladder_directory}: "
                "restore its code, or choose another --out"
            )


def create_game_config(settings: PlaySettings, seed: int) -> GameConfig:
    """Load and configure the game that `settings` name. Any openings are checked in the rounds of `seed`."""
    if settings.opening and settings.openings:
        raise ArenaError("--opening and --openings each choose the first moves: pass only one")
    game = load_game(settings.game, settings.set, settings.sides)
    rules = game.configure(settings.set)
    game_config = make_game_config(
        game, rules, score=settings.score, opening=settings.opening, max_moves=settings.max_moves
    )
    if not settings.openings:
        return game_config
    return replace(
        game_config, opening=0, openings=read_openings(settings.openings, game_config, make_rounds_key(seed))
    )


def create_config(settings: PlaySettings, seed: int) -> tuple[GameConfig, TournamentConfig]:
    """Return the loaded game and the configuration of a command that continues no ladder."""
    game_config = create_game_config(settings, seed)
    limits = ResourceLimits(
        settings.move_timeout,
        settings.think_seconds,
        settings.memory_mb,
        sandbox=settings.make_sandbox_policy(),
        move_seconds=settings.move_seconds,
        time_control=settings.time_control,
        concurrency=settings.concurrency,
    )
    return game_config, TournamentConfig.from_game_config(game_config, seed, limits)


def load_game_config(config: TournamentConfig, selection: GameSelection, ladder_directory: Path | None) -> GameConfig:
    """Load the game of a ladder. The user's code is loaded only if `selection` names it, never because a ladder does.

    Raises:
        ArenaError: If the game must be named and is not, or is not the game that the ladder stores.
    """
    stored_name = config.game_name
    is_named = "game" in selection.model_fields_set
    if not is_named and (config.is_user_code or not is_registered_game(stored_name)):
        raise ArenaError(f"{ladder_directory} holds games of {stored_name}, which is code: name it again with --game")
    spec = selection.game if is_named else stored_name
    involves_builtin = is_builtin_game(spec) or (is_builtin_game(stored_name) and not config.is_user_code)
    if isinstance(spec, str) and involves_builtin and spec.lower() != stored_name:
        raise ArenaError(f"{ladder_directory} holds games of {stored_name}, not {spec}")
    rules = config.stored_rules | parse_assignments(selection.set, spec)
    game = load_game(spec, rules, selection.sides or config.side_grouping)
    config.check_game(game, ladder_directory)
    return GameConfig(game, game.configure(rules), config.properties, config.opening, config.max_moves, config.openings)


def resolve_config(
    settings: CompetitionSettings, stored: TournamentConfig | None
) -> tuple[GameConfig, TournamentConfig]:
    """Return the loaded game and the bound configuration of a tournament or a match.

    Args:
        settings: The command's settings.
        stored: The configuration of the ladder that it continues, which supplies every setting that was omitted.

    Raises:
        ArenaError: If an explicit setting differs from the stored one.
    """
    if stored is None:
        seed = secrets.randbits(32) if settings.seed == "random" else settings.seed or 0
        return create_config(settings, seed)
    if settings.score and (stored.properties.scored_by, stored.properties.scored_by_source) == ("result", "sample"):
        # The criterion was provisional, and the stored games serve for either.
        properties = stored.properties.model_copy(update={"scored_by": settings.score, "scored_by_source": "option"})
        stored = replace(stored, properties=properties)
    game_config = load_game_config(stored, settings, settings.out)
    _check_settings_match(settings, game_config, stored)
    _check_openings_match(settings, game_config, stored)
    sandbox = settings.make_sandbox_policy(stored.sandbox)
    settings.warn_of_stored_options(sandbox, settings.out)
    return game_config, replace(stored, sandbox=sandbox, concurrency=settings.concurrency).bind_game(game_config)


def _check_settings_match(settings: CompetitionSettings, game_config: GameConfig, stored: TournamentConfig) -> None:
    game = game_config.game
    requested = game_config.rules.model_dump(mode="json") | {"sides": [list(roles) for roles in game.sides.values()]}
    expected = game.rules.from_mapping(stored.stored_rules).model_dump(mode="json")
    expected["sides"] = list(stored.sides.values())
    for key, value, stored_value in (
        ("score", settings.score, stored.properties.scored_by),
        ("opening", settings.opening, stored.opening),
        ("max_moves", settings.max_moves, stored.max_moves),
        ("seed", settings.seed, stored.seed),
        ("move_timeout", settings.move_timeout, stored.move_timeout),
        ("think_seconds", settings.think_seconds, stored.think_seconds),
        ("move_seconds", settings.move_seconds, stored.move_seconds),
        ("time_control", settings.time_control, stored.time_control),
        ("memory_mb", settings.memory_mb, stored.memory_mb),
    ):
        if key in settings.model_fields_set and value not in (None, "random"):
            requested[key] = value
            expected[key] = stored_value
    raise_if_errors(
        f"{settings.out} was played with {key} = {expected.get(key, 'its default')!r}, not {value!r}: "
        "leave it out, or choose another --out"
        for key, value in requested.items()
        # NaN is stored as null, and so was infinity before format 4.
        if key not in expected or expected[key] not in (value, json.loads(encode_json(value)))
    )


def _check_openings_match(settings: CompetitionSettings, game_config: GameConfig, stored: TournamentConfig) -> None:
    """Raise ArenaError if `--openings` has other actions than the ladder's. Comments and notation may differ."""
    if not settings.openings:
        return
    if stored.openings and not settings.openings.exists():
        logging.getLogger(__name__).warning("%s is missing: using the openings in %s", settings.openings, settings.out)
        return
    requested = read_openings(settings.openings, game_config, make_rounds_key(stored.seed))
    if [opening.actions for opening in requested] != [opening.actions for opening in stored.openings]:
        played = "with other openings than those in" if stored.openings else "without the openings in"
        raise ArenaError(
            f"{settings.out} was played {played} {settings.openings}: leave --openings out, or choose another --out"
        )


@functools.cache
def _get_validator() -> TypeAdapter[TournamentConfig]:
    return TypeAdapter(TournamentConfig)
