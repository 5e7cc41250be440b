"""What a release stored must open in every later one. Add a sample for each new version, and never remake one."""

import json
import shutil
from pathlib import Path

import pytest

from arena import ArenaError
from arena.agents import train
from arena.agents.champions import champion, veteran
from arena.tournaments import history, leaderboard, match, study, tournament
from arena.tournaments.watching import replay


@pytest.fixture(autouse=True)
def copy_samples():
    for version_directory in (Path(__file__).parents[1] / "stored").iterdir():
        shutil.copytree(version_directory, ".", dirs_exist_ok=True)


def read_expected_report(path):
    report = json.loads(Path(path).read_text(), parse_float=lambda text: pytest.approx(float(text)))
    for player in report["players"]:  # These reports predate the key.
        game_count = player["wins"] + player["draws"] + player["losses"]
        player["mean_rank"] = pytest.approx(2 - (player["wins"] + player["draws"] / 2) / game_count)
    return report


def read_training_seconds(run_directory):
    return json.loads(Path(run_directory, "result.json").read_text())["result"]["seconds"]


def find_pair(report, *names):
    return next(pair for pair in report["pairs"] if {pair["a"], pair["b"]} == set(names))


@pytest.mark.parametrize("game", ["duel", "evasion"])
def test_stored_ladder_of_format_1_keeps_results_and_replays(game):
    expected = read_expected_report(f"{game}.json")
    report = leaderboard(game)
    for pair, expected_pair in zip(report["pairs"], expected["pairs"], strict=True):
        assert (pair["points"], pair["reasons"]) == (expected_pair["points"], expected_pair["reasons"])
        for round_index in range(report["rounds"]):
            assert replay(game, pair["a"], pair["b"], round=round_index)[1] is None


def test_stored_ladder_of_format_1_accepts_new_entrant():
    assert len(tournament(["circle"], out="duel")["players"]) == 3


@pytest.mark.parametrize(("run_directory", "optimiser"), [("study/runs/a/seed-0", "adam"), ("run", "soap")])
def test_stored_run_plays_and_resumes_with_its_optimiser(run_directory, optimiser):
    assert match(run_directory, "random", rounds=2)["games"] == 4
    train(out=run_directory, resume=True, steps=96)
    run = train(out=run_directory, resume=True, steps=128)
    assert [row["steps"] for row in run["curve"]] == [0, 32, 64, 96, 128]
    assert run["settings"]["optimiser"] == optimiser


def test_stored_study_is_not_trained_again():
    seconds = read_training_seconds("study/runs/a/seed-0")
    assert study("study.toml", out="study")["runs"][0]["seconds"] == seconds


def test_stored_ladder_with_versions_and_knockout_keeps_report_history_and_replays():
    assert leaderboard("ladder") == read_expected_report("ladder.json")
    assert replay("ladder", "bot", "expert")[1] is None
    assert replay("ladder", stage=1)[1] is None
    assert [row["status"] for row in history("ladder")["history"] if row["name"] == "bot"] == ["replaced", "playing"]


@pytest.mark.slow
def test_stored_ladder_with_copies_plays_new_entrant_from_them():
    report = tournament(["circle"], out="ladder")
    assert not any(player["forfeits"] or player["missing"] for player in report["players"])


def test_stored_run_of_external_game_plays_and_resumes():
    assert match("noughts", "random", game="classic/tictactoe-v3", rounds=2)["games"] == 4
    assert train(out="noughts", resume=True, steps=128)["steps"] == 128


def test_stored_ladder_with_previous_champion_keeps_it_until_replaced(monkeypatch):
    with monkeypatch.context() as previous_release:
        previous_release.setattr(champion, "get_path", veteran.get_path)
        match("champion", "random", rounds=2, out="champion-2")
    for ladder_directory in ("champion-1", "champion-2"):
        stored_pair = leaderboard(ladder_directory)["pairs"][0]
        report = tournament(["champion", "random", "circle"], out=ladder_directory)
        assert find_pair(report, "champion", "random")["endings"] == stored_pair["endings"]
        assert "--replace" in report["passed_over"]["champion"]
        expected_pair = match("champion=veteran", "circle", rounds=report["rounds"])["pairs"][0]
        assert find_pair(report, "champion", "circle")["endings"] == expected_pair["endings"]
        tournament(["champion"], out=ladder_directory, replace="champion")
        assert "passed_over" not in tournament(["champion"], out=ladder_directory)


def test_stored_study_with_stages_resumes():
    assert len(study("stages.toml", out="stages", workers=1)["runs"][0]["curve"]) == 3


def test_stored_ladder_with_lookahead_player_replays_and_accepts_new_entrant():
    assert leaderboard("searching")["games"] == 2
    assert replay("searching")[1] is None
    report = tournament(["circle"], out="searching", workers=1)
    assert "lookahead:seed-0" in {player["name"] for player in report["players"]}


def test_stored_ladder_with_random_and_mcts_replays_and_continues_with_both_unchanged():
    assert leaderboard("spiel")["games"] == 4
    for round_index in range(2):
        for swap in (False, True):
            assert replay("spiel", "random", "mcts", round=round_index, swap=swap)[1] is None
    assert tournament(out="spiel", rounds=3)["games"] == 6
    report = tournament(["random", "mcts"], out="spiel", rounds=4)
    assert report["games"] == 8
    assert "passed_over" not in report
    versions = [(row["name"], row["version"], row["games"]) for row in history("spiel")["history"]]
    assert versions == [("random", 1, 8), ("mcts", 1, 8)]


def test_stored_ladder_with_played_on_forfeits_keeps_report_and_replays():
    expected = read_expected_report("bids.json")
    assert any(player["forfeits"] for player in expected["players"])
    assert leaderboard("bids") == expected
    assert replay("bids", forfeit="faulty", game="dice.py")[1] is None
    assert tournament(game="dice.py", out="bids", rounds=6, workers=1)["games"] == 36


def test_stored_ladder_with_edited_game_data_raises():
    Path("stake.json").write_text("4")
    with pytest.raises(ArenaError, match=r"stake\.json"):
        tournament(game="dice.py", out="bids", rounds=6, workers=1)


def test_stored_ladder_with_anchor_keeps_anchor():
    assert leaderboard("anchored")["anchor"] == "circle"


def test_stored_run_with_role_input_plays_and_resumes():
    assert match("bidder", "random", game="dice.py", rounds=2, workers=1)["games"] == 4
    run = train("dice.py", out="bidder", resume=True, steps=128)
    assert run["steps"] == 128
    assert run["settings"]["identify_roles"]


def test_stored_study_with_role_input_is_not_trained_again():
    seconds = read_training_seconds("roles/runs/a/seed-0")
    assert study("roles.toml", out="roles", workers=1)["runs"][0]["seconds"] == seconds
