"""What each kind of player sees in a user's wrapper around a built-in game."""

import shutil

import pytest

from arena import ArenaError
from arena.agents.champions import champion
from arena.opponents.loader import load_in_process
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import play_match
from arena.tournaments import match, tournament

WRAPPERS = """
    import arena
    from gymnasium import spaces
    from pettingzoo.utils import BaseParallelWrapper

    class Mapped(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            observations, infos = self.env.reset(seed, options)
            return self.map_observations(observations), infos
        def step(self, actions):
            observations, *rest = self.env.step(actions)
            return self.map_observations(observations), *rest

    class Sliced(Mapped):
        def observation_space(self, agent): return spaces.Box(-5, 5, (4,))
        def map_observations(self, observations): return {role: vector[:4] for role, vector in observations.items()}

    class Zeroed(Mapped):
        def map_observations(self, observations):
            is_visible = self.unwrapped.view("red").time < self.hidden_from
            return {role: vector * is_visible for role, vector in observations.items()}

    def plain(game="duel"): return BaseParallelWrapper(arena.parallel_env(game))
    def sliced(): return Sliced(arena.parallel_env("duel"))
    def zeroed(hidden_from=0):
        env = Zeroed(arena.parallel_env("duel", time_limit=10))
        env.hidden_from = hidden_from
        return env
"""


@pytest.fixture(autouse=True)
def write_wrappers_and_checkpoint(use_empty_directory, write_file):
    write_file("wrappers.py", WRAPPERS)
    shutil.copy(champion.get_path(load_game("duel")), "mine.safetensors")


def play_zeroed_duel(hidden_from, spec, monkeypatch=None):
    """Return the result against `straight` and, with `monkeypatch`, whether each observation was non-zero."""
    game = load_game("wrappers.py:zeroed", {"hidden_from": hidden_from})
    game_config = make_game_config(game, game.configure({}))
    players = [load_in_process(name, game, game_config.rules, "red") for name in (spec, "straight")]
    is_visible = []
    if monkeypatch:
        policy_type = type(players[0].create_instance())
        act = policy_type.act

        def record_and_act(self, view):
            is_visible.append(bool(view.observation.any()))
            return act(self, view)

        monkeypatch.setattr(policy_type, "act", record_and_act)
    return play_match(game_config, players, 0, [0], games_per_round=1), is_visible


@pytest.mark.parametrize(
    ("spec", "hidden_from", "visible_count"),
    [("mine.safetensors", 0, 0), ("mine.safetensors", 3, 3), ("champion", 0, 10), ("champion", 3, 10)],
)
def test_checkpoint_in_hiding_wrapper_sees_through_it_only_if_built_in(spec, hidden_from, visible_count, monkeypatch):
    result, is_visible = play_zeroed_duel(hidden_from, spec, monkeypatch)
    assert not result.forfeits
    assert is_visible == [True] * visible_count + [False] * (10 - visible_count)


def test_user_checkpoint_in_wrapper_with_other_observation_space_is_refused():
    game = load_game("wrappers.py:sliced")
    with pytest.raises(ArenaError, match=r"other observations or actions.*\(4,\)"):
        load_in_process("mine.safetensors", game, game.configure({}), "red")


def test_compiled_player_in_hiding_wrapper_is_refused_or_forfeits_when_hidden(write_file):
    write_file("compiled.py", "import arena\n@arena.compiled\ndef act(view): return int(view.range > 500)")
    with pytest.raises(ArenaError, match="compiled"):
        play_zeroed_duel(0, "compiled.py")
    assert not play_zeroed_duel(10, "compiled.py")[0].forfeits
    result, _ = play_zeroed_duel(9, "compiled.py")
    assert [forfeit.player_index for forfeit in result.forfeits] == [0]


@pytest.mark.slow
def test_tournament_in_wrapper_runs_builtin_players_and_limits_users_to_its_observation(write_file, run_cli):
    run_cli("new", "template")
    write_file("plain.py", "def act(view): return len(view.observation)")
    entrants = ["expert", "champion", "template.py", "mine.safetensors", "straight"]
    players = tournament(entrants, game="wrappers.py:plain", rounds=10, out="ladder")["players"]
    assert players[-1]["name"] == "straight"
    assert not any(player["forfeits"] for player in players)
    assert "from above" in run_cli("replay", "ladder", "--game=wrappers.py:plain").out
    players = tournament(["expert", "template.py", "plain.py"], game="wrappers.py:sliced", rounds=3)["players"]
    assert [player["forfeits"] for player in players] == [0, 0, 12]
    assert "unknown field 'me'" in players[2]["fault"]
    assert match("champion", "straight", game="wrappers.py:sliced", rounds=3)["pairs"][0]["score"] > 0.6
    assert (
        match("expert", "pn", game="wrappers.py:plain", set={"game": "evasion"}, rounds=20)["pairs"][0]["score"] > 0.6
    )
