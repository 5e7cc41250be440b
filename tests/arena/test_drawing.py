import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pyacmi import Acmi

import arena
from arena.drawing.flight.scene import FlightScene
from arena.drawing.render import save
from arena.tournaments.watching import watch

PLAYER_NAME = "[red]<b>=1,2"
OPPONENTS = {"duel": "circle", "evasion": "pn"}
ROLE_COLOURS = ((214, 39, 40), (31, 119, 180))


@pytest.fixture(scope="module", params=OPPONENTS)
def recording(request):
    return watch(f"{PLAYER_NAME}=expert", OPPONENTS[request.param], game=request.param, rounds=1)


def assert_shows_both_sides(image):
    pixels = np.array(image.convert("RGB"), int).reshape(-1, 3)
    for colour in ROLE_COLOURS:
        assert (abs(pixels - colour).sum(axis=1) < 40).sum() > 20


def test_save_csv_writes_every_frame_and_the_ending(recording):
    save(recording, "game.csv")
    rows = [row for row in csv.DictReader(io.StringIO(Path("game.csv").read_text())) if row["player"] == PLAYER_NAME]
    assert [float(row["time"]) for row in rows] == recording.times
    assert (rows[-1]["outcome"], rows[-1]["reason"]) == ("win", recording.reason)
    assert len({row["state"] for row in rows[1:]}) > 1


def test_save_acmi_is_readable_by_pyacmi(recording):
    save(recording, "game.acmi")
    assert Path("game.acmi").read_text().startswith("FileType=text/acmi/tacview\nFileVersion=2.2\n")
    parsed = Acmi()
    parsed.load_acmi("game.acmi")
    poses = FlightScene(recording).render_data.poses.values()
    for name, pose, body in zip(recording.names, poses, parsed.objects.values(), strict=True):
        position = [body.get_value(key, recording.times[-1]) for key in ("U", "V", "Altitude")]
        assert position == pytest.approx(pose.position[-1], abs=0.01)
        assert body.get_value("Name") == name.replace(",", "\\,")


def test_save_png_shows_both_sides(recording):
    save(recording, "game.png")
    assert_shows_both_sides(Image.open("game.png"))


@pytest.mark.slow
def test_save_gif_with_uppercase_suffix_animates_every_frame(recording):
    save(recording, "game.GIF")
    animation = Image.open("game.GIF")
    assert animation.n_frames == len(recording.frames)
    assert_shows_both_sides(animation)


def test_save_to_existing_file_without_force_raises(recording):
    Path("game.csv").write_text("original")
    with pytest.raises(arena.ArenaError, match="--force"):
        save(recording, "game.csv")
    assert Path("game.csv").read_text() == "original"


def test_save_in_format_that_renderer_lacks_raises():
    recording = watch("random", "random", game="openspiel/tic_tac_toe", rounds=1)
    with pytest.raises(arena.ArenaError, match=r"can be written as \.png, \.gif, \.html, \.csv, not \.acmi"):
        save(recording, "game.acmi")


@pytest.mark.parametrize("game_name", OPPONENTS)
def test_env_render_in_each_mode_returns_its_type(game_name, capsys):
    frames = {}
    for mode in ("ansi", "rgb_array", "human"):
        env = arena.parallel_env(game_name, render_mode=mode)
        env.reset(seed=0)
        env.step(dict.fromkeys(env.agents, 1))
        frames[mode] = env.render()
    assert "from above" in frames["ansi"]
    assert "from above" in capsys.readouterr().out
    assert frames["human"] is None
    assert frames["rgb_array"].shape == (440, 800, 3)
    assert frames["rgb_array"].dtype == np.uint8
