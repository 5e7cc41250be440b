"""`View.text`, `View.legal_actions` and `View.action_names`, and names as actions."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from arena.duel import Action
from arena.errors import ArenaError
from arena.opponents import gym_env, load_player
from arena.tournaments import match

WHITE_ROLES = {"classic/chess-v6": "player_0", "openspiel/chess": "player_1"}
BLACK_ROLES = {"classic/chess-v6": "player_1", "openspiel/chess": "player_0"}
CHESS_GAMES = list(WHITE_ROLES)
START_FEN = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"
CARD_GAME = """
import gymnasium
import numpy as np

import arena
from arena.game import Frame


class Cards(arena.Game):
    sides = {"left": ("left",), "right": ("right",)}
    independent = True

    def spaces(self, rules, role, kinds):
        return gymnasium.spaces.Discrete(100), gymnasium.spaces.Discrete(3, start=1)

    def open(self, rules, size):
        return CardBatch()


class CardBatch(arena.Batch):
    def start(self, slots, episodes, key):
        pass

    def view(self, role, kinds, slots):
        return arena.Seen(np.full(len(slots), {"left": 17, "right": 42}[role]))

    def command(self, role, actions, slots):
        pass

    def advance(self, slots):
        return arena.Step({}, slots)

    def name_action(self, role, action, slot):
        return ["fold", "raise", "raise"][action - 1]

    def draw(self, slot, *, picture, role=None):
        return Frame(TEXT)
"""


def start_env(game, role=None):
    env = gym_env(game, role=role or ("red" if game == "duel" else "player_0"), opponent="random").unwrapped
    env.reset(seed=0)
    return env


def count_forfeits(report):
    return {player["name"]: player["forfeits"] for player in report["players"]}


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("game", CHESS_GAMES)
def test_view_in_chess_has_fen_and_san_names(game):
    view = start_env(game, WHITE_ROLES[game]).view()
    assert view.text.splitlines()[-1] == START_FEN
    assert view.legal_actions == np.flatnonzero(view.action_mask).tolist() == list(view.action_names)
    assert sorted(view.action_names.values()) == sorted(
        [f"{file}{rank}" for file in "abcdefgh" for rank in "34"] + ["Na3", "Nc3", "Nf3", "Nh3"]
    )


@pytest.mark.parametrize("game", CHESS_GAMES)
@pytest.mark.parametrize("name", ["Nf6", "g8f6", " Nf6\n"])
def test_pilot_returning_name_for_black_moves_that_piece(game, name):
    role = BLACK_ROLES[game]
    env = start_env(game, role)
    env.step(load_player(lambda view: name, game, role).pilot()(env.view()))
    assert env.view().text.splitlines()[-1].startswith("rnbqkb1r/pppppppp/5n2/")


@pytest.mark.parametrize("game", CHESS_GAMES)
def test_view_read_after_later_moves_is_unchanged(game):
    env = start_env(game, WHITE_ROLES[game])
    view = env.view()
    env.step(view.legal_actions[0])
    assert env.view().text.splitlines()[-1] != START_FEN
    assert view.text.splitlines()[-1] == START_FEN
    assert "Nf3" in view.action_names.values()


def test_view_in_duel_has_fields_and_action_names():
    view = start_env("duel").view()
    assert view.action_names == {action.value: action.name for action in Action}
    fields = dict(line.split(": ") for line in view.text.splitlines())
    assert float(fields["me.speed"]) == pytest.approx(view.me.speed, abs=0.01)
    assert load_player(lambda view: "ROLL_LEFT").pilot()(view) == Action.ROLL_LEFT


def test_simulation_view_has_each_copys_text_and_step_takes_names():
    future = start_env("openspiel/tic_tac_toe").view().simulate(2)
    future.step({"player_0": ["x(0,0)", "x(1,1)"]})
    view = future.view("player_1")
    assert view.text == ["x..\n...\n...", "...\n.x.\n..."]
    assert view.legal_actions == [[1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 2, 3, 5, 6, 7, 8]]
    assert view.action_names[1][0] == "o(0,0)"


@pytest.mark.parametrize(
    ("text_expression", "expected"),
    [('"left 17, right 42"', "17"), ('f"{role} holds 17" if role else "left 17, right 42"', "left holds 17")],
)
def test_text_with_hidden_information_uses_draw_only_if_it_depends_on_role(write_file, text_expression, expected):
    view = start_env(write_file("cards.py", CARD_GAME.replace("TEXT", text_expression)), "left").view()
    assert view.text == expected
    assert view.action_names == {1: "fold", 2: "raise", 3: "raise"}


@pytest.mark.parametrize(
    ("name", "problem"),
    [("raise", "ambiguous action 'raise', which names the actions 2, 3"), ("Fold", "illegal action")],
)
def test_pilot_returning_invalid_name_raises_with_legal_names(write_file, name, problem):
    game = write_file("cards.py", CARD_GAME.replace("TEXT", "None"))
    with pytest.raises(ArenaError, match=f"{problem}.*the legal names were 'fold', 'raise', 'raise'"):
        load_player(lambda view: name, game).pilot()(start_env(game, "left").view())


def test_text_under_hiding_wrapper_omits_the_inner_rendering(write_file):
    write_file(
        "fog.py",
        """
        from pettingzoo.classic.chess.chess import raw_env
        from pettingzoo.utils import BaseWrapper

        class Declared(raw_env):
            metadata = raw_env.metadata | {"perfect_information": True}

        class Fog(BaseWrapper):
            def observe(self, agent):
                observation = self.env.observe(agent)
                return observation | {"observation": observation["observation"] & False}

        def env():
            return Fog(Declared())
        """,
    )
    view = start_env("fog.py").view()
    assert "False" in view.text
    assert "True" not in view.text
    assert view.action_names == {action: str(action) for action in view.legal_actions}


@pytest.mark.slow
def test_hosted_player_gets_own_observation_string_also_from_kept_views(write_file, tmp_path):
    write_file(
        "reader.py",
        f"""
        import json

        class Reader:
            first_view = None

            def act(self, view):
                if self.first_view is None:
                    self.first_view = view
                    return 0
                views = [self.first_view, view]
                with open({str(tmp_path / "seen.jsonl")!r}, "a") as file:
                    print(json.dumps([[view.text, view.info["text"], view.action_names] for view in views]), file=file)
                return "Bet"
        """,
    )
    report = match("reader.py", "random", game="openspiel/kuhn_poker", rounds=20, workers=1)
    assert count_forfeits(report) == {"reader": 0, "random": 0}
    games = read_json_lines("seen.jsonl")
    assert len(games) > 3
    names = {"0": "Pass", "1": "Bet"}
    for first, second in games:
        card = first[1]
        assert [first, second] == [[f"{card}11", card, names], [f"{card}12", f"{card}pb", names]]


@pytest.mark.slow
def test_batched_player_returning_one_unknown_name_forfeits_only_that_game(write_file, run_cli):
    write_file(
        "names.py",
        """
        class Names:
            batched = True

            def act(self, view):
                return ["Ke9" if slot == 0 else names[min(names)] for slot, names in zip(view.slot, view.action_names)]
        """,
    )
    arguments = ["--game", "classic/chess-v6", "--rounds", 3, "--opening", 0, "--max-moves", 4, "--workers", 1]
    result = run_cli("match", "names.py", "random", *arguments, "--json")
    assert count_forfeits(result.json) == {"names": 1, "random": 0}
    assert "illegal action 'Ke9': the legal names were 'a3', 'a4', 'Na3'" in result.out
    assert "'h4'" in result.out


@pytest.mark.slow
def test_program_gets_text_fields_only_after_requesting_them(write_file, tmp_path):
    write_file(
        "program.py",
        f"""
        import json, sys

        for line in sys.stdin:
            games = json.loads(line)["games"]
            with open({str(tmp_path / "seen.jsonl")!r}, "a") as file:
                print(json.dumps([games[0].get("text"), games[0].get("legal_actions")]), file=file)
            if "text" in games[0]:
                reply = {{"actions": [game["action_names"][str(game["legal_actions"][0])] for game in games]}}
            else:
                reply = {{"fields": ["text", "legal_actions", "action_names"]}}
            print(json.dumps(reply), flush=True)
        """,
    )
    program = f"program=exec:{sys.executable} program.py"
    report = match(program, "random", game="openspiel/tic_tac_toe", rounds=2, opening=0, workers=1)
    assert count_forfeits(report) == {"program": 0, "random": 0}
    assert read_json_lines("seen.jsonl")[:2] == [[None, None], ["...\n...\n...", list(range(9))]]


@pytest.mark.slow
def test_match_with_failing_draw_raises_only_if_a_player_reads_text(write_file):
    game = write_file("cards.py", CARD_GAME.replace("TEXT", "1 / 0"))
    write_file("keeper.py", "views = []\ndef act(view):\n    views.append(view)\n    return 1")
    write_file("reader.py", "def act(view):\n    return len(view.text)")
    assert count_forfeits(match("keeper.py", "random", game=game, rounds=2, workers=1))["keeper"] == 0
    with pytest.raises(ArenaError, match="failed to describe a position: ZeroDivisionError"):
        match("reader.py", "random", game=game, rounds=2, workers=1)
