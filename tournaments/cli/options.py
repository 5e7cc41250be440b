"""Command-line options, derived from the settings models."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand, TyperOption

from arena.settings import Panel, Settings, format_assignment, format_default, list_choices
from arena.tournaments.settings import GameSelection

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

type Command = Callable[..., None]
type SettingValues = dict[str, Any]
"""The settings that a command was given, keyed by name and not yet validated."""

LadderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="the --out directory of a tournament")]
JsonOption = Annotated[bool, typer.Option("--json", help="print one JSON document, and nothing else")]
ForceOption = Annotated[bool, typer.Option("--force", help="overwrite an existing file")]
PlayerOption = Annotated[str | None, typer.Option("--player", metavar="NAME", help="show this entrant's feedback")]
TopOption = Annotated[int | None, typer.Option(metavar="N", min=1, help="show only the N highest ranks")]
_ConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE.toml", help="read settings from this file; flags override it")
]

_METAVARS = {
    **dict.fromkeys(("opponent", "league", "yardstick", "versus", "target", "from"), "PLAYER"),
    **dict.fromkeys(("set", "evaluate_set"), "KEY=VALUE"),
    **dict.fromkeys(("out", "field", "to", "feedback_to"), "DIR"),
    **dict.fromkeys(("openings", "positions"), "FILE"),
    "sprt": "ELO0 ELO1",
    "cluster": "ADDRESS",
    "allow_read": "PATH",
    "hidden": "N,N",
    "seed": "N",
    "opponent_weight": "N",
    "game": "GAME",
    "sides": "A,B:C",
    "restore": "NAME@N",
    "roster": "FILE.csv",
    "title": "TEXT",
}
_NEGATABLE_SETTINGS = (
    "mirror",
    "negamax",
    "prioritised",
    "identify_roles",
    "scale_network_inputs",
    "sandbox",
    "allow_network",
)
_MAX_FLAG_COLUMN_WIDTH = 24


class PanelCommand(TyperCommand):
    """A command whose `--help` has a section for each `Panel`. Typer's own panels truncate flags at 80 columns."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", *Panel, "Options")}
        for parameter in self.get_params(ctx):
            if help_record := parameter.get_help_record(ctx):
                is_option = isinstance(parameter, TyperOption)
                panel = cast(TyperOption, parameter).rich_help_panel or "Options" if is_option else "Arguments"
                sections[panel].append(help_record)
        for title, help_records in sections.items():
            if help_records:
                with formatter.section(title):
                    formatter.write_dl(help_records, col_max=_MAX_FLAG_COLUMN_WIDTH)


def add_settings_options(
    model: type[Settings], *, exclude: tuple[str, ...] = (), has_config_file: bool = False
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command an option for each field of `model`.

    The command's first parameter receives the `SettingValues` that were given, including any `players` argument.

    Args:
        model: The settings model.
        exclude: Fields that get no option.
        has_config_file: Whether to add `--config`.
    """
    fields = {name: field for name, field in model.model_fields.items() if name not in (*exclude, "players")}

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            config_path = arguments.pop("config", None)
            values = {field.alias or name: arguments.pop(name) for name, field in fields.items()}
            values = {key: value for key, value in values.items() if value not in (None, [], ())}
            if arguments.get("players"):
                values["players"] = arguments["players"]
            if config_path:
                from arena.tournaments.config_file import read_config

                values = read_config(model, config_path, values)
            command(values, **arguments)

        annotations = {name: _make_option(field.alias or name, field) for name, field in fields.items()}
        if has_config_file:
            annotations["config"] = _ConfigOption
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter(name, keyword_only, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        _, *declared_parameters = inspect.signature(command).parameters.values()
        parameters += [parameter.replace(kind=keyword_only) for parameter in declared_parameters]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def format_options(values: Mapping[str, Any]) -> list[str]:
    """Return the unquoted options that give `values`, omitting None and the default game."""
    defaults = {"game": GameSelection.model_fields["game"].default}
    options = []
    for key, value in values.items():
        flag = key.replace("_", "-")
        if key == "set" or value in (None, defaults.get(key)):
            continue
        if isinstance(value, bool):
            options.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            options += [f"--{flag}={item}" for item in (value if isinstance(value, tuple) else [value])]
    return options + [f"--set={format_assignment(key, value)}" for key, value in values.get("set", {}).items()]


def _make_option(name: str, field: FieldInfo) -> object:
    """Return the annotation of a field's option. Its value is passed on as text, so that only the model validates."""
    flag = name.replace("_", "-")
    annotation = field.annotation
    help_text = str(field.description)
    if not field.is_required() and field.default not in (None, (), {}) and field.default is not False:
        help_text += f" [default: {format_default(field.default).strip('[]')}]"
    panel = cast(dict[str, Panel | None], field.json_schema_extra or {}).get("panel")
    make_option = functools.partial(typer.Option, help=help_text, show_default=False, rich_help_panel=panel)
    if annotation is bool or name in _NEGATABLE_SETTINGS:
        negation = f"/--no-{flag}" if name in _NEGATABLE_SETTINGS else ""
        return Annotated[bool | None, make_option(f"--{flag}{negation}")]
    value_type: Any = str | None
    if name == "sprt":
        value_type = tuple[float, float] | None
    elif (
        name == "opponent_weight" or annotation in (tuple[str, ...], tuple[Any, ...]) or get_origin(annotation) is dict
    ):
        value_type = list[str] | None
    default_metavar = "N" if {annotation, *get_args(annotation)} & {int, float} else "NAME"
    metavar = _METAVARS.get(name) or "|".join(list_choices(annotation)) or default_metavar
    return Annotated[value_type, make_option(f"--{flag}", metavar=metavar)]
