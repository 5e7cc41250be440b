"""`--openings` and `arena check --positions`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from arena import ArenaError
from arena.tournaments import check, leaderboard, match, tournament
from arena.tournaments.watching import replay, watch

GAME = "openspiel/connect_four"
BOOK = "3 3 4\n0\n6 5 4 3 2 1\n"
LEFTMOST = "def act(view):\n    return int(view.action_mask.argmax())\n"


def list_opening_actions(recording):
    return [turn.action for move in recording.turns for turn in move.values() if turn.is_opening]


@pytest.mark.slow
def test_check_positions_counts_unacceptable_actions(write_file, run_cli):
    write_file("left.py", LEFTMOST)
    write_file("positions.txt", "# title\n; 0\n3 ; 1 2\n\n0 0 0 0 0 0 ; 1  # column 0 is full\n3 3 ; 3\n")
    arguments = ["check", "left.py", "--game", GAME, "--positions", "positions.txt"]
    result = run_cli(*arguments, "--json").json
    assert (result["positions"], result["errors"], result["error_rate"]) == (4, 2, 0.5)
    assert (result["error_rate_low"], result["error_rate_high"]) == pytest.approx((0.150, 0.850), abs=1e-3)
    assert result["error_lines"][0] == {"line": 3, "action": 0, "name": "o0", "acceptable": [1, 2], "fault": None}
    assert "50.0%, with a 95% interval of 15.0% to 85.0%" in run_cli(*arguments).out


def test_check_positions_with_repeated_lines_keeps_interval(write_file):
    write_file("positions.txt", "3 ; 0 1 2 3 4 5 6\n" * 600)
    result = check("random", game=GAME, positions="positions.txt")
    assert (result["positions"], result["distinct_positions"], result["errors"]) == (600, 1, 0)
    assert result["error_rate_high"] == pytest.approx(0.793, abs=1e-3)


def test_check_positions_with_role_skips_other_side(write_file):
    write_file("positions.txt", "3 ; 3\n3 3 ; 3\n2 ; 3\n")
    result = check("random", game=GAME, positions="positions.txt", role="player_1")
    assert (result["positions"], result["skipped_positions"]) == (2, 1)


@pytest.mark.slow
def test_check_positions_gives_each_position_a_new_player_and_counts_faults(write_file, run_cli):
    source = """
        class Player:
            call_count = 0
            def act(self, view):
                self.call_count += 1
                assert self.call_count == 1 and view.time == 0
                stone_count = sum(map(view.text.count, "xo"))
                return 6 // stone_count
    """
    write_file("counter.py", source)
    write_file("positions.txt", "0 ; 6\n0 1 ; 3\n; 0\n0 1 2 ; 2\n")
    result = run_cli("check", "counter.py", "--game", GAME, "--positions", "positions.txt", "--json", code=1).json
    assert (result["errors"], result["forfeits"]) == (1, 1)
    assert result["fault"].startswith("line 3: ZeroDivisionError")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 ; 3\n\n0 0 0 0 0 0 0 ; 1\n", "line 3: at move 7, illegal action 0: the legal ones were 1, 2"),
        ("3 7 ; 3\n", "line 1: at move 2, illegal action 7"),
        ("0 1 0 1 0 1 0 ; 1\n", "line 1: the game ends at move 7"),
        ("3 ; 3\n3 3\n", "line 2: it has no acceptable actions"),
        ("3 ; 9\n", "line 1: after the `;`, illegal action 9"),
        ("moves ; best\n3 ; 3\n", "line 1: .* illegal action 'moves'.* begin it with #"),
        ("3;3;4\n", "line 1: it has more than one `;`"),
        ("# nothing\n", "holds no positions"),
    ],
)
def test_check_positions_with_invalid_line_raises_with_its_number(write_file, text, message):
    with pytest.raises(ArenaError, match=message):
        check("random", game=GAME, positions=write_file("positions.txt", text))


@pytest.mark.parametrize(
    ("game", "content", "expected"),
    [
        (GAME, "\ufeff3,\t3, 4;;\r\n;;\r\n".encode(), ["x3", "o3", "x4"]),
        (GAME, b"X3 o3 4 ; 1", ["x3", "o3", "x4"]),
        ("openspiel/tic_tac_toe", b"x(1,1),o(0,0)", ["x(1,1)", "o(0,0)"]),
        ("openspiel/chess", b"1. e4 f6 2.d1h5 g6 # a check", ["e4", "f6", "Qh5+", "g6"]),
        ("openspiel/go(board_size=5)", b'B a1 "W b2" B PASS', ["B a1", "W b2", "B PASS"]),
    ],
)
def test_watch_with_openings_in_any_notation_plays_them(game, content, expected):
    Path("book.txt").write_bytes(content)
    recording = watch("random", "random", game=game, openings="book.txt", rounds=1, max_moves=6)
    assert [turn.name for move in recording.turns for turn in move.values() if turn.is_opening] == expected


def test_ladder_with_openings_replays_and_continues_without_file(write_file):
    tournament(["a=random", "b=random"], game=GAME, openings=write_file("book.txt", BOOK), rounds=2, out="ladder")
    Path("book.txt").unlink()
    shutil.move("ladder", "moved")
    continued = tournament(rounds=5, out="moved")
    for round_index, swap in [(0, False), (1, True), (2, False), (4, True)]:
        recording, mismatch = replay("moved", "a", "b", round=round_index, swap=swap)
        assert mismatch is None
        assert list_opening_actions(recording) == BOOK.splitlines()[round_index % 3].split()
    direct = tournament(["a=random", "b=random"], game=GAME, openings=write_file("book.txt", BOOK), rounds=5)
    assert continued["pairs"] == direct["pairs"] == leaderboard("moved")["pairs"]


def test_ladder_with_other_openings_raises(write_file):
    match("random", "random", game=GAME, openings=write_file("book.txt", "3 3\n"), rounds=1, out="ladder")
    match("random", "random", openings=write_file("names.txt", "# The same.\nx3 o3\n"), rounds=1, out="ladder")
    with pytest.raises(ArenaError, match="other openings"):
        match("random", "random", openings=write_file("book.txt", "3 4\n"), out="ladder")


@pytest.mark.slow
def test_match_with_repeated_openings_keeps_interval(write_file):
    players = write_file("a.py", LEFTMOST), write_file("b.py", LEFTMOST.replace("argmax()", "nonzero()[0][-1]"))
    settings = {"game": GAME, "openings": write_file("book.txt", BOOK), "workers": 1}
    once, repeated = (match(*players, rounds=rounds, **settings)["pairs"][0] for rounds in (3, 90))
    assert repeated["distinct_games"] == 6
    assert (repeated["score_low"], repeated["score_high"]) == pytest.approx((once["score_low"], once["score_high"]))


def test_openings_in_simultaneous_game_take_one_action_for_each_role(write_file):
    settings = {"game": "openspiel/oshi_zumo", "rounds": 2}
    recording = watch("random", "random", openings=write_file("book.txt", "0 0\n1 2 4 3\n"), round=1, **settings)
    assert [[turn.action for turn in move.values()] for move in recording.turns[:2]] == [["1", "2"], ["4", "3"]]
    assert len(list_opening_actions(recording)) == 4
    with pytest.raises(ArenaError, match="line 1: its last move has no action for player_1"):
        match("random", "random", openings=write_file("book.txt", "1 2 4\n"), **settings)


def test_openings_in_game_with_chance_keep_each_rounds_deal(write_file):
    settings = {"game": "openspiel/kuhn_poker", "rounds": 6}
    book = write_file("book.txt", "Bet\n")
    deals = [
        [watch("random", "random", round=index, **settings, **options).frames[0].text for index in range(6)]
        for options in ({}, {"openings": book})
    ]
    assert deals[0] == deals[1]
    assert len(np.unique(deals[0])) > 1


def test_openings_that_chance_makes_illegal_raise(write_file):
    settings = {"game": "openspiel/backgammon", "rounds": 1, "max_moves": 5}
    (first_turn,) = watch("random", "random", **settings).turns[0].values()
    with pytest.raises(ArenaError, match="line 2 of the openings cannot be played in every round"):
        match("random", "random", openings=write_file("book.txt", f"# A title\n{first_turn.action}\n"), **settings)


def test_config_file_resolves_openings_from_its_directory(write_file, run_cli):
    write_file("course/book.txt", BOOK)
    write_file("course/match.toml", f'game = "{GAME}"\nopenings = "book.txt"\nrounds = 3\n')
    report = run_cli("match", "random", "random", "--config", "course/match.toml", "--json").json
    assert (report["opening"], report["openings"]) == (0, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"game": GAME, "opening": 2}, "pass only one"), ({"game": GAME, "max_moves": 3}, "line 1: .* --max-moves 3")],
)
def test_openings_with_conflicting_setting_raise(write_file, settings, message):
    with pytest.raises(ArenaError, match=message):
        match("random", "random", openings=write_file("book.txt", BOOK), **settings)
