"""PGN, LaTeX and heat maps."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from arena.tournaments import leaderboard, tournament

NAMES = ["a_b & 50%", r"\input{x}$x$", "[*]--#^~<>|"]


@pytest.fixture
def ladder():
    players = dict(zip(NAMES, ["mcts,simulations=50", "random", "random"], strict=True))
    return tournament(players, game="openspiel/tic_tac_toe", rounds=5, workers=1, out="ladder")


def test_latex_format_escapes_names(ladder, run_cli):
    text = run_cli("leaderboard", "ladder", "--format=latex").out
    assert r"& a\textunderscore{}b \& 50\% &" in text
    assert r"& \textbackslash{}input\{x\}\$x\$ &" in text
    assert r"& {[}{*}]-{}-\#\textasciicircum{}\textasciitilde{}\textless{}\textgreater{}\textbar{} &" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_format_compiles_without_packages(ladder, run_cli):
    body = "".join(
        run_cli("leaderboard", "ladder", "--format=latex", *flags).out for flags in ([], ["--player", NAMES[2]])
    )
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=True).stdout
    assert "Output written on paper.pdf" in log


@pytest.mark.slow
def test_heat_map_has_each_name_and_score(ladder, run_cli):
    leaderboard("ladder", to="cross.svg")
    texts = [element.text for element in ElementTree.parse("cross.svg").findall(".//{*}text")]
    assert [texts.count(name) for name in NAMES] == [2, 2, 2]
    for pair in ladder["pairs"]:
        assert {f"{100 * pair['score']:.0f}", f"{100 * (1 - pair['score']):.0f}"} <= set(texts)
    run_cli("leaderboard", "ladder", "--to=cross.pdf")
    assert Path("cross.pdf").read_bytes().startswith(b"%PDF")
    assert "exists" in run_cli("leaderboard", "ladder", "--to=cross.pdf", code=2).err
    assert ".pdf" in run_cli("leaderboard", "ladder", "--to=cross.jpg", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "settings"), [("openspiel/chess", {}), ("openspiel/chess", {"chess960": True}), ("classic/chess-v6", {})]
)
def test_pgn_is_read_by_python_chess_with_same_moves_and_result(write_file, run_cli, game, settings):
    pgn = pytest.importorskip("chess.pgn")
    source = """
        def act(view):
            names = list(view.action_names.values())
            special = [name for mark in ("#", "O-O", "=") for name in names if mark in name]
            return special[0] if special else names[int(view.chance * len(names))]
        """
    players = {"one": write_file("mater.py", source), "two": "mater.py"}
    tournament(players, game=game, set=settings, rounds=1, max_moves=150, workers=1, out="ladder")
    for line in run_cli("leaderboard", "ladder", "--format=games", "--player=one").out.splitlines()[1:]:
        _, _, _, side, outcome, _, _, reason, length, *_ = line.split(",")
        run_cli("replay", "ladder", "one", "two", "--to=game.pgn", "--force", *(["--swap"] * (side == "player_1")))
        with Path("game.pgn").open(encoding="utf-8") as file:
            parsed = pgn.read_game(file)
        assert not parsed.errors
        assert len(list(parsed.mainline_moves())) == int(length)
        is_white = (side == "player_1") == game.startswith("openspiel")
        assert parsed.headers["White"] == ("one" if is_white else "two")
        expected = "1/2-1/2" if outcome == "draw" else "1-0" if (outcome == "win") == is_white else "0-1"
        assert parsed.headers["Result"] == expected
        assert reason == "move limit" or parsed.end().board().result(claim_draw=True) == expected


def test_pgn_of_other_game_raises(ladder, run_cli):
    assert "not .pgn" in run_cli("replay", "ladder", "--to=game.pgn", code=2).err
