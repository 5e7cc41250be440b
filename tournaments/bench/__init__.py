"""`arena bench`: speed measurements, each with a baseline from the same run and a target."""

import contextlib
import importlib.util
import itertools
import pkgutil
import platform
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

from arena import processes
from arena.builtin_games import load_builtin_game
from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.game_names import FLIGHT_GAMES
from arena.tournaments.bench.timing import Measurement
from arena.tournaments.execution.executors import ProcessExecutor, wait_for_result
from arena.tournaments.reporting.table import ReportTable

_QUICK_SCALE = 0.1
_COLUMNS = ("work", "ours", "baseline", "its", "ratio", "target")


class _Part(NamedTuple):
    """One value of `--only`.

    Attributes:
        function: `module:name`, in this package, of a generator of `Measurement`. It takes `scale`, the factor on its
            duration. It is imported only in its worker process, since most modules need large or optional libraries.
        is_per_game: Whether it runs once for each game, which is then its first argument.
        required_module: An optional dependency that it imports.
        is_slow: Whether `--quick` omits it.
    """

    function: str
    is_per_game: bool = False
    required_module: str | None = None
    is_slow: bool = False


_PARTS = {
    "envs": _Part("envs:measure_envs", is_per_game=True, required_module="mpe2"),
    "tournaments": _Part("matches:measure_matches", is_per_game=True),
    "workers": _Part("matches:measure_worker_scaling", is_per_game=True),
    "training": _Part("training_throughput:measure_training", is_per_game=True),
    "cuda": _Part("cuda:measure_cuda", is_per_game=True),
    "players": _Part("matches:measure_user_players"),
    "field": _Part("many_entrants:measure_many_entrants"),
    "outside": _Part("adapters:measure_external_games", required_module="pygame"),
    "boards": _Part("grid_games:measure_grid_games"),
    "minimax": _Part("minimax:measure_minimax", required_module="pyspiel"),
    "search": _Part("tree_search:measure_tree_search", required_module="pyspiel"),
    "learning": _Part("time_to_win_rate:measure_learning", required_module="sb3_contrib", is_slow=True),
}


class BenchmarkRow(TypedDict):
    """The JSON form of a `Measurement`. `game` is the part's name if the part is not run for each game."""

    game: str
    work: str
    figure: float | None
    baseline: str
    baseline_figure: float | None
    target: float | None
    is_time: bool
    note: str
    ratio: float | None
    met: bool | None


class BenchmarkResults(TypedDict):
    machine: str
    rows: list[BenchmarkRow]


def run_benchmarks(
    parts: Sequence[str] = (),
    games: Sequence[str] = FLIGHT_GAMES,
    *,
    quick: bool = False,
    progress: Callable[[float, float, str], None] | None = None,
) -> BenchmarkResults:
    """Run each part in a new single-threaded process.

    Args:
        parts: Values of `--only`. Defaults to all.
        games: The flight games to measure.
        quick: Whether to shorten each measurement, and omit `learning` unless it is in `parts`.
        progress: Called with the number of finished jobs, their total, and the name of the next.

    Raises:
        ArenaError: If a part or a game is unknown, or a required library is not installed.
    """
    raise_if_errors(make_unknown_name_error("part", name, _PARTS) for name in parts if name not in _PARTS)
    parts = parts or [name for name, part in _PARTS.items() if not (quick and part.is_slow)]
    required_modules = filter(None, (_PARTS[name].required_module for name in parts))
    if missing := [module for module in required_modules if not importlib.util.find_spec(module)]:
        raise ArenaError(
            f'the benchmark needs {" and ".join(missing)}: install the extra, as in pip install ".[bench]"'
        )
    raise_if_errors(
        make_unknown_name_error("flight game", game, FLIGHT_GAMES) for game in games if game.lower() not in FLIGHT_GAMES
    )
    jobs = [(name, load_builtin_game(game).name) for game in games for name in parts if _PARTS[name].is_per_game]
    jobs += [(name, "") for name in parts if not _PARTS[name].is_per_game]
    rows = []
    for job_index, (part_name, game_name) in enumerate(jobs):
        if progress:
            progress(job_index, len(jobs), f"{part_name} of {game_name}" if game_name else part_name)
        with contextlib.closing(ProcessExecutor(1)) as executor:
            rows += wait_for_result(executor.submit(_run_part, part_name, game_name, quick))
    return {"machine": f"{platform.system()} {platform.machine()}, {processes.get_cpu_count()} cores", "rows": rows}


def _run_part(_worker: object, part_name: str, game_name: str, quick: bool) -> list[BenchmarkRow]:
    measure = pkgutil.resolve_name(f"{__name__}.{_PARTS[part_name].function}")
    scale = _QUICK_SCALE if quick else 1.0
    measurements = measure(load_builtin_game(game_name), scale) if game_name else measure(scale)
    return [_serialize_measurement(measurement, game_name or part_name) for measurement in measurements]


def _serialize_measurement(measurement: Measurement, section: str) -> BenchmarkRow:
    return {
        "game": section,
        "work": measurement.name,
        "figure": measurement.value,
        "baseline": measurement.baseline_name,
        "baseline_figure": measurement.baseline_value,
        "target": measurement.target,
        "is_time": measurement.is_lower_better,
        "note": measurement.note,
        "ratio": measurement.speedup,
        "met": measurement.meets_target,
    }


def make_benchmark_tables(results: BenchmarkResults) -> list[ReportTable]:
    """Return the table of all measurements, with a heading row for each game or part."""
    cells = []
    for section, rows in itertools.groupby(results["rows"], key=lambda row: row["game"]):
        cells.append([section.upper(), *[""] * (len(_COLUMNS) - 1)])
        cells += map(_format_row, rows)
    notes = [
        "Values are decisions per second, unless a row gives its unit.",
        "A target is the minimum ratio or, in a row with no baseline, the worst acceptable value.",
        *dict.fromkeys(row["note"] for row in results["rows"] if row["note"]),
    ]
    return [ReportTable(f"Speed on {results['machine']}", _COLUMNS, cells, notes, text_columns=(0, 2))]


def _format_row(row: BenchmarkRow) -> list[str]:
    status = {True: " ok", False: " MISS", None: ""}[row["met"]]
    return [
        row["work"],
        _format_value(row["figure"]),
        row["baseline"],
        _format_value(row["baseline_figure"]),
        _format_value(row["ratio"]),
        "" if row["target"] is None else _format_value(row["target"]) + status,
    ]


def _format_value(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
