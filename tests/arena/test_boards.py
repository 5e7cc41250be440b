"""Boards and cards: what the adapters read from each game, and how it is drawn."""

import base64
import io
import json
import random
import re
import types
from pathlib import Path

import chess
import numpy as np
import pyspiel
import pytest
from gymnasium.spaces import Discrete
from PIL import Image
from rich.console import Console

import arena
from arena.adapters.openspiel_frames import draw_state
from arena.drawing.picture_patches import MAX_PICTURE_BYTES, encode_pictures
from arena.drawing.render import save
from arena.drawing.terminal_positions import draw_board_text
from arena.runtime.forfeit_kinds import classify_cause
from arena.tournaments.watching import step_through

RANK_ORDER = ["2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A"]


def play_random_states(game_string, seed):
    """Yield every state of a random game that is not a chance node."""
    generator = random.Random(seed)
    state = pyspiel.load_game(game_string).new_initial_state()
    while True:
        if not state.is_chance_node():
            yield state
        if state.is_terminal():
            return
        state.apply_action(generator.choice(state.legal_actions()))


def play_named_moves(game_string, names):
    state = pyspiel.load_game(game_string).new_initial_state()
    for name in names.split(","):
        state.apply_action(state.string_to_action(name))
    return draw_state(state, "", None)


def record_random_game(game, **settings):
    *_, recording = step_through("Ada=random", "Bob=random", game=game, **settings)
    return recording


def read_page_data(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', Path(path).read_text())[1])


def encode_png(pixels):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, "PNG", compress_level=0)
    return output.getvalue()


def decode_picture(patches, index):
    index = patches[index] if isinstance(patches[index], int) else index
    keyframe_index, left, top, _ = patches[index]
    keyframe, patch = (
        Image.open(io.BytesIO(base64.b64decode(patches[item][3]))).convert("RGBA") for item in (keyframe_index, index)
    )
    keyframe.alpha_composite(patch, (left, top))
    return np.array(keyframe.convert("RGB"))


@pytest.mark.parametrize(
    ("create_board", "message"),
    [
        (lambda: arena.Board.from_array([0, 1]), r"shape \(rows, columns\), not \(2,\)"),
        (lambda: arena.Board.from_array([[-1, 1]]), "contains -1: pass pieces"),
        (lambda: arena.Board(2, 2, {(2, 0): arena.Piece(0)}), r"cell \(2, 0\) is outside"),
        (lambda: arena.Board(2, 2, {}, arena.BoardStyle(row_labels="abc")), "row_labels has 3 labels"),
        (lambda: arena.Board(129, 2, {}), "1 to 128 rows"),
        (lambda: arena.BoardStyle("hexagon"), "did you mean 'hexagons'"),
        (lambda: arena.BoardStyle(side_colors=["red;x"]), "must be '#rrggbb'"),
    ],
)
def test_board_with_invalid_description_raises(create_board, message):
    with pytest.raises(arena.ArenaError, match=message):
        create_board()


@pytest.mark.parametrize("game_string", ["othello", "hex(num_rows=4,num_cols=12)", "go(board_size=11)"])
def test_openspiel_board_after_each_move_has_mover_piece_in_named_cell(game_string):
    mover = None
    for state in play_random_states(game_string, 0):
        board = draw_state(state, "", None).board
        name = state.action_to_string(mover, state.history()[-1]).split()[-1].lower() if state.history() else "pass"
        if name != "pass":
            assert {board.name_cell(*cell): piece.side for cell, piece in board.pieces.items()}[name] == mover
        mover = state.current_player()
    assert board.status.endswith(".")


def test_openspiel_go_score_in_random_games_agrees_with_returns():
    for seed in range(30):
        *_, state = play_random_states("go(board_size=4,komi=0.5)", seed)
        status = draw_state(state, "", None).board.status
        points = re.search(r"Black has (\d+) points, and White has (\d+) plus a komi of 0.5", status)
        assert state.returns()[0] == (np.sign(int(points[1]) - int(points[2]) - 0.5) if points else 0)


def test_openspiel_chess_after_checkmate_matches_python_chess_and_marks_king():
    board = play_named_moves("chess", "f3,e5,g4,Qh4#").board
    reference = chess.Board("rnb1kbnr/pppp1ppp/8/4p3/6Pq/5P2/PPPPP2P/RNBQKBNR w KQkq - 1 3")
    assert {
        board.name_cell(*cell): (board.style.side_colors[piece.side], piece.kind)
        for cell, piece in board.pieces.items()
    } == {
        chess.square_name(square): (chess.COLOR_NAMES[piece.color], chess.piece_name(piece.piece_type))
        for square, piece in reference.piece_map().items()
    }
    assert [board.name_cell(*cell) for cell in (*board.last_move, *board.marked)] == ["d8", "h4", "e1"]
    assert board.status == "Checkmate."
    assert board.style.side_colors[pyspiel.load_game("chess").new_initial_state().current_player()] == "white"


def test_openspiel_connect_four_after_diagonal_marks_only_that_line():
    frame = play_named_moves("connect_four", "x0,o1,x1,o2,x2,o3,x2,o3,x3,o6,x3")
    assert list(frame.board.marked) == [(2, 3), (3, 2), (4, 1), (5, 0)]
    assert frame.move_name == "column 3"


@pytest.mark.parametrize(
    "game_string",
    [
        "kuhn_poker",
        "kuhn_poker(players=10)",
        "leduc_poker",
        "leduc_poker(players=4,starting_player=2)",
        "leduc_poker(players=3,suit_isomorphism=True,action_mapping=True)",
    ],
)
def test_openspiel_poker_in_random_hands_explains_returns_and_hides_other_cards(game_string):
    for seed in range(25):
        for state in play_random_states(game_string, seed):
            hands = draw_state(state, "", 0).cards.hands
            is_showdown = state.is_terminal() and sum(not hand.is_folded for hand in hands) > 1
            expected = [index == 0 or (is_showdown and not hand.is_folded) for index, hand in enumerate(hands)]
            assert [hand.cards[0] is not None for hand in hands] == expected
        layout = draw_state(state, "", None).cards
        community_ranks = [card.rank for card in layout.community if card]
        strengths = [
            (not hand.is_folded, hand.cards[0].rank in community_ranks, RANK_ORDER.index(hand.cards[0].rank))
            for hand in layout.hands
        ]
        payouts = [
            (strength == max(strengths)) * layout.pot / strengths.count(max(strengths)) for strength in strengths
        ]
        assert [payout - hand.stake for payout, hand in zip(payouts, layout.hands, strict=True)] == pytest.approx(
            state.returns()
        )


@pytest.mark.parametrize("size", [3, 19, 39, 70])
@pytest.mark.parametrize("is_colored", [False, True])
def test_draw_board_text_at_80_columns_puts_piece_under_its_label(size, is_colored):
    board = arena.Board(size, size, {(1, 0): arena.Piece(0), (size - 1, size - 1): arena.Piece(1)})
    console = Console(width=80, color_system="truecolor" if is_colored else None, no_color=False, file=io.StringIO())
    lines = draw_board_text(board, ["[red]Ada", "Bob"], [(1, 0)], (), console).plain.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[2].index("●" if is_colored else "X") == lines[0].index("a")
    assert lines[size + 1].endswith("[red]Ada, red") and lines[size + 2].endswith("Bob, blue")


def test_save_html_of_openspiel_game_has_key_named_moves_and_reason():
    recording = record_random_game("openspiel/othello", opening=3)
    save(recording, "game.html")
    data = read_page_data("game.html")
    assert data["openingLength"] == 3 and "texts" not in data
    assert [move[0][2] for move in data["moves"]] == [turn.name for move in recording.turns for turn in move.values()]
    text = Path("game.html").read_text()
    assert re.search(r'background:#1c1e22"></i>\s*<span><b>Ada', text) and "Neither side can move" in text


def test_save_gif_of_connect_four_shows_every_disc_in_its_color():
    recording = record_random_game("openspiel/connect_four")
    save(recording, "game.gif")
    animation = Image.open("game.gif")
    assert animation.n_frames == len(recording.frames)
    animation.seek(animation.n_frames - 1)
    pixels = np.array(animation.convert("RGB"), int)
    red, yellow = ((abs(pixels - color).sum(axis=2) < 30).sum() for color in ((224, 60, 60), (246, 198, 41)))
    sides = [piece.side for piece in recording.frames[-1].board.pieces.values()]
    assert red / yellow == pytest.approx(sides.count(0) / sides.count(1), rel=0.05)


def test_encode_pictures_with_moving_piece_is_lossless_and_costs_one_background():
    background = np.random.default_rng(0).integers(100, 140, (120, 120, 3), np.uint8)
    pictures = [background.copy() for _ in range(30)]
    for index, picture in enumerate(pictures):
        picture[index // 2 * 7 :, index // 2 * 7 :][:10, :10] = 255
    patches = encode_pictures([*map(encode_png, pictures), None])
    assert all(np.array_equal(decode_picture(patches, index), picture) for index, picture in enumerate(pictures))
    assert patches[-1] is None
    assert len(json.dumps(patches)) < 1.5 * len(patches[0][3])


@pytest.mark.slow
def test_encode_pictures_of_pure_noise_stays_within_limit():
    generator = np.random.default_rng(0)
    patches = encode_pictures([encode_png(generator.integers(0, 256, (400, 400, 3), np.uint8)) for _ in range(60)])
    assert len(json.dumps(patches)) < 1.34 * MAX_PICTURE_BYTES < 5_000_000
    assert [patch[0] for patch in patches] == list(range(60))


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("ValueError: it ran out of time (bot.py, line 3)", "raised an exception"),
        ("AssertionError (bot.py, line 3)", "raised an exception"),
        ("it hung for more than 10 s (bot.py, line 3)", "took too long"),
        ("it ran out of time under --time-control 1+0", "took too long"),
        ("illegal action 9: the legal ones were 0, 1", "gave an illegal move"),
        ("it needed more than its 100 MB of memory (--memory-mb)", "used too much memory"),
        ("it ended its process with exit code 3 (bot.py)", "exited or crashed"),
        ("it wrote to the arena's own connection", "failed to give a move"),
    ],
)
def test_classify_cause_returns_fixed_phrase(cause, expected):
    assert classify_cause(cause) == expected


def test_human_in_poker_after_opponent_folds_never_sees_its_card(write_file, run_cli, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "raise")
    opponent = write_file("always_fold.py", "def act(view):\n    return view.legal_actions[0]")
    out = run_cli("watch", "human", f"other={opponent}", "--game=openspiel/leduc_poker").out
    assert "All but one folded." in out
    assert re.findall(r"other \(player_1\) +\[(..)\]", out) == ["??", "??"]


def test_human_in_othello_sees_legal_cells_and_types_coordinates(run_cli, monkeypatch):
    inputs = iter(["a1", "D3", "q"])
    monkeypatch.setattr("builtins.input", lambda _: next(inputs))
    out = run_cli("watch", "human", "random", "--game=openspiel/othello").out
    assert "4  .  .  *  O  X  .  .  ." in out and "Legal moves: d3, c4, f5, e6" in out
    assert "X  human (player_0), black" in out and "'a1' is not a legal move" in out and "Move 2. random" in out


def test_human_in_game_whose_draw_ignores_role_sees_only_observation():
    class LeakyBatch(arena.Batch):
        def start(self, slots, episode_indices, rng_key): ...

        def command(self, role, actions, slots): ...

        def view(self, role, kinds, slots):
            return arena.Seen(np.full(len(slots), 7))

        def advance(self, slots):
            return arena.Step({"a": np.ones(len(slots))}, slots)

        def draw(self, slot, *, picture, role=None):
            return arena.Frame("secret", cards=arena.CardLayout([arena.Hand([arena.Card("K")])] * 2))

    class LeakyGame(arena.Game):
        sides = types.MappingProxyType({"a": ("a",), "b": ("b",)})

        def spaces(self, rules, role, kinds):
            return Discrete(8), Discrete(2)

        def open(self, rules, size):
            return LeakyBatch()

    prompts = []
    *_, recording = step_through("human", "human", game=LeakyGame(), ask=lambda prompt: prompts.append(prompt) or 0)
    assert [prompt.frame for prompt in prompts] == [arena.Frame("7")] * 2
    assert recording.viewer_frames == {"a": arena.Frame(), "b": arena.Frame()}
