"""A tournament's settings from a TOML file."""

from pathlib import Path

from arena.tournaments import leaderboard


def test_config_with_bom_crlf_and_relative_paths_runs_with_flags_overriding(write_file, run_cli):
    write_file("cours d'été/rendu 1/Zoé.py", "def act(view): return 1")
    write_file("cours d'été/bots.py", "class Idle:\n    def act(self, view): return 0")
    text = "players = ['Expert', 'mine=bots.py:Idle']\n\nField = 'rendu 1'\n"
    text += "rounds = 7\nmove-timeout = 5\nworkers = 1\nout = 'ladder'\n[set]\nfloor = 100\n"
    Path("cours d'été/t.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    report = run_cli("tournament", "--config=cours d'été/t.toml", "--rounds=3", "--set=cone_deg=20", "--json").json
    assert sorted(player["name"] for player in report["players"]) == ["Zoé", "expert", "mine"]
    assert report["rounds"] == 3
    assert report["settings"] == {"cone_deg": 20, "floor": 100}
    assert leaderboard("cours d'été/ladder") == report


def test_config_with_several_errors_lists_each_with_its_key(write_file, run_cli):
    text = "players = ['exprt']\nronds = 7\nworkers = 'many'\nseed = true\n[set]\nfloor = 'low'\ncone = 1"
    write_file("t.toml", text)
    lines = run_cli("tournament", "--config=t.toml", code=2).err.splitlines()
    assert len(lines) == 6
    for key in ("players", "ronds", "workers", "seed", "floor", "cone"):
        assert any(key in line for line in lines)


def test_config_with_invalid_flag_attributes_only_its_own_errors_to_file(write_file, run_cli):
    write_file("t.toml", "ronds = 7")
    lines = run_cli("tournament", "--config=t.toml", "--set=floor=low", code=2).err.splitlines()
    assert [("t.toml" in line, "floor" in line) for line in lines] == [(True, False), (False, True)]
