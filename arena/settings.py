"""Frozen settings models: each setting is declared once, and flags, TOML files and docs derive from it."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from arena.errors import ArenaError, make_unknown_name_error
from arena.game_names import is_builtin_game

MAX_MOVES = 10_000
DEFAULT_CONCURRENCY = 64  # The number of games in which an `async def act` is awaited at once.
DEFAULT_OPENING_MOVES = 2
GAME_HELP = (
    "duel, evasion, connect_four, othello, hex, tron, an id such as classic/chess-v6 or openspiel/kuhn_poker, "
    "or FILE.py[:NAME]"
)
SIDES_HELP = "group an external game's agents into sides, as in a,b:c"


class Panel(StrEnum):
    """A section of a command's `--help`. Sections are printed in this order."""

    RUN = "Run and budget"
    PLAYERS = "Players"
    GAME = "Game"
    SCHEDULE = "Schedule"
    LADDER = "Ladder"
    OPPONENTS = "Opponents and self-play"
    EVALUATION = "Evaluation"
    ALGORITHM = "Algorithm"
    NETWORK = "Network"
    OFF_POLICY = "Off-policy algorithms"
    PPO = "PPO"
    ALPHAZERO = "AlphaZero"
    LIMITS = "Limits on players"
    SANDBOX = "Sandbox"
    EXECUTION = "Execution"


def define_setting(
    default: Any,
    description: str,
    low: float | None = None,
    high: float | None = None,
    *,
    panel: Panel | None = None,
    **field_options: Any,
) -> Any:
    """Declare a setting with its default, one line of help, its inclusive range and its section of `--help`."""
    return Field(default, description=description, ge=low, le=high, json_schema_extra={"panel": panel}, **field_options)


class Settings(BaseModel):
    """The base class of every settings model. Instances are immutable, and unknown keys are errors."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        populate_by_name=True,
        ser_json_inf_nan="constants",
    )

    @field_validator("*", mode="before")
    @classmethod
    def _coerce_value(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation not in (bool, Any) and bool not in get_args(annotation):
            raise ValueError("should not be true or false")
        if isinstance(value, str) and value.lower() in list_choices(annotation):
            return value.lower()
        if isinstance(value, str) and re.fullmatch(r"[\d.]+e\d+", value) and int in (annotation, *get_args(annotation)):
            return float(value)
        if isinstance(value, str | Path) and annotation == tuple[str, ...]:
            return (str(value),)
        if isinstance(value, Path) and {str, Any} & {annotation, *get_args(annotation)}:
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, list | tuple):
            return tuple(str(item) if isinstance(item, Path) else item for item in value)
        return value

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Return the validated settings.

        Raises:
            ArenaError: Some keys or values are invalid. The message has a line for each.
        """
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise ArenaError("\n".join(dict(cls._list_error_messages(error)).values())) from None

    @classmethod
    def _list_error_messages(cls, error: ValidationError) -> Iterator[tuple[str, str]]:
        # Reversed, so that the first of a union's errors for one key is kept.
        for detail in reversed(error.errors()):
            key = str(detail["loc"][0]) if detail["loc"] else ""
            cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if detail["type"] == "extra_forbidden":
                yield key, str(make_unknown_name_error("setting", key, cls.model_fields))
            elif detail["type"] == "literal_error" and (choices := list_choices(cls.model_fields[key].annotation)):
                yield key, str(make_unknown_name_error(key, detail["input"], choices))
            else:
                yield key, f"{key} = {detail['input']!r}: {cause}" if key else cause


class KeywordSettings(Settings):
    """Arbitrary keyword arguments, for a game that validates them itself."""

    model_config = ConfigDict(extra="allow")


def list_choices(annotation: Any) -> list[str]:
    """Return the `Literal` values that `annotation` allows, at any depth."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return list(dict.fromkeys(name for part in get_args(annotation) for name in list_choices(part)))


def format_default(value: object) -> str:
    """Return `value` as it would be typed on the command line."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(format_default, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value).lower()


def read_toml(path: Path) -> dict[str, Any]:
    """Return the parsed file. Raise ArenaError if it is unreadable or invalid."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ArenaError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ArenaError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def normalise_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return `table` with its keys spelled as settings, such as `move_timeout` for `Move-Timeout`."""
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise ArenaError(f"a key is given twice, in two spellings, among: {', '.join(table)}")
    return values


def parse_assignments(assignments: Mapping[str, Any] | Iterable[str] | str, game: object = "duel") -> dict[str, Any]:
    """Return a game's settings from a table, or from `KEY=VALUE` strings whose values are TOML or bare words.

    The keys of an external `game` keep their case, since they are a function's keyword arguments.

    Raises:
        ArenaError: An assignment is malformed, or a key is repeated in two spellings.
    """
    if not isinstance(assignments, Iterable):
        raise ArenaError("should be a table of the game's settings")
    values = (
        assignments
        if isinstance(assignments, Mapping)
        else dict(map(_parse_assignment, [assignments] if isinstance(assignments, str) else assignments))
    )
    return (
        normalise_keys(values)
        if is_builtin_game(game)
        else {key.replace("-", "_"): value for key, value in values.items()}
    )


def _parse_assignment(text: object) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in str(text).partition("="))
    if not equals:
        raise ArenaError(f"--set takes KEY=VALUE, not {text!r}")
    return key, parse_value(value)


def parse_value(text: str) -> Any:
    """Return the value of TOML text or of a Python constant, or else `text` itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}.get(text, text)


def format_assignment(key: str, value: object) -> str:
    """Return the `KEY=VALUE` that `parse_assignments` parses back to `value`."""
    unquoted = f"{key}={value}"
    return (
        unquoted
        if isinstance(value, str) and _parse_assignment(unquoted)[1] == value
        else f"{key}={_format_toml(value)}"
    )


def _format_toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_format_toml(str(key))} = {_format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


class LabeledPlayer(NamedTuple):
    """A player, in any form, and its name in results."""

    label: str
    player: object


class SidePlayer(NamedTuple):
    """A player in `versus` that takes `side`, whatever its index."""

    player: object
    side: str


def _validate_players(value: object) -> tuple[object, ...]:
    players: list[object] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Mapping):
            players += [_validate_labeled_player(label, player) for label, player in item.items()]
        elif isinstance(item, SidePlayer):
            players.append(item._replace(player=_validate_players([item.player])[0]))
        elif isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
            players.append(_validate_labeled_player(*item))
        else:
            players.append(_validate_player(item))
    return tuple(players)


def _validate_labeled_player(label: object, player: object) -> LabeledPlayer:
    if not isinstance(label, str):
        raise ValueError(f"a player's label should be a string, not {label!r}")
    return LabeledPlayer(label, _validate_player(player))


def _validate_player(player: object) -> object:
    if isinstance(player, str | Path):
        return str(player)
    if not callable(player) and not any(hasattr(player, key) for key in ("act", "create_controller", "create_player")):
        raise ValueError(f"{player!r} is not a player's name, a function of a view or a class with `act`")
    return player


Players = Annotated[tuple[Any, ...], BeforeValidator(_validate_players)]
"""Player names or, from Python, player objects. A mapping or a `(label, player)` pair labels them."""
GameSettings = Annotated[
    dict[str, Any], BeforeValidator(lambda value, info: parse_assignments(value, info.data.get("game")))
]
"""The settings of the game named by the model's earlier field `game`."""
Assignments = Annotated[dict[str, Any], BeforeValidator(lambda value: parse_assignments(value, None))]
"""Game settings whose keys keep their case, for a command that may read its game from a ladder."""
