import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from arena import ArenaError
from arena.agents import train
from arena.agents.inference import checkpoint
from arena.agents.settings import TrainSettings
from arena.game_names import FLIGHT_GAMES
from arena.registry import load_game
from arena.runtime.ranks import rank_results
from arena.tournaments import study
from arena.tournaments.settings import StudySettings
from arena.tournaments.studies.statistics import (
    NON_NEGATIVE_BOUNDS,
    apply_holm_correction,
    compute_area_under_curve,
    compute_interquartile_mean,
    compute_mean,
    find_convergence,
    run_welch_test,
)
from arena.tournaments.studies.study_config import Study

DESIGN = """
    seeds = 2
    steps = 640
    rounds = 10
    against = "random"
    [train]
    games = 32
    batch_size = 32
    hidden = [8]
    evaluate_rounds = 1
    [arms."[red]<b>=1,2"]
    [arms.twin]
"""


@pytest.mark.slow
def test_study_with_identical_arms_reports_no_difference_and_resumes(write_file, run_cli):
    write_file("s.toml", DESIGN)
    out = run_cli("study", "s.toml", "--out=study").out
    assert "[red]<b>=1,2" in out and "cannot tell them apart" in Path("study/report.md").read_text()
    assert [row["steps"] for row in csv.DictReader(Path("study/results.csv").read_text().splitlines())] == ["640"] * 4
    assert Path("study/curves.png").exists() and Path("study/curves.csv").exists()

    modification_times = {path: path.stat().st_mtime_ns for path in Path("study/runs").rglob("*.safetensors")}
    resumed = study("s.toml", out="study")
    assert all(path.stat().st_mtime_ns == modification_time for path, modification_time in modification_times.items())
    assert resumed["comparisons"][0]["difference"] == 0 and len(resumed["round_robin"]["players"]) == 4
    with pytest.raises(ArenaError, match="other steps"):
        study("s.toml", out="study", steps=320)


@pytest.mark.slow
def test_evasion_study_with_paper_preset_writes_report():
    document = study("evasion", preset="paper", episodes=1, seeds=1, quick=True, out="study", workers=1)
    assert [run["episodes"] for run in document["runs"]] == [1] * 3
    report = Path("study/report.md").read_text()
    assert all(text in report for text in ("97.3", "cannot be compared", "game-scenario-4.png"))


@pytest.mark.parametrize("game", FLIGHT_GAMES)
def test_paper_preset_uses_one_game_and_episode_budget(game):
    settings = TrainSettings.from_mapping(Study(game, StudySettings(preset="paper")).arms["DQN"].resolved[0])
    assert (settings.games, settings.steps, settings.episodes) == (1, None, {"duel": 1000, "evasion": 30_000}[game])


def test_study_with_several_errors_lists_all(write_file, run_cli):
    write_file("s.toml", "[arms.a]\nalgo = 'dqm'\n[arms.b]\nseed = 3\nopponent = 'nobody'\n[tests.t]\nflor = 1")
    err = run_cli("study", "s.toml", code=2).err
    assert all(
        text in err
        for text in ("arms.a: unknown learner", "arms.b: seed", "arms.b: unknown player", "tests.t: unknown")
    )


@pytest.mark.parametrize(("game", "steps", "seeds"), [("duel", 23_000_000, 10), ("evasion", 4_000_000, 5)])
def test_repaired_preset_keeps_papers_hyperparameters_and_budget(game, steps, seeds):
    paper, repaired = (Study(game, StudySettings(preset=preset)) for preset in ("paper", "repaired"))
    paper_settings, repaired_settings = (preset.arms["DQN"].resolved[0] for preset in (paper, repaired))
    table = (
        "hidden",
        "batch_size",
        "buffer_size",
        "lr",
        "lr_end",
        "gamma",
        "tau",
        "target_every",
        "optimiser",
        "n_step",
    )
    assert [repaired_settings[key] for key in table] == [paper_settings[key] for key in table]
    assert (repaired_settings["steps"], len(repaired.seeds)) == (steps, seeds)


@pytest.mark.parametrize("name", ["duel-ablation", "evasion-ablation"])
def test_ablation_arms_are_distinct_and_evaluated_identically(name):
    resolved = [arm.resolved[0] for arm in Study(name, StudySettings()).arms.values()]
    assert len({json.dumps(stage) for stage in resolved}) == len(resolved) == 8
    assert len({json.dumps([stage["yardstick"], stage["evaluate_set"]]) for stage in resolved}) == 1


GRID_DESIGN = """
    seeds = 1
    steps = 640
    rounds = 4
    against = "random"
    pictures = ["other opponent"]
    [train]
    games = 32
    batch_size = 32
    hidden = [8]
    evaluate_rounds = 1
    [tests.usual]
    [tests."other opponent"]
    against = "circle"
    starts = "paper"
    [arms.slow]
    set.decision_interval = 2
    [arms.grid]
    lr = [0.001, 0.01]
    opponent = ["pursuit", "expert"]
    [arms.staged]
    [[arms.staged.stages]]
    opponent = "straight"
    steps = 160
    [[arms.staged.stages]]
    set.starts = "paper"
"""


@pytest.mark.slow
def test_study_with_grids_stages_and_decision_intervals_uses_one_evaluation_opponent(write_file):
    document = study(write_file("s.toml", GRID_DESIGN), out="study", workers=1)
    runs = {run["arm"]: run for run in document["runs"]}
    assert list(runs) == ["slow", "grid (lr 0.001)", "grid (lr 0.01)", "staged"]
    assert {name for run in runs.values() for row in run["curve"] for name in row["scores"]} == {"random"}
    assert [row["steps"] for row in runs["staged"]["curve"]] == list(range(0, 641, 32))
    second = json.loads(Path("study/runs/staged/seed-0/run.json").read_text())["settings"]
    assert (second["steps"], second["set"]["starts"], second["evaluate_set"]["starts"]) == (480, "paper", "wide")
    assert checkpoint.read_checkpoint(Path(second["start_from"]))[1].steps == 160
    assert document["opponents"] == {"usual": "random", "other opponent": "circle"} and document["one_start"] == [
        "other opponent"
    ]
    report = Path("study/report.md").read_text()
    assert "one fixed start" in report and len(document["round_robin"]["players"]) == 3
    assert Path("study/results.svg").read_text().count("<svg") == 1 and Path("study/curves.pdf").stat().st_size


@pytest.mark.slow
def test_study_resumed_after_defaults_change_keeps_stored_settings(write_file, monkeypatch):
    first = study(write_file("s.toml", DESIGN), out="study", seeds=1, workers=1)
    monkeypatch.setitem(load_game("duel").learning, "default", {"n_step": 5})  # as a later release might
    assert len(study("s.toml", out="study", seeds=2, workers=1)["runs"]) == 2 * len(first["runs"])
    assert json.loads(Path("study/runs/twin/seed-1/run.json").read_text())["settings"]["n_step"] == 2
    with pytest.raises(ArenaError, match="other defaults for n_step"):
        study(write_file("s.toml", DESIGN + "[arms.late]"), out="study")


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ("lr = []", "empty list"),
        ("lr = [0.1, 0.1]", "listed twice"),
        ("stages = 3", "list of tables"),
        ("stages = [{steps = 700}, {}]", "take 700 steps"),
        ("stages = [{}, {hidden = [4]}]", "hidden cannot change"),
        ("stages = [{}, {set = {observation = 'paper'}}]", "cannot change"),
        ("yardstick = 'expert'", "set by the study"),
        ("set.decision_interval = 2\n[tests.t]\nagainst = 'champion'", "decision_interval"),
    ],
)
def test_study_with_invalid_arm_raises_before_training(write_file, arm, message):
    with pytest.raises(ArenaError, match=message):
        study(write_file("s.toml", DESIGN + arm), out="study")
    assert not Path("study").exists()


def test_grid_with_list_of_lists_expands_list_valued_setting(write_file):
    arm = "hidden = [[4], [4, 4]]\nset.start_speed = [100, 200]\nset.floor = [0, 100]"
    assert list(Study(write_file("s.toml", DESIGN + arm), StudySettings()).arms)[1:3] == [
        "twin (hidden 4, floor 0)",
        "twin (hidden 4, floor 100)",
    ]


@pytest.mark.slow
def test_reports_mark_untrained_checkpoint_fixed_initial_state_and_unconverged_seed(write_file, run_cli, monkeypatch):
    scores = iter([[1, 1], [-1, -1]])  # The first evaluation is won, and the last is lost.

    def play_match(*_):
        results = np.array(next(scores))
        return SimpleNamespace(
            results=results, ranks=rank_results(results), returns=np.array([results, -results], float)
        )

    with monkeypatch.context() as patch:
        patch.setattr("arena.agents.training.evaluator.Evaluator._play_match", play_match)
        out = run_cli("train", "--steps=64", "--games=32", "--opponent=random", "--set=starts=paper", "--out=run").out
    assert "UNTRAINED" in out and "(one start)" in out
    continued = train(start_from="run", steps=640, games=32, batch_size=32, evaluate_rounds=1, out="on")
    assert continued["updated"]
    assert not continued["untrained"] and not continued["one_start"]

    study(write_file("s.toml", DESIGN), out="study", workers=1)
    for seed, wins in enumerate(([0, 1, 1, 1, 1], [0, 0, 0, 0, 0])):
        stored = json.loads((path := Path(f"study/runs/twin/seed-{seed}/result.json")).read_text())
        rows = [
            stored["result"]["curve"][0] | {"steps": 160 * index, "wins": win_rate, "loss": 0.1 if index else None}
            for index, win_rate in enumerate(wins)
        ]
        stored["result"] |= {"curve": rows, "best": rows[0 if seed else -1]}
        path.write_text(json.dumps(stored))
    twin = study("s.toml", out="study", workers=1)["arms"][1]
    assert (twin["converged_seeds"], twin["converged_steps"], twin["untrained"]) == (1, (320 + 640) / 2, 1)
    assert all(text in Path("study/report.md").read_text() for text in ("over 480", "untrained one"))


@pytest.mark.slow
def test_study_with_clock_applies_it_to_opponent_of_test(write_file, run_cli):
    write_file("timed.py", "def act(view):\n    assert view.clock.move_seconds is None\n    return 0\n")
    design = DESIGN.replace("seeds = 2", "seeds = 1") + '[tests.usual]\n[tests.timed]\nagainst = "timed.py"'
    arguments = ["--move-seconds=30", "--workers=1", "--out=study", "--json"]
    runs = run_cli("study", write_file("s.toml", design), *arguments).json["runs"]
    assert [run["tests"]["timed"]["wins"] for run in runs] == [1, 1]  # The opponent forfeits only under a clock.


def test_study_with_budget_below_warm_up_marks_run_as_not_updated(write_file):
    design = DESIGN.replace("seeds = 2", "seeds = 1") + "batch_size = 4096"
    runs = study(write_file("s.toml", design), out="study", workers=1)["runs"]
    assert [(run["arm"], run["updated"]) for run in runs] == [("[red]<b>=1,2", True), ("twin", False)]
    assert runs[1]["untrained"]
    assert "before the first update in runs of: twin." in Path("study/report.md").read_text()


def test_statistics_across_seeds_match_worked_examples():
    assert compute_mean("x", [1, 2, 3, None], NON_NEGATIVE_BOUNDS) == pytest.approx(
        {"x": 2, "x_low": 0, "x_high": 2 + 4.302653 / 3**0.5}
    )
    assert run_welch_test([1, 2, 3], [5, 6, 7]) == pytest.approx(
        {"difference": -4, "t": -(24**0.5), "p": 0.00805}, abs=1e-5
    )
    holm = apply_holm_correction([{"p": p} for p in (0.04, 0.01, None, 0.03)])
    assert [test["p_holm"] for test in holm] == [0.06, 0.03, None, 0.06]
    assert [test["told_apart"] for test in holm] == [False, True, False, False]
    interquartile_mean = compute_interquartile_mean("x", [0, 0.1, 0.4, 0.5, 0.6, 0.7, 1, 1])
    assert (
        interquartile_mean["x"] == pytest.approx(0.55)
        and 0 < interquartile_mean["x_low"] < 0.55 < interquartile_mean["x_high"] < 1
    )
    curve = [{"wins": wins, "steps": index} for index, wins in enumerate([0, 0.2, 0.5, 0.8, 0.8, 0.8, 0.8])]
    assert find_convergence(curve)["steps"] == 4 and find_convergence([{"wins": 0.01}] * 5) is None
    assert compute_area_under_curve(curve, "steps", "wins") == pytest.approx(3.5 / 6)
