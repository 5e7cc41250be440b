"""A study's files: the Markdown report with its plots, and its results as JSON and CSV."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from arena.drawing.charts import IntervalPoint, Line, draw_intervals, draw_panels, encode_figure
from arena.drawing.render import save
from arena.file_io import format_csv, write_atomically, write_versioned_json
from arena.tournaments.reporting.export import escape_markdown, format_markdown
from arena.tournaments.studies.study_config import Study, make_slug
from arena.tournaments.studies.study_directory import STUDY_FORMAT
from arena.tournaments.studies.tables import make_study_tables
from arena.tournaments.watching import watch

Row = dict[str, Any]
_RUN_COLUMNS = ("arm", "seed", "steps", "episodes", "seconds", "converged_steps", "converged_episodes")
_TRAILING_COLUMNS = ("area", "untrained")
_CURVE_COLUMNS = ("steps", "episodes", "seconds", "loss", "return", "win_rate", "wins", "score")
_IMAGE_FORMATS = ("png", "svg", "pdf")


def write_report(study: Study, document: Row) -> None:
    """Write study.json, the CSV files, the plots and report.md into the study's output directory."""
    output_directory = study.output_directory
    runs = document["runs"]
    write_versioned_json(output_directory / "study.json", STUDY_FORMAT, document)
    _write_csv_files(output_directory, runs)
    for name, figure in (("results", _draw_results(document)), ("curves", _draw_curves(document))):
        for image_format in _IMAGE_FORMATS:
            write_atomically(output_directory / f"{name}.{image_format}", encode_figure(figure, image_format))
    sections = [
        "## Results\n\nEach seed, and their mean with its interval.\n\n![results](results.png)",
        "## Curves\n\nThe mean over the seeds, in a band from the lowest to the highest.\n\n![curves](curves.png)",
    ]
    for name in study.design.pictures:
        test = study.tests[name]
        run = runs[0]
        pair = study.order_players(f"{run['arm']}={run['player']}", test)
        game = watch(*pair, **study.game_settings, set=test.rules | run["pace"], target=study.target, rounds=1)
        save(game, output_directory / f"game-{make_slug(name)}.png", force=True)
        sections.append(f"## A game: {escape_markdown(name)}\n\n![{make_slug(name)}](game-{make_slug(name)}.png)")
    write_atomically(
        output_directory / "report.md",
        format_markdown(make_study_tables(document))[1:] + "\n" + "\n\n".join(sections) + "\n",
    )


def _write_csv_files(output_directory: Path, runs: list[Row]) -> None:
    metric_names = list(next(iter(runs[0]["tests"].values())))
    results = (
        [*(run[key] for key in _RUN_COLUMNS), name, *test.values(), *(run[key] for key in _TRAILING_COLUMNS)]
        for run in runs
        for name, test in run["tests"].items()
    )
    write_atomically(
        output_directory / "results.csv",
        format_csv([[*_RUN_COLUMNS, "test", *metric_names, *_TRAILING_COLUMNS], *results]),
    )
    rows = ([run["arm"], run["seed"], *(row[key] for key in _CURVE_COLUMNS)] for run in runs for row in run["curve"])
    write_atomically(output_directory / "curves.csv", format_csv([["arm", "seed", *_CURVE_COLUMNS], *rows]))


def _draw_results(study: Row) -> Figure:
    test = study["tests"][0]
    key = "return" if study["scored_by"] == "return" else "wins"
    points = [
        IntervalPoint(
            f"{arm['name']} ({arm['untrained']} untrained)" if arm["untrained"] else arm["name"],
            arm["tests"][test][key],
            arm["tests"][test][f"{key}_low"],
            arm["tests"][test][f"{key}_high"],
            [run["tests"][test][key] for run in study["runs"] if run["arm"] == arm["name"]],
        )
        for arm in study["arms"]
    ]
    return draw_intervals(f"{key} against {study['against']}: {test}", points, is_rate=key == "wins")


def _draw_curves(study: Row) -> Figure:
    unit = next(iter(study["budget"]))
    key = "wins"
    metric_label = "win rate"
    if study["scored_by"] == "return":
        key = "score"
        metric_label = "return"
    titles = {
        key: f"{metric_label} against {study['against']}",
        "return": "return in its own training games",
        "loss": "loss",
    }
    panels = {
        title: [_make_line(arm, study["runs"], unit, key) for arm in study["arms"]] for key, title in titles.items()
    }
    return draw_panels(panels, unit)


def _make_line(arm: Row, runs: list[Row], unit: str, key: str) -> Line:
    arm_curves = [run["curve"] for run in runs if run["arm"] == arm["name"]]
    curves = [np.array([(row[unit], row[key]) for row in curve], float) for curve in arm_curves]
    values_by_seed = np.array([np.interp(curves[0][:, 0], *curve.T) for curve in curves])
    label = arm["name"] if arm["is_comparable"] else f"{arm['name']} (against its own opponents)"
    return Line(
        label, curves[0][:, 0], values_by_seed.mean(axis=0), (values_by_seed.min(axis=0), values_by_seed.max(axis=0))
    )
