"""The settings of the commands that play games."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from arena.runtime.clock_settings import ClockSettings
from arena.runtime.sandbox_policy import SandboxSettings
from arena.settings import (
    DEFAULT_OPENING_MOVES,
    GAME_HELP,
    MAX_MOVES,
    SIDES_HELP,
    Assignments,
    Panel,
    Players,
    Settings,
    define_setting,
)

ROUNDS_PER_BLOCK = 256
MAX_PLAYERS = 2000
MAX_ROUND_ROBIN_PAIRS = 125_000
MAX_GAMES = 100_000_000
DEFAULT_ROUNDS = 100
MAX_SPRT_ROUNDS = 20_000

_WORKERS_HELP = "number of worker processes; by default one per core"
_CLUSTER_HELP = "play on the Dask scheduler at this address"
_FILLER_HELP = "a player that fills the remaining seats; repeatable"
RESTORE_HELP = "reactivate a retired version, NAME@N, with its games; repeatable"
FEEDBACK_HELP = "write a file of feedback for each entrant to this directory"
Hypothesis = Annotated[float, Field(allow_inf_nan=False)]


class GameSelection(Settings):
    """The settings that identify a game."""

    game: Any = define_setting("duel", GAME_HELP, panel=Panel.GAME)
    set: Assignments = define_setting({}, "a setting of the game; repeatable", panel=Panel.GAME)
    sides: str | None = define_setting(None, SIDES_HELP, panel=Panel.GAME)


class PlaySettings(SandboxSettings, ClockSettings, GameSelection):
    """How games are played. With `--out`, an omitted setting takes the value that the ladder stores."""

    target: str | None = define_setting(None, "the player of the game's third role", panel=Panel.GAME)
    score: Literal["result", "return"] | None = define_setting(
        None, "rank by wins or by mean return; by default inferred from the game", panel=Panel.GAME
    )
    opening: int | None = define_setting(
        None,
        f"random moves that begin a game; {DEFAULT_OPENING_MOVES} if the game ignores its seed",
        0,
        1000,
        panel=Panel.GAME,
    )
    openings: Path | None = define_setting(
        None, "a file with a line of actions for each opening; round k begins with line k", panel=Panel.GAME
    )
    max_moves: int = define_setting(MAX_MOVES, "moves after which a game is truncated", 1, 1_000_000, panel=Panel.GAME)
    move_timeout: float = define_setting(
        10.0, "without a clock, seconds for each game in a call before it times out", gt=0, panel=Panel.LIMITS
    )
    think_seconds: float | None = define_setting(
        None, "seconds that a player may use in a whole game", gt=0, panel=Panel.LIMITS
    )
    memory_mb: int = define_setting(2048, "megabytes that a player's process may use", 16, 1 << 24, panel=Panel.LIMITS)


class CompetitionSettings(PlaySettings):
    """The settings that `tournament` and `match` share."""

    players: Players = define_setting((), "the entrants")
    workers: int | None = define_setting(None, _WORKERS_HELP, 1, 1024, panel=Panel.EXECUTION)
    rounds: int | None = define_setting(
        None,
        f"rounds per table, each from one initial state; {DEFAULT_ROUNDS}, or at most {MAX_SPRT_ROUNDS:,} with --sprt",
        1,
        panel=Panel.SCHEDULE,
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] | Literal["random"] | None = define_setting(
        None, "an integer, or random; by default the stored one, else 0", panel=Panel.SCHEDULE
    )
    out: Path | None = define_setting(
        None, "ladder directory: store the results, and play only the missing games", panel=Panel.LADDER
    )
    replace: tuple[str, ...] = define_setting(
        (), "enter this stored player's current files as a new version; repeatable", panel=Panel.LADDER
    )
    replace_changed: bool = define_setting(
        False, "enter every player whose files have changed as a new version", panel=Panel.LADDER
    )
    anchor: str | None = define_setting(
        None, "give this player an Elo of 0; --out stores it, and --anchor= clears it", panel=Panel.LADDER
    )
    cluster: str | None = define_setting(None, _CLUSTER_HELP, panel=Panel.EXECUTION)


class TournamentSettings(CompetitionSettings):
    versus: Players = define_setting(
        (),
        "a player of another side, or a baseline that fills the seats against every entrant; repeatable",
        panel=Panel.PLAYERS,
    )
    field: tuple[str, ...] = define_setting(
        (), "a directory of submissions, which all enter; repeatable", panel=Panel.PLAYERS
    )
    schedule: Literal["round-robin", "adaptive"] | None = define_setting(
        None,
        "adaptive: play only the most informative tables; by default the stored one, else round-robin",
        panel=Panel.SCHEDULE,
    )
    budget: int | None = define_setting(
        None, "total games of an adaptive schedule, including the stored ones", 1, MAX_GAMES, panel=Panel.SCHEDULE
    )
    gauntlet: bool = define_setting(False, "play only the first player against the rest", panel=Panel.SCHEDULE)
    knockout: int | None = define_setting(
        None, "then play a knockout of this many top players, on new initial states", 2, 64, panel=Panel.SCHEDULE
    )
    drop: tuple[str, ...] = define_setting(
        (), "retire this stored player, with its games; repeatable", panel=Panel.LADDER
    )
    restore: tuple[str, ...] = define_setting((), RESTORE_HELP, panel=Panel.LADDER)
    roster: Path | None = define_setting(
        None, "a CSV file of students, with id, name and optionally the alias that the site shows", panel=Panel.LADDER
    )
    feedback_to: Path | None = define_setting(None, FEEDBACK_HELP, panel=Panel.LADDER)
    skip_broken: bool = define_setting(False, "skip the players that do not load", panel=Panel.PLAYERS)


class MatchSettings(CompetitionSettings):
    versus: Players = define_setting((), _FILLER_HELP, panel=Panel.PLAYERS)
    sprt: tuple[Hypothesis, Hypothesis] | None = define_setting(
        None, "stop when a sequential test accepts one of two Elo differences, or mean returns", panel=Panel.SCHEDULE
    )


class RunnerSettings(TournamentSettings, MatchSettings):
    """The settings of either command, with the other command's at their defaults, so that one code path runs both."""

    is_match: bool = False

    @classmethod
    def from_command(cls, settings: TournamentSettings | MatchSettings) -> Self:
        """Return the same values, without validating them again, and with the same `model_fields_set`."""
        is_match = isinstance(settings, MatchSettings)
        return cls.model_construct(settings.model_fields_set, is_match=is_match, **dict(settings))


class CheckSettings(PlaySettings):
    workers: int | None = define_setting(None, _WORKERS_HELP, 1, 1024)
    role: str | None = define_setting(None, "the side to test it on; by default the game's first")
    rounds: int = define_setting(DEFAULT_ROUNDS, "rounds against each built-in player", 1, 100_000)
    seed: int = define_setting(0, "seed of the initial states", 0)
    positions: Path | None = define_setting(
        None, "instead of playing, report the error rate on a file of lines ACTIONS ; ACCEPTABLE ACTIONS"
    )


class WatchSettings(PlaySettings):
    seed: int = define_setting(0, "the seed of the match that the game belongs to", 0)
    rounds: int = define_setting(DEFAULT_ROUNDS, "the number of rounds in that match", 1, MAX_GAMES)
    round: int | None = define_setting(None, "the round index, from 0", 0, MAX_GAMES)
    swap: bool = define_setting(False, "the round's second game, in which the players exchange sides")
    rotation: int = define_setting(0, "the game of the round in which the first player has this side, from 0", 0)
    versus: Players = define_setting((), _FILLER_HELP)
    loss: bool = define_setting(False, "find a game that the first player loses")


class SiteSettings(GameSelection):
    to: Path = define_setting(..., "the output directory")
    title: str | None = define_setting(None, "the site's heading; by default the ladder's name")
    description: str | None = define_setting(None, "a paragraph about the game; by default its own summary")
    replays: int = define_setting(3, "wins, and losses, to replay for each entrant; 0 replays no game at all", 0, 50)
    force: bool = define_setting(False, "overwrite an existing site")


class StudySettings(SandboxSettings, ClockSettings):
    out: Path | None = define_setting(None, "the study's directory; the same command resumes it")
    preset: Literal["default", "paper", "repaired"] = define_setting(
        "default", "paper: as the game's paper specifies; repaired: with the few changes that it needs to learn"
    )
    quick: bool = define_setting(False, "a short trial of the whole study")
    seeds: int | None = define_setting(None, "runs of each arm", 1, 100)
    steps: int | None = define_setting(None, "decisions in each run", 1)
    episodes: int | None = define_setting(None, "games in each run, instead of --steps", 1)
    seed: int = define_setting(0, "the first run's seed", 0)
    workers: int | None = define_setting(None, _WORKERS_HELP, 1, 1024)
    cluster: str | None = define_setting(None, _CLUSTER_HELP)
