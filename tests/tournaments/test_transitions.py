from pathlib import Path

import numpy as np
import pytest

from arena.tournaments import match, tournament
from arena.tournaments.transitions import write_transitions

FORFEITING_PLAYER = """
    def act(view):
        action = int(abs(view.observation[0]) * 1e4) % 7
        return None if view.time == 9 and view.slot % 2 else action
"""


@pytest.mark.slow
def test_replay_player_with_forfeits_writes_decisions_in_game_order(write_file, run_cli):
    players = [write_file("bot.py", FORFEITING_PLAYER), "expert", "random"]
    report = tournament(players, rounds=5, out="ladder", set={"reward": "sparse"})
    bot = next(player for player in report["players"] if player["name"] == "bot")
    assert bot["forfeits"]
    Path("bot.py").unlink()

    assert "decisions of bot" in run_cli("replay", "ladder", "--player=bot", "--to=bot.npz").out

    arrays = np.load("bot.npz")
    assert (arrays["actions"] == (abs(arrays["observations"][:, 0]) * 1e4).astype(int) % 7).all()
    assert arrays["masks"].all()
    assert arrays["games"][arrays["dones"]].tolist() == list(range(20))
    outcomes = arrays["outcomes"][arrays["dones"]]
    assert ((outcomes == 1).sum(), (outcomes == -1).sum()) == (bot["wins"], bot["losses"])
    assert arrays["rewards"].sum() == bot["wins"] - bot["losses"] + bot["forfeits"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--player=bot", "--to=existing.npz"], "exists"),
        (["--player=bto", "--to=new.npz"], "mean 'bot'"),
        (["--to=new.npz"], "--player"),
    ],
)
def test_replay_player_with_invalid_arguments_exits_with_error(run_cli, arguments, expected_message):
    match("bot=pursuit", "random", rounds=1, out="ladder")
    Path("existing.npz").touch()
    assert expected_message in run_cli("replay", "ladder", *arguments, code=2).err


@pytest.mark.parametrize("game", ["classic/tictactoe-v3", "openspiel/kuhn_poker"])
def test_write_transitions_in_turn_based_game_credits_rewards_until_next_decision(game):
    pair = match("a=random", "b=random", game=game, rounds=40, out="ladder", workers=1)["pairs"][0]
    arrays = write_transitions("ladder", "b", "b.npz")
    assert arrays["masks"][np.arange(len(arrays["actions"])), arrays["actions"]].all()
    assert not arrays["rewards"][~arrays["dones"]].any()
    assert (np.sign(arrays["rewards"]) == arrays["outcomes"])[arrays["dones"]].all()
    assert (arrays["rewards"] > 0).sum() == pair["losses"] > 0


def test_write_transitions_in_evasion_gives_each_role_its_own_rows():
    match("expert", "pn5", game="evasion", rounds=3, out="ladder")
    agent, interceptor, target = (
        write_transitions("ladder", name, f"{name}.npz") for name in ("expert", "pn5", "level")
    )
    assert (agent["outcomes"] == -interceptor["outcomes"]).all()
    assert agent["masks"].shape[1] == 169
    assert set(interceptor["actions"]) == {11}
    assert set(target["actions"]) == {136}
