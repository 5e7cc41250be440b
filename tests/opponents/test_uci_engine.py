import gc
import sys
from pathlib import Path

import chess
import psutil
import pytest

from arena.errors import ArenaError
from arena.opponents import gym_env, load_player

CHESS_GAMES = ["classic/chess-v6", "openspiel/chess"]
ENGINE = """
import os, sys, time
import chess

moves, behavior, log_path = [], "", os.devnull
for line in sys.stdin:
    with open(log_path, "a") as log:
        print(os.getpid(), line.strip(), file=log)
    words = line.split()
    if words[0] == "uci":
        for name in ("Moves", "Behavior", "Log"):
            print(f"option name {name} type string default")
        print("option name Use Book type check default false")
        print("option name Skill Level type spin default 20 min 0 max 20")
        print("uciok", flush=True)
    elif words[0] == "isready":
        print("readyok", flush=True)
    elif words[0] == "setoption":
        moves = words[4:] if words[2] == "Moves" else moves
        behavior = words[4] if words[2] == "Behavior" else behavior
        log_path = words[4] if words[2] == "Log" else log_path
    elif words[0] == "position":
        board = chess.Board() if words[1] == "startpos" else chess.Board(" ".join(words[2:8]))
        for move in words[words.index("moves") + 1 :] if "moves" in words else []:
            board.push_uci(move)
    elif words[0] == "go":
        if behavior == "crash" and board.turn == chess.WHITE:
            sys.exit(3)
        if behavior == "hang":
            time.sleep(600)
        move = moves[board.ply()] if board.ply() < len(moves) else min(move.uci() for move in board.legal_moves)
        print("bestmove", "a1a8" if behavior == "illegal" else move, flush=True)
"""
# Each side captures en passant, and promotes to the piece {0}.
PROMOTION_GAME = "a2a4 h7h5 a4a5 b7b5 a5b6 h5h4 g2g4 h4g3 b6a7 g3h2 a7b8{0} h2g1{0}"
CASTLING_GAMES = [
    "e2e4 e7e5 g1f3 g8f6 f1c4 f8c5 e1g1 e8g8",
    "d2d4 d7d5 b1c3 b8c6 c1f4 c8f5 d1d2 d8d7 e1c1 e8c8",
]


@pytest.fixture(autouse=True)
def write_engine(use_empty_directory):
    Path("engine").write_text(f"#!{sys.executable}{ENGINE}")
    Path("engine").chmod(0o755)


def read_log(command):
    """Return the process id and the text of each line with `command` that the engine received."""
    lines = [line.split(" ", 1) for line in Path("engine.log").read_text().splitlines()]
    return [(int(pid), text) for pid, text in lines if text.startswith(command)]


def play_env(env, move_count):
    """Start a game in `env`, and make `move_count` moves. Return the FEN before each."""
    env.reset(seed=0)
    fens = []
    for _ in range(move_count):
        view = env.unwrapped.view()
        board = chess.Board(view.text.splitlines()[-1])
        fens.append(board.fen())
        env.step(view.legal_actions[0])
    return fens


def run_match(run_cli, engine, *options, game="openspiel/chess"):
    """Return the engine's row of the report of one round against `random`."""
    report = run_cli("match", f"bot={engine}", "random", "--game", game, "--rounds", 1, "--json", *options).json
    return next(row for row in report["players"] if row["name"] == "bot")


@pytest.mark.slow
@pytest.mark.parametrize("game", CHESS_GAMES)
@pytest.mark.parametrize("role", ["player_0", "player_1"])
def test_engine_special_moves_reach_the_expected_positions(game, role):
    for moves in [*CASTLING_GAMES, *map(PROMOTION_GAME.format, "qrbn")]:
        env = gym_env(game, opponent=f"uci:./engine,Moves={moves}", role=role)
        env.reset(seed=0)
        board = chess.Board()
        for move in moves.split():
            view = env.unwrapped.view()
            if chess.Board(view.text.splitlines()[-1]).fen() == board.fen():
                actions = {board.parse_san(name).uci(): action for action, name in view.action_names.items()}
                env.step(actions[move])
            board.push_uci(move)
        if (position := chess.Board(env.unwrapped.view().text.splitlines()[-1])).turn != board.turn:
            board.push_uci(min(move.uci() for move in board.legal_moves))
        assert position.fen() == board.fen()


def test_engine_in_two_games_receives_history_default_limit_and_new_games():
    env = gym_env("openspiel/chess", opponent="uci:./engine,log=engine.log")
    fens = play_env(env, 4)
    positions = read_log("position")
    _, last_position = positions[-1]
    start, _, moves = last_position.partition(" moves ")
    board = chess.Board() if start == "position startpos" else chess.Board(start.removeprefix("position fen "))
    history = [board.push_uci(move) and board.fen() for move in moves.split()]
    assert len(history) >= 6 and set(fens[1:]) <= set(history)
    assert [text for _, text in read_log("go")] == ["go nodes 10000"] * len(positions)
    assert len(read_log("ucinewgame")) == len(positions)
    play_env(env, 1)
    assert " moves " not in read_log("position")[len(positions)][1]
    assert len({pid for pid, _ in read_log("go")}) == 1


def test_engine_unreferenced_player_ends_its_process(wait_until):
    player = load_player("uci:./engine,Log=engine.log", "openspiel/chess")
    ((pid, _),) = read_log("isready")
    del player
    gc.collect()
    wait_until(lambda: not psutil.pid_exists(pid))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("uci:./engine,Skil=3", "'Skil': the engine takes depth, nodes, movetime, Moves, .*, Skill Level"),
        ("uci:./engine,Skill Level=21", "at most 20"),
        ("uci:./engine,Skill Level=1.5", "whole number from 0 to 20"),
        ("uci:./engine,Use Book=no", "true or false"),
        ("uci:./engine,depth=0", "depth = 0: should be a whole number"),
        ("uci:./absent", "there is no executable ./absent"),
        ("uci:true", "did not start as a UCI engine"),
        ("uci:", "needs an engine"),
    ],
)
def test_load_engine_invalid_spec_raises_with_cause(spec, message):
    with pytest.raises(ArenaError, match=message):
        load_player(spec, "openspiel/chess")


def test_load_engine_in_another_game_raises():
    with pytest.raises(ArenaError, match="or openspiel/chess, not openspiel/dark_chess"):
        load_player("uci:./engine", "openspiel/dark_chess")


def test_load_engine_without_python_chess_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "chess", None)
    with pytest.raises(ArenaError, match="pip install chess"):
        load_player("uci:./engine", "openspiel/chess")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behavior", "forfeit_count", "cause"),
    [("crash", 1, "exit code 3"), ("illegal", 2, "a1a8"), ("hang", 2, "hung for more than 2 s")],
)
def test_match_faulty_engine_forfeits_and_leaves_no_process(run_cli, wait_until, behavior, forfeit_count, cause):
    spec = f"uci:./engine,Behavior={behavior},Log=engine.log"
    row = run_match(run_cli, spec, "--move-timeout", 2, "--max-moves", 10)
    assert row["forfeits"] == forfeit_count and cause in row["fault"]
    pids = {pid for pid, _ in read_log("")}
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))


@pytest.mark.slow
def test_match_with_clocks_passes_them_to_the_engine(run_cli):
    run_match(run_cli, "uci:./engine,Log=engine.log", "--time-control", "60+2", "--move-seconds", 5, "--max-moves", 6)
    assert all(text.startswith("position fen") for _, text in read_log("position"))  # Each follows an opening.
    assert read_log("go")[0][1] == "go wtime 59970 btime 59970 winc 2000 binc 2000 movetime 3970"


@pytest.mark.slow
def test_ladder_changed_engine_binary_or_option_is_a_new_version(run_cli, monkeypatch):
    Path("bin").mkdir()
    executable = Path("engine").rename("bin/fake-engine")
    monkeypatch.setenv("PATH", str(executable.parent.resolve()), prepend=":")
    options = ["random", "--game", "openspiel/chess", "--rounds", 1, "--max-moves", 6, "--out", "ladder", "--sandbox"]
    report = run_cli("tournament", "bot=uci:fake-engine,depth=1", *options, "--json").json
    assert [row["forfeits"] for row in report["players"]] == [0, 0]
    assert "bot has changed" in run_cli("tournament", "bot=uci:fake-engine,depth=2", *options, code=2).err
    assert "uci:fake-engine,depth=1" in run_cli("tournament", "ladder:bot", *options, code=2).err
    executable.write_text(executable.read_text() + "\n")
    assert "bot has changed" in run_cli("tournament", "bot=uci:fake-engine,depth=1", *options, code=2).err


@pytest.mark.slow
@pytest.mark.parametrize("game", CHESS_GAMES)
def test_match_stockfish_beats_random_with_both_colours(run_cli, game):
    row = run_match(run_cli, "uci:stockfish,nodes=1000,Hash=1", game=game)
    assert (row["wins"], row["forfeits"]) == (2, 0)
