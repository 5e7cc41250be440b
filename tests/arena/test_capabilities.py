"""A user's game gets the behaviour of each capability that it declares, as a built-in game does."""

import pytest

from arena import ArenaError
from arena.drawing.render import save
from arena.tournaments import match
from arena.tournaments.watching import watch

# In each game, the first side wins after 12 moves.
GAMES = """
    import numpy as np
    from gymnasium.spaces import Discrete
    from arena.game import Batch, Ending, Game, Seen, Step

    MOVE_COUNT = 12

    class CountingBatch(Batch):
        def __init__(self, size):
            self.move_counts = np.zeros(size, np.int64)

        def start(self, slots, numbers, key):
            self.move_counts[slots] = 0

        def view(self, role, kinds, slots):
            return Seen(self.move_counts[slots])

        def command(self, role, actions, slots):
            pass

        def advance(self, slots):
            self.move_counts[slots] += 1
            return Step({}, slots[self.move_counts[slots] == MOVE_COUNT])

        def ending(self, slots):
            return Ending(results=np.ones(len(slots)))

    class CountingGame(Game):
        sides = {"first": ("first",), "second": ("second",)}

        def spaces(self, rules, role, kinds):
            return Discrete(MOVE_COUNT + 1), Discrete(2)

        def open(self, rules, size):
            return CountingBatch(size)

    class NoOpenings(CountingGame):
        supports_openings = False

    class ShapedRewards(CountingGame):
        has_shaped_rewards = True

    class UnknownPlayers(CountingGame):
        builtin_players = "duell"

    class UnknownRenderer(CountingGame):
        renderer = "frame"

    class Timed(CountingGame):
        def get_frame_time(self, rules, frame):
            return 1.5

        def describe_ending(self, rules, reason, winner, loser):
            return f"{winner} outlasted {loser}."
"""


@pytest.fixture(autouse=True)
def write_games(write_file):
    write_file("games.py", GAMES)


def play_match(game, **settings):
    return match("a=random", "b=random", game=game, rounds=2, workers=1, **settings)


def test_match_with_default_capabilities_has_an_opening():
    assert play_match("games.py:CountingGame")["opening"] > 0


def test_match_without_supports_openings_has_none_and_rejects_the_flag():
    game = "games.py:NoOpenings"
    assert play_match(game)["opening"] == 0
    with pytest.raises(ArenaError, match="opening"):
        play_match(game, opening=2)


def test_match_with_shaped_rewards_rejects_scoring_by_return():
    assert play_match("games.py:CountingGame", score="return")["scored_by"] == "return"
    with pytest.raises(ArenaError, match="scored by result"):
        play_match("games.py:ShapedRewards", score="return")


def test_match_with_unknown_builtin_players_raises():
    with pytest.raises(ArenaError, match="did you mean 'duel'"):
        play_match("games.py:UnknownPlayers")


def test_recording_with_default_capabilities_counts_moves():
    recording = watch("a=random", "b=random", game="games.py:CountingGame", rounds=1)
    assert recording.verdict.endswith("after 12 moves")
    assert recording.times == list(range(13))
    assert not recording.explanation


def test_recording_of_game_with_clock_and_explanation_uses_both():
    recording = watch("a=random", "b=random", game="games.py:Timed", rounds=1)
    assert recording.verdict.endswith("at 1.5 s")
    assert recording.explanation == "a (first) outlasted b (second)."


def test_save_with_unknown_renderer_raises():
    recording = watch("a=random", "b=random", game="games.py:UnknownRenderer", rounds=1)
    with pytest.raises(ArenaError, match="did you mean 'frames'"):
        save(recording, "game.csv")
