"""Matches, tournaments and replays in PettingZoo and OpenSpiel games."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arena import ArenaError
from arena.drawing.render import save
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import play_match
from arena.runtime.random_player import make_random_player
from arena.tournaments import check, leaderboard, match, tournament
from arena.tournaments.watching import replay, watch

CLASSIC_NAMES = [
    "connect_four-v3",
    "tictactoe-v3",
    "rps-v2",
    "leduc_holdem-v4",
    "texas_holdem-v4",
    "texas_holdem_no_limit-v6",
]
OPENSPIEL_NAMES = [
    *(
        "kuhn_poker",
        "leduc_poker",
        "tic_tac_toe",
        "connect_four",
        "breakthrough",
        "hex",
        "othello",
        "nim",
        "pig",
        "oware",
    ),
    *("liars_dice", "goofspiel", "matrix_rps", "matrix_pd", "backgammon", "dots_and_boxes", "phantom_ttt", "mancala"),
    *("oshi_zumo", "markov_soccer"),
]
GAMES = [
    *((f"classic/{name}", {}) for name in CLASSIC_NAMES),
    ("classic/chess-v6", {"max_moves": 30}),
    ("classic/go-v6", {"set": {"board_size": 5}}),
    *((f"mpe/{name}", {}) for name in ("simple_tag-v4", "simple_push-v3", "collect_treasure-v1")),
    ("mpe/simple_adversary-v3", {"set": ["N=3", "continuous_actions=True"]}),
    ("mpe/simple_crypto-v3", {"sides": "eve:alice,bob"}),
    ("mpe/simple_world_comm-v3", {"sides": "leadadversary,adversary:agent", "set": {"max_cycles": 4}}),
    *((f"openspiel/{name}", {}) for name in OPENSPIEL_NAMES),
]
QUICK_GAMES = (
    "classic/tictactoe-v3",
    "classic/rps-v2",
    "mpe/simple_push-v3",
    "openspiel/kuhn_poker",
    "openspiel/goofspiel",
)
PERFECT_NIM = "def act(view): return 299 + (view.observation % 4 or 1)"


def play_random_games(name, rounds, **options):
    game = load_game(name)
    game_config = make_game_config(game, game.configure({}), **options)
    return play_match(
        game_config, [make_random_player(game, game_config.rules)] * 2, 1, range(rounds), games_per_round=1
    )


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        pytest.param(name, settings, id=name, marks=() if name in QUICK_GAMES else pytest.mark.slow)
        for name, settings in GAMES
    ],
)
def test_match_of_random_players_in_library_game_stores_and_replays(game, settings, run_cli):
    report = match("random", "random", game=game, rounds=2, out="ladder", **settings)
    assert report["games"] in (2, 4) and not any(player["forfeits"] for player in report["players"])
    assert (
        leaderboard("ladder")["pairs"] == report["pairs"]
        and "ends as the stored" in run_cli("replay", "ladder", "--round=1").out
    )


@pytest.mark.parametrize("game", ["classic/tictactoe-v3", "openspiel/tic_tac_toe"])
@pytest.mark.slow
def test_random_play_in_tic_tac_toe_matches_exact_outcome_probabilities(game):
    results = play_random_games(game, 10_000, opening=0).results
    assert [(results == result).mean() for result in (1, 0, -1)] == pytest.approx(
        [737 / 1260, 8 / 63, 121 / 420], abs=0.015
    )


@pytest.mark.parametrize(("game", "value", "margin"), [("kuhn_poker", 1 / 8, 0.02), ("leduc_poker", -0.078125, 0.06)])
@pytest.mark.slow
def test_random_play_in_poker_matches_exact_value(game, value, margin):
    assert play_random_games(f"openspiel/{game}", 60_000).returns[0].mean() == pytest.approx(value, abs=margin)


@pytest.mark.slow
def test_match_of_caller_against_random_covers_exact_return(write_file):
    write_file("caller.py", "def act(view): return 0 if view.action_mask[0] else 3")
    report = match("caller.py", "random", game="classic/leduc_holdem-v4", rounds=1500)
    pair = report["pairs"][0]
    assert report["scored_by"] == "return" and pair["elo"] is report["players"][0]["elo"] is None
    assert pair["return_low"] < 7 / 12 < pair["return_high"] < 0.75 and report["players"][0]["nash"] == 1


@pytest.mark.slow
def test_tournament_with_offset_discrete_actions_stores_them_and_enforces_mask(write_file):
    write_file("perfect.py", PERFECT_NIM)
    write_file("greedy.py", "def act(view): return 302")
    report = tournament(
        ["perfect.py", "greedy.py"], game="games.py:Nim", set={"Heap": 5}, opening=0, rounds=9, out="ladder"
    )
    faulty = match("greedy.py", "greedy.py", game="games.py:Nim", set={"Heap": 4}, opening=0, rounds=1)["players"][1]
    assert faulty["fault"] == "illegal action 302: the legal ones were 300 (greedy.py, line 1)"
    assert report["pairs"][0]["wins"] == 18
    game, difference = replay("ladder", "perfect", "greedy", game="games.py:Nim")
    assert [turn.action for turns in game.turns for turn in turns.values()] == ["300", "302", "300"] and not difference


@pytest.mark.slow
def test_match_with_duplicate_games_does_not_narrow_interval(write_file):
    write_file("perfect.py", PERFECT_NIM)
    write_file("one.py", "def act(view): return 300")
    fixed = match("perfect.py", "one.py", game="games.py:Nim", opening=0)
    assert (fixed["pairs"][0]["distinct_games"], fixed["pairs"][0]["score_low"], fixed["players"][0]["elo_low"]) == (
        2,
        None,
        None,
    )
    few, many = (match("perfect.py", "one.py", game="games.py:Nim", rounds=n)["pairs"][0] for n in (100, 1000))
    assert few["distinct_games"] == many["distinct_games"] == 18
    assert many["score_high"] - many["score_low"] == pytest.approx(few["score_high"] - few["score_low"], rel=0.2)
    assert match("random", "one.py", game="games.py:Nim", opening=0)["pairs"][0]["score_low"] is not None


def test_view_after_opening_has_no_env_reference_and_starts_at_time_zero(write_file):
    write_file(
        "spy.py",
        "class Spy:\n    moves = 0\n    def act(self, view):\n"
        "        assert view.info['env'] is None and view.time == self.moves\n        self.moves += 1\n"
        "        return 300",
    )
    assert not match("spy.py", "spy.py", game="games.py:Nim", rounds=4)["players"][0]["forfeits"]


def test_match_with_departing_team_member_sums_all_rewards(write_file):
    write_file(
        "most.py",
        "class Most:\n    role_seen = None\n    def act(self, view):\n"
        "        assert self.role_seen in (None, view.role)\n        self.role_seen = view.role\n"
        "        return view.action_space.n - 1",
    )
    pair = match("most.py", "most.py", game="games.py:Relay", opening=0, rounds=2)["pairs"][0]
    assert (pair["return"], pair["b_return"], pair["reasons"]) == (4, 2, {"end": 2})


@pytest.mark.parametrize(
    "space", ["box", *(pytest.param(space, marks=pytest.mark.slow) for space in ("several", "dict", "tuple"))]
)
def test_template_player_in_each_action_space_plays_and_replays(run_cli, write_file, space):
    flags = ["--game=games.py:Bids", f"--set=space={space}"]
    run_cli("new", "mine", *flags)
    write_file("wrong.py", "def act(view): return 'up'")
    report = run_cli("tournament", "mine.py", "wrong.py", "random", *flags, "--rounds=5", "--out=ladder", "--json").json
    assert [player["forfeits"] for player in report["players"]] == [0, 0, 20] and "illegal action 'up'" in report[
        "players"
    ][2]["fault"]
    assert not any(replay("ladder", "mine", "random", round=k, game="games.py:Bids")[1] for k in range(5))


@pytest.mark.slow
def test_forfeit_in_game_scored_by_return_ranks_below_worst_play(write_file):
    write_file("worst.py", "import numpy as np\ndef act(view): return np.full((2, 2), -2)")
    write_file("quitter.py", "import numpy as np\ndef act(view): return np.full((2, 2), 3) if view.time < 2 else None")
    players = tournament(["quitter.py", "worst.py", "random"], game="games.py:Bids", rounds=20)["players"]
    assert [player["name"] for player in players] == ["random", "worst", "quitter"]


@pytest.mark.slow
def test_sprt_and_score_option_in_game_scored_by_return_find_stronger_player(write_file):
    write_file("raiser.py", "def act(view): return 2 if view.action_mask[2] else 1")
    assert match("raiser.py", "random", game="openspiel/leduc_poker", sprt=(0, 0.5))["sprt"]["verdict"] == "H1"
    assert match("random", "raiser.py", game="openspiel/leduc_poker", sprt=(0, 0.5))["sprt"]["verdict"] == "H0"
    assert match("raiser.py", "random", game="openspiel/leduc_poker", score="result")["pairs"][0]["elo"] > 0


def test_mcts_with_perfect_information_beats_random_reproducibly():
    first, second = (match("mcts", "random", game="openspiel/tic_tac_toe", rounds=20, opening=0) for _ in range(2))
    assert first == second and first["pairs"][0]["score"] > 0.85
    with pytest.raises(ArenaError, match="unknown player 'mcts'"):
        match("mcts", "random", game="openspiel/kuhn_poker")


def test_match_exceeding_max_moves_reports_truncation(run_cli):
    assert (
        "reached --max-moves 4"
        in run_cli("match", "random", "random", "--game=classic/connect_four-v3", "--max-moves=4").out
    )


def test_irreproducible_game_is_rated_and_watched_but_not_replayed(run_cli):
    flags = ["--game=games.py:Bids", "--set=chance=own"]
    assert (
        run_cli("match", "random", "random", *flags, "--out=ladder", "--json").json["pairs"][0]["return_low"]
        is not None
    )
    assert (
        "does not repeat" in run_cli("replay", "ladder", flags[0], code=2).err
        and "does not repeat" in run_cli("check", *flags).out
    )
    assert "Ended" in run_cli("watch", "random", "random", *flags).out


@pytest.mark.slow
def test_match_with_shared_state_equals_independent_game():
    shared, separate = (
        match("random", "random", game=f"games.py:{name}", rounds=30, out=name) for name in ("SharedNim", "Nim")
    )
    assert (
        shared["pairs"] == separate["pairs"] and "disturb each other" in check(game="games.py:SharedNim")["faults"][0]
    )


def test_tournament_with_game_error_stops_and_keeps_stored_games_without_forfeits(write_file, run_cli):
    write_file(
        "g.py",
        "from games import Nim\nclass Trap(Nim):\n    run = 0\n    def step(self, action):\n"
        "        self.run = self.run + 1 if action == 302 and self.heap < 60 else 0\n"
        "        assert self.run < 14\n        super().step(action)",
    )
    write_file("z.py", "def act(view): return 302 if view.action_mask[2] else 300")
    flags = ["--game=g.py", "--set=Heap=60", "--rounds=3", "--workers=1", "--out=ladder"]
    assert (
        "failed: AssertionError (g.py, line 6)" in run_cli("tournament", "random", "z.py", "z.py", *flags, code=2).err
    )
    assert leaderboard("ladder")["games"] == 12 and not any(
        player["forfeits"] for player in leaderboard("ladder")["players"]
    )


def test_ladder_of_user_game_requires_game_option_and_detects_edits(write_file, run_cli):
    write_file("g.py", "import pathlib\nfrom games import Nim as env\npathlib.Path('ran').touch()")
    match("random", "random", game="g.py", rounds=2, out="ladder")
    Path("ran").unlink()
    run_cli("leaderboard", "ladder")
    for command in (["replay", "ladder"], ["tournament", "--out=ladder"], ["site", "ladder", "--to=site"]):
        assert "name it again with --game" in run_cli(*command, code=2).err
    assert not Path("ran").exists()
    Path("games.py").write_text(Path("games.py").read_text().replace("Heap=10", "Heap=11"))
    assert "g.py has changed" in run_cli("tournament", "--out=ladder", "--game=g.py", code=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--game classic/conect_four-v3", "did you mean 'classic/connect_four-v3'"),
        ("--game openspiel/kun_poker", "did you mean 'kuhn_poker'"),
        ("--game games.py:Bids --set agents=a,b,c --sides a:b", "should name c once"),
        ("--game games.py:Nim --set heap=3", "did you mean 'Heap'"),
        ("--game games.py:Nim --opening 30", "leaves no move"),
        ("--game games.py", "several games"),
        ("--game gmes.py", "did you mean 'games.py'"),
        ("--game needs.py", "needs the package nowhere"),
        ("--game openspiel/kuhn_poker --anchor random", "no Elo"),
        ("--sides red:blue", "its own sides"),
    ],
)
def test_match_with_invalid_game_reports_cause(write_file, run_cli, flags, message):
    write_file("needs.py", "import nowhere.deep")
    assert message in run_cli("match", "random", "random", *flags.split(), code=2).err


@pytest.mark.parametrize("game", ["games.py:Nim", "classic/tictactoe-v3", "openspiel/kuhn_poker"])
def test_save_in_external_game_writes_every_format(game):
    recording = watch("random", "random", game=game, rounds=1)
    for suffix in ("png", "gif", "csv", "html"):
        save(recording, f"game.{suffix}")
    assert Image.open("game.gif").n_frames == len(recording.frames) and np.array(Image.open("game.png")).std() > 5
    rows = list(csv.DictReader(io.StringIO(Path("game.csv").read_text())))
    assert len(rows) == 2 * len(recording.turns) and rows[-1]["reason"] == recording.reason


def test_human_player_with_illegal_input_is_prompted_again(write_file, run_cli, monkeypatch):
    write_file("perfect.py", PERFECT_NIM)
    answers = iter(["7", " 300", "302"])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    out = run_cli("watch", "human", "perfect.py", "--game=games.py:Nim", "--set=Heap=5", "--opening=0").out
    assert all(
        text in out for text in ("heap: |||||", "300  301  302", "'7' is not a legal move", "human (first) wins")
    )


def test_human_player_with_hidden_information_sees_only_own_card(run_cli, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "q")
    out = run_cli("watch", "human", "random", "--game=openspiel/leduc_poker").out
    assert "human (player_0)   [K♥]" in out and "random (player_1)  [??]" in out and "Call" in out


@pytest.mark.slow
def test_match_with_factory_object_in_workers_equals_registered_game():
    from pettingzoo.classic.tictactoe.tictactoe import raw_env

    report = match("random", "random", game=lambda: raw_env(), rounds=300, workers=2)
    assert report["pairs"] == match("random", "random", game="classic/tictactoe-v3", rounds=300, workers=1)["pairs"]


def test_factory_with_unresolvable_annotations_still_suggests_setting(write_file, run_cli):
    write_file("typed.py", "from games import Nim\ndef env(Heap: Count = 5) -> AECEnv: return Nim(Heap)")
    assert "did you mean 'Heap'" in run_cli("match", "random", "random", "--game=typed.py", "--set=heap=3", code=2).err
