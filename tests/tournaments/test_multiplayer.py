"""Matches, ladders and replays of games that have more than two sides."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

from arena import ArenaError
from arena.opponents import gym_env
from arena.tournaments import check, history, leaderboard, match, tournament
from arena.tournaments.transitions import write_transitions
from arena.tournaments.watching import replay, step_through, watch

BIDS = '''
    import numpy as np
    from gymnasium.spaces import Box, Discrete

    import arena
    from arena.chance import uniform


    class Rules(arena.Settings):
        noise: int = 0
        unequal: bool = False
        names_ranks: bool = True


    class Bids(arena.Game):
        """Each side bids twice, at once. The highest total of bids and luck is first."""

        rules = Rules
        independent = True
        sides = {f"seat_{index}": (f"seat_{index}",) for index in range(SEATS)}

        def spaces(self, rules, role, kinds):
            return Box(0, 99, (1,), np.int64), Discrete(4 + rules.unequal * self.roles.index(role))

        def open(self, rules, size):
            return BidBatch(self.roles, rules, size)


    class BidBatch(arena.Batch):
        def __init__(self, roles, rules, size):
            self.roles = roles
            self.rules = rules
            self.totals = np.zeros((len(roles), size))
            self.bids = np.zeros((len(roles), size))
            self.moves = np.zeros(size, int)

        def start(self, slots, episodes, key):
            self.moves[slots] = 0
            for index in range(len(self.roles)):
                self.totals[index, slots] = np.floor(self.rules.noise * uniform(key, episodes * 64 + index))

        def view(self, role, kinds, slots):
            return arena.Seen(np.full((len(slots), 1), self.roles.index(role)))

        def command(self, role, actions, slots):
            self.bids[self.roles.index(role), slots] = actions

        def advance(self, slots):
            self.totals[:, slots] += self.bids[:, slots]
            self.moves[slots] += 1
            is_over = self.moves[slots] == 2
            return arena.Step(dict(zip(self.roles, self.totals[:, slots] * is_over)), slots[is_over])

        def ending(self, slots):
            return arena.Ending(ranks=-self.totals[:, slots].T if self.rules.names_ranks else None)
'''
PLAYERS = """
    import os

    def bid(view, level=0):
        return level

    def broken(view):
        if view.time:
            raise ValueError("no second bid")
        return 3

    def spy(view):
        with open(os.environ["SPY_LOG"], "a") as log:
            print(os.getpid(), view.role, file=log)
        return 0
"""


@pytest.fixture
def write_game(write_file):
    """Return a function that writes the game for some seats, and returns the settings that play it quickly."""
    write_file("players.py", PLAYERS)

    def write_game(seat_count=3, **settings):
        name = write_file(f"bids{seat_count}.py", BIDS.replace("SEATS", str(seat_count)))
        return {"game": name, "set": settings, "opening": 0}

    return write_game


def make_bidders(**levels):
    return [f"{name}=players.py:bid,level={level}" for name, level in levels.items()]


def get_rows(report):
    return {row["name"]: row for row in report["players"]}


def count_results(report):
    return {(pair["a"], pair["b"]): (pair["wins"], pair["draws"], pair["losses"]) for pair in report["pairs"]}


def test_match_with_tied_sides_counts_exact_draws_and_mean_ranks(write_game):
    report = match(*make_bidders(top=3, x=1, y=1, low=0), rounds=2, workers=1, **write_game(4))
    assert (report["games"], report["rounds"], report["side_count"], report["tables"]) == (8, 2, 4, 1)
    assert count_results(report) == {
        **dict.fromkeys([("top", "x"), ("top", "y"), ("top", "low"), ("x", "low"), ("y", "low")], (8, 0, 0)),
        ("x", "y"): (0, 8, 0),
    }
    rows = get_rows(report)
    assert [rows[name]["mean_rank"] for name in ("top", "x", "y", "low")] == [1, 2.5, 2.5, 4]
    assert [(rows[name]["rank"], rows[name]["firsts"]) for name in ("top", "x", "y")] == [(1, 8), (2, 0), (2, 0)]
    assert rows["x"]["elo"] == pytest.approx(rows["y"]["elo"])
    assert rows["top"]["nash"] is None


def test_match_with_forfeit_ranks_forfeiter_last_and_plays_on_for_the_others(write_game):
    settings = write_game(names_ranks=False)
    report = match("players.py:broken", *make_bidders(b=1, c=0), rounds=2, workers=1, out="ladder", **settings)
    rows = get_rows(report)
    assert (rows["broken"]["forfeits"], rows["broken"]["mean_rank"], rows["broken"]["return"]) == (6, 3, 0)
    assert [(rows[name]["return"], rows[name]["mean_rank"]) for name in "bc"] == [(2, 1), (0, 2)]
    assert [pair["reasons"] for pair in report["pairs"]] == [{"forfeit": 6}, {"forfeit": 6}, {"tablemate's forfeit": 6}]
    recording, mismatch = replay("ladder", "b", rotation=2, game=settings["game"])
    assert mismatch is None
    assert (recording.names, recording.ranks, len(recording.turns)) == (["c", "broken", "b"], (2, 3, 1), 2)


@pytest.mark.slow
def test_match_with_versus_gives_each_seat_its_own_process(write_game, monkeypatch):
    monkeypatch.setenv("SPY_LOG", str(Path("spy.log").absolute()))
    report = match("random", versus=["players.py:spy"], rounds=1, workers=1, **write_game())
    assert get_rows(report)["spy"]["games"] == 6
    assert sum(count_results(report)["random", "spy"]) == 6
    decisions = {tuple(line.split()) for line in Path("spy.log").read_text().splitlines()}
    assert len(decisions) == len({pid for pid, _ in decisions}) == 6


@pytest.mark.slow
def test_match_with_many_sides_rotates_through_every_seat(write_game):
    report = match("bid=players.py:bid,level=3", versus=["random"], rounds=1, workers=1, out="ladder", **write_game(16))
    assert report["games"] == 16
    seats = [replay("ladder", "bid", rotation=index, game="bids16.py")[0].names.index("bid") for index in range(16)]
    assert seats == list(range(16))


@pytest.mark.slow
def test_match_in_three_player_kuhn_poker_covers_exact_return(write_file):
    write_file(
        "bettor.py", "import numpy as np\nclass Bettor:\n batched = True\n def act(self, v): return v.slot * 0 + 1"
    )
    settings = {"game": "openspiel/kuhn_poker", "set": {"players": 3}, "rounds": 2000, "workers": 1}
    bettor = get_rows(match("bettor.py", "a=random", "b=random", **settings))["bettor"]
    assert bettor["return_low"] < 13 / 24 < bettor["return_high"] < bettor["return_low"] + 0.2


def test_tournament_in_another_order_of_entry_gives_the_same_ratings(write_game):
    names = [f"{name}=random" for name in "abcde"]
    first, second = (tournament(order, rounds=5, workers=1, **write_game(noise=3)) for order in (names, names[::-1]))
    assert first["tables"] == 10
    assert first["players"] == second["players"]
    assert {row["games"] for row in first["players"]} == {6 * 3 * 5}


def test_tournament_with_late_and_dropped_entrants_keeps_the_other_tables(write_game, run_cli):
    settings = {"rounds": 2, "workers": 1, "out": "ladder", **write_game(noise=3)}

    def list_games():
        output = run_cli("leaderboard", "ladder", "--format=games").out
        return {
            (row["a"], row["b"], row["seat_3"], row["round"], row["side"])
            for row in csv.DictReader(io.StringIO(output))
        }

    assert tournament([f"{name}=random" for name in "bcde"], **settings)["games"] == 24
    earlier_games = list_games()
    report = tournament(["a=random"], **settings)
    assert (report["tables"], len(report["pairs"])) == (8, 10)
    assert earlier_games == {game for game in list_games() if "a" not in game}
    assert tournament(**settings) == report == leaderboard("ladder")
    assert {row["name"]: row["games"] for row in history("ladder")["history"]}["a"] == 24
    report = tournament(drop=["b"], **settings)
    assert len(report["pairs"]) == 6
    assert not any(row["missing"] for row in report["players"])


@pytest.mark.slow
def test_tournament_with_baseline_fills_the_other_seats(write_game):
    players = make_bidders(strong=3, weak=0)
    report = tournament(players, versus=make_bidders(base=1), rounds=2, workers=1, **write_game(names_ranks=False))
    assert count_results(report) == {("strong", "base"): (12, 0, 0), ("weak", "base"): (0, 0, 12)}
    rows = get_rows(report)
    assert (rows["strong"]["return"], rows["weak"]["return"], rows["base"]["baseline"]) == (6, 0, True)


@pytest.mark.slow
def test_tournament_with_unequal_spaces_gives_versus_the_other_sides_in_turn(write_game):
    settings = write_game(unequal=True)
    report = tournament(make_bidders(a=0, b=3), versus=make_bidders(x=1, y=5), rounds=3, workers=1, **settings)
    assert [(row["name"], row["role"]) for row in report["players"]] == [
        ("b", "seat_0"),
        ("a", "seat_0"),
        ("x", "seat_1"),
        ("y", "seat_2"),
    ]
    assert (report["games"], count_results(report)["x", "y"]) == (6, (0, 0, 6))


@pytest.mark.slow
def test_watch_with_rotation_moves_every_player_on(write_game):
    players = make_bidders(z=2, y=0, x=2)
    recording = watch(*players, rotation=1, rounds=1, **write_game())
    assert (recording.names, recording.ranks) == (["x", "z", "y"], (1, 1, 3))
    assert recording.verdict == "x (seat_0) and z (seat_1) win after 2 moves"
    assert [recording.get_outcome(role) for role in recording.game.roles] == ["draw", "draw", "loss"]


@pytest.mark.slow
def test_step_through_with_human_and_versus_asks_only_for_its_seat(write_game):
    roles = []
    *_, recording = step_through(
        "human",
        versus=["players.py:bid"],
        ask=lambda prompt: roles.append(prompt.role) or 3,
        rotation=2,
        **write_game(),
    )
    assert (roles, recording.ranks) == (["seat_2"] * 2, (2, 2, 1))


@pytest.mark.slow
def test_replay_with_loss_finds_game_behind_the_named_rival(write_game):
    settings = write_game()
    match(*make_bidders(a=3, b=2, c=1), rounds=1, workers=1, out="ladder", **settings)
    assert replay("ladder", "b", "a", loss="b", game=settings["game"])[0].ranks == (1, 2, 3)
    with pytest.raises(ArenaError, match="no played game of b and c that b lost"):
        replay("ladder", "b", "c", loss="b", game=settings["game"])
    arrays = write_transitions("ladder", "b", "b.npz", game=settings["game"])
    assert (arrays["observations"].ravel().tolist(), set(arrays["outcomes"])) == ([1, 1, 2, 2, 0, 0], {-1})


@pytest.mark.slow
@pytest.mark.parametrize("role", [None, "seat_2"])
def test_check_with_three_sides_plays_against_random_in_every_other_seat(write_game, role):
    result = check("bid=players.py:bid,level=3", role=role, rounds=2, workers=1, **write_game(unequal=bool(role)))
    assert (result["player"], result["forfeits"], result["repeatable"], result["leaks"]) == ("bid", 0, True, False)
    assert get_rows(result)["bid"]["role"] == role


def test_gym_env_with_three_sides_draws_each_seat_and_reports_its_outcome(write_game):
    env = gym_env(write_game()["game"], "players.py:bid,level=1", seat_1="players.py:bid,level=3")
    outcomes = {}
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        env.step(2)
        _, reward, terminated, _, info = env.step(2)
        assert (reward, terminated) == (4, True)
        outcomes[int(observation[0])] = info["outcome"]
    assert outcomes == {0: "loss", 1: "win", 2: "loss"}


@pytest.mark.parametrize(
    ("command", "seat_count", "message"),
    [
        (
            "match random random",
            3,
            "takes 3 players in bids3.py, not 2: add more, or fill the other seats, as in --versus",
        ),
        ("match random random random random", 3, "not 4"),
        ("watch random random", 3, "--versus"),
        ("tournament a=random b=random", 3, "--versus"),
        ("match random random random --sprt 0 10", 3, "--sprt compares two players head to head"),
        ("tournament random random random --knockout 2", 3, "--knockout is a bracket of two-player matches"),
        ("watch random --versus random --rotation 3", 3, "has rotations 0 to 2"),
        ("check", 33, "33 sides, over the limit of 32"),
    ],
)
def test_command_with_unsuitable_sides_names_the_cause(write_game, run_cli, command, seat_count, message):
    error = run_cli(*command.split(), "--game", write_game(seat_count)["game"], code=2).err
    assert message in " ".join(error.split())


def test_match_with_results_for_three_sides_asks_for_ranks(write_file):
    source = BIDS.replace("SEATS", "3").replace("ranks=-self.totals[:, slots].T", "results=np.ones(len(slots))")
    with pytest.raises(ArenaError, match=r"Ending\.results is for two sides, and it has 3"):
        match("random", versus=["random"], game=write_file("game.py", source), workers=1)


@pytest.mark.parametrize(
    ("game", "sides", "expected"),
    [
        ("mpe/simple_spread-v4", None, [["agent_0"], ["agent_1"], ["agent_2"]]),
        ("mpe/simple_crypto-v3", None, [["eve_0"], ["bob_0"], ["alice_0"]]),
        (
            "openspiel/euchre",
            "player_1,player_3:player_0,player_2",
            [["player_0", "player_2"], ["player_1", "player_3"]],
        ),
    ],
)
@pytest.mark.slow
def test_external_game_with_many_agents_groups_them_into_sides(game, sides, expected):
    description = check(game=game, sides=sides)
    assert list(description["sides"].values()) == expected
    assert np.isfinite(description["random_play"]["returns"]).sum() == len(expected)
