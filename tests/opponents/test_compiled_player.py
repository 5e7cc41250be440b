import textwrap
from pathlib import Path

import pytest

import arena
from arena.opponents import load_player
from arena.tournaments import match
from arena.tournaments.watching import watch

HUNTER = (Path(__file__).parents[2] / "tournaments/bench/hunter.py.txt").read_text()
IMPORTS = "import enum, random, arena\nimport numpy as np\nfrom arena.duel import Action, steer\n"


def add_compiled_decorator(source):
    return source.replace("def act", "import arena\n@arena.compiled\ndef act")


@pytest.mark.slow
def test_match_of_manuals_hunter_over_several_blocks_is_identical_when_compiled(write_file):
    write_file("plain/hunter.py", HUNTER)
    write_file("compiled/hunter.py", add_compiled_decorator(HUNTER))
    plain, compiled = (
        match(f"{directory}/hunter.py", "pursuit", rounds=1100, workers=1, out=f"{directory}-out")
        for directory in ("plain", "compiled")
    )
    assert plain == compiled and plain["players"][0]["name"] == "hunter"


@pytest.mark.slow
def test_compiled_player_with_state_and_chance_is_recompiled_after_helper_edit(write_file):
    source = """
        import helper
        class Mode(enum.IntEnum):
            WAIT = 0
            MOVE = 1
        @arena.compiled
        def act(view, state=Mode.WAIT):
            line = (view.foe.position - view.me.position) / view.range
            if view.time > helper.get_delay(view) and abs(np.linalg.norm(line) - 1) < 1e-3:
                state = Mode.MOVE
            return Action.STEADY if state == Mode.WAIT else int(view.chance * 7), state
    """
    write_file("bot.py", IMPORTS + textwrap.dedent(source))
    for seconds in (2, 4):
        write_file("helper.py", f"SECONDS = {seconds}\ndef get_delay(view): return SECONDS")
        turns = [turn["red"] for turn in watch("bot.py", "straight", rounds=1).turns]
        assert [turn.state for turn in turns[: seconds + 2]] == ["wait"] * (seconds + 1) + ["move"]
        assert len({turn.action for turn in turns}) > 3


@pytest.mark.slow
def test_compiled_player_with_undefined_annotations_plays(write_file):
    source = """
        def pursue(view: View) -> Number: return steer(view, view.foe.position - view.me.position)
        @arena.compiled
        def act(view: View) -> Number: return pursue(view)
    """
    report = match(write_file("bot.py", IMPORTS + textwrap.dedent(source)), "straight", rounds=4)
    assert report["games"] == 8 and not any(player["forfeits"] for player in report["players"])


def test_compiled_player_of_evasion_calls_manoeuvre_and_steer(write_file):
    body = (
        "return manoeuvre(-9, 90) if view.role == 'agent' and len(view.observation) == 28 else steer(view, (0, 0, 1))"
    )
    write_file("bot.py", add_compiled_decorator(f"from arena.evasion import manoeuvre, steer\ndef act(view): {body}"))
    env = arena.parallel_env("evasion")
    env.reset(seed=0)
    view = env.view("target")
    assert load_player("bot.py", "evasion").pilot()(env.view("agent")) == arena.evasion.manoeuvre(-9, 90)
    assert load_player("bot.py", "evasion", "target").pilot()(view) == arena.evasion.steer(view, (0, 0, 1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return int(view.rnage)", r"did you mean 'range'\? \(bot.py, line 7\)"),
        ("view.me.position[2] = 0", r"cannot be changed.*line 7"),
        ("return undefined_function(view)", r"undefined_function is not defined.*line 7"),
        ("return 0.5", r"whole number.*bot.py"),
        ("return random.randrange(7)", "view.chance"),
    ],
)
def test_load_player_with_unsupported_code_raises_one_short_line(write_file, body, message):
    write_file("bot.py", f"{IMPORTS}@arena.compiled\ndef act(view):\n    x = 1\n    {body}")
    with pytest.raises(arena.ArenaError, match=message) as error_info:
        load_player("bot.py")
    assert len(str(error_info.value)) < 160


@pytest.mark.slow
def test_compiled_player_with_illegal_actions_forfeits_same_games_for_any_worker_count(write_file):
    write_file(
        "bot.py", add_compiled_decorator("def act(view): return 9 if view.range < 1510 and view.time == 0 else 0")
    )
    serial, parallel = (match("bot.py", "random", rounds=1500, workers=workers) for workers in (1, 2))
    assert serial == parallel and 0 < sum(player["forfeits"] for player in serial["players"]) < 100


def test_load_player_with_compiled_player_in_external_game_raises(write_file):
    with pytest.raises(arena.ArenaError, match="built-in games"):
        load_player(write_file("bot.py", add_compiled_decorator("def act(view): return 0")), "classic/tictactoe-v3")
