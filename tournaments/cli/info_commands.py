"""The commands that describe the arena itself: list and bench."""

from typing import Annotated

import typer

from arena.game_names import BUILTIN_GAMES, FLIGHT_GAMES
from arena.registry import load_game
from arena.tournaments.cli import output
from arena.tournaments.cli.options import JsonOption, SettingValues, add_settings_options
from arena.tournaments.settings import GameSelection


@add_settings_options(GameSelection)
def run_list_command(values: SettingValues, as_json: JsonOption = False) -> None:
    """List the games, their players and settings, and the algorithms. With --game, that game only."""
    from arena.tournaments.catalog import make_catalog, make_catalog_tables

    selection = GameSelection.from_mapping(values)
    names = [selection.game] if "game" in values else BUILTIN_GAMES
    catalog = make_catalog(
        [load_game(name, selection.set, selection.sides) for name in names], with_others="game" not in values
    )
    output.print_result(catalog, as_json, lambda: make_catalog_tables(catalog))


def run_bench_command(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART",
            help="envs, tournaments, workers, training, cuda, players, field, outside, boards, minimax, search "
            "or learning",
        ),
    ] = None,
    game: Annotated[str | None, typer.Option(metavar="NAME", help="duel or evasion")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="short and noisy timings, without the part `learning`")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure the arena's speed against other libraries.

    Requires the extra `bench`, and a machine that is otherwise idle.
    """
    from arena.tournaments.bench import make_benchmark_tables, run_benchmarks

    with output.show_progress("parts") as update_progress:
        results = run_benchmarks(only or (), [game] if game else FLIGHT_GAMES, quick=quick, progress=update_progress)
    output.print_result(results, as_json, lambda: make_benchmark_tables(results))
