"""Finding an external game."""

from pathlib import Path

from arena.registry import load_game


def test_load_game_with_entry_point_in_arena_games_group_finds_it(write_file, monkeypatch):
    write_file("site/plugin-1.0.dist-info/METADATA", "Name: plugin\nVersion: 1.0\n")
    write_file("site/plugin-1.0.dist-info/entry_points.txt", "[arena.games]\nplugin_nim = plugin_games:Nim\n")
    write_file("site/plugin_games.py", Path("games.py").read_text())
    monkeypatch.syspath_prepend("site")
    assert load_game("plugin_nim").roles == ("first", "second")
