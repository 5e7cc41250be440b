"""A ladder's database: resumption, durability, concurrent readers, damage and replays."""

import contextlib
import random
import resource
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import numpy as np
import pytest

from arena import ArenaError
from arena.agents import train
from arena.tournaments import history, leaderboard, match, site, tournament
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.results.snapshot import BlockSelection
from arena.tournaments.results.store import LadderStore
from arena.tournaments.watching import replay, watch

PLAYERS = ["expert", "pursuit", "random"]
SHORT_GAMES = {"set": {"time_limit": 3}, "workers": 1}
DUEL_ROLES = ["red", "blue"]
SAMPLES_DIRECTORY = Path(__file__).parents[1] / "stored"


def execute_sql(ladder_directory, sql):
    with contextlib.closing(sqlite3.connect(f"{ladder_directory}/results.sqlite")) as database, database:
        return database.execute(sql).fetchall()


def read_stored_games(ladder_directory):
    query = "SELECT a, b, number, games, packed FROM blocks JOIN actions ON id = block ORDER BY a, b, number"
    return execute_sql(ladder_directory, query)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def played_blocks(monkeypatch):
    """The names and the index of each block that this process plays."""
    blocks = []
    play_blocks = BlockWorker.play_blocks

    def record_blocks(worker, config, tasks):
        blocks.extend((*task.block.names, task.block.block_index) for task in tasks)
        return play_blocks(worker, config, tasks)

    monkeypatch.setattr(BlockWorker, "play_blocks", record_blocks)
    return blocks


def test_tournament_on_existing_ladder_plays_only_missing_blocks(played_blocks):
    first_report = tournament(PLAYERS[:2], rounds=300, out="ladder")
    played_blocks.clear()
    assert tournament(PLAYERS[:2], rounds=300, out="ladder") == leaderboard("ladder") == first_report
    assert not played_blocks
    tournament(PLAYERS[:2], rounds=600, out="ladder")
    assert played_blocks == [("expert", "pursuit", 1), ("expert", "pursuit", 2)]
    played_blocks.clear()
    extended_report = tournament(["random"], out="ladder")
    assert len(played_blocks) == 6
    assert all("random" in block for block in played_blocks)
    assert extended_report == tournament(PLAYERS, rounds=600) == tournament(PLAYERS, rounds=10, out="ladder")
    assert execute_sql("ladder", "SELECT count(*) FROM actions") == [(9,)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 4}, "seed = 0, not 4"),
        ({"set": {"floor": 0}}, "floor = 500.0, not 0.0"),
        ({"game": "evasion"}, "games of duel"),
    ],
)
def test_tournament_with_other_settings_than_ladder_raises_and_names_them(settings, message):
    report = tournament(PLAYERS, rounds=2, out="ladder")
    with pytest.raises(ArenaError, match=message):
        tournament(["expert", "random"], out="ladder", **settings)
    assert leaderboard("ladder") == report


def test_tournament_with_random_seed_stores_and_reuses_it():
    first, second = (tournament(PLAYERS, rounds=2, seed="random", out="ladder") for _ in range(2))
    assert first == second == tournament(PLAYERS, rounds=2, seed=first["seed"])
    assert first["seed"] != tournament(PLAYERS, rounds=2, seed="random")["seed"]


def test_ladder_with_writer_rejects_second_writer_and_allows_reader():
    report = tournament(PLAYERS, rounds=2, out="ladder")
    with LadderStore.open(Path("ladder"), write=True):
        with pytest.raises(ArenaError, match="in use"):
            tournament(PLAYERS, out="ladder")
        assert leaderboard("ladder") == report


@pytest.mark.parametrize("sample", ["1/duel", "2/ladder", "5/anchored"])
def test_ladder_in_read_only_directory_is_read_and_left_unchanged(monkeypatch, sample):
    shutil.copytree(SAMPLES_DIRECTORY / sample, "ladder")
    report = leaderboard("ladder")
    files = read_files("ladder")
    connect = sqlite3.connect
    # File modes do not restrict root, so SQLite's read-only mode stands in for them.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options)
    )
    Path("ladder").chmod(0o555)
    try:
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            execute_sql("ladder", "DELETE FROM terms")
        assert leaderboard("ladder") == report
        assert history("ladder")["history"]
        assert replay("ladder")[1] is None
        assert site("ladder", to="site", replays=1)["pages"]
    finally:
        Path("ladder").chmod(0o755)
    assert read_files("ladder") == files


def test_replay_on_larger_ladder_executes_no_more_sql_instructions(monkeypatch):
    tournament(PLAYERS, rounds=256, out="small", **SHORT_GAMES)
    tournament(PLAYERS, rounds=256 * 10, out="large", **SHORT_GAMES)
    instructions = []
    connect = sqlite3.connect

    def connect_with_counter(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_progress_handler(lambda: instructions.append(None), 1)
        return database

    def count_instructions(ladder_directory):
        instructions.clear()
        assert replay(ladder_directory, "expert", "pursuit", round=3)[1] is None
        return len(instructions)

    monkeypatch.setattr(sqlite3, "connect", connect_with_counter)
    # Copying one row takes about 10 instructions, and the larger ladder has 27 more blocks.
    assert 0 < count_instructions("large") < count_instructions("small") + 27


def test_snapshot_with_selection_has_only_selected_blocks():
    tournament(["flee", "straight"], versus=["pn", "pn1"], game="evasion", target="runner", rounds=257, out="ladder")

    def list_blocks(selection):
        with LadderStore.open(Path("ladder"), blocks=selection) as store:
            return sorted((*stored.block.names, stored.block.block_index) for stored in store.read_blocks(1))

    assert list_blocks(BlockSelection(["pn", "flee"])) == [("flee", "pn", 0), ("flee", "pn", 1)]
    assert list_blocks(BlockSelection(["flee", "runner"], block_index=1)) == [("flee", "pn", 1), ("flee", "pn1", 1)]
    assert len(list_blocks(BlockSelection())) == 8
    assert list_blocks(BlockSelection(stage=1)) == list_blocks(None) == []


def test_snapshot_with_forfeit_in_selection_has_all_blocks():
    shutil.copytree(SAMPLES_DIRECTORY / "5/bids", "ladder")
    with LadderStore.open(Path("ladder"), blocks=BlockSelection(["faulty"])) as store:
        assert any("faulty" not in stored.block.names for stored in store.read_blocks(2))


@pytest.mark.parametrize("sample", [None, "1/duel"])
def test_reader_after_writer_extends_block_gets_actions_of_its_snapshot(sample):
    if sample:
        shutil.copytree(SAMPLES_DIRECTORY / sample, "ladder")
    else:
        match("expert", "random", rounds=2, out="ladder")
    with LadderStore.open(Path("ladder")) as store:
        (stored,) = store.read_blocks(2)
        expected_logs, expected_lengths = store.read_action_logs(stored, DUEL_ROLES)
        assert tournament(rounds=stored.block.size + 3, out="ladder")["rounds"] == stored.block.size + 3
        action_logs, lengths = store.read_action_logs(stored, DUEL_ROLES)
    assert lengths == expected_lengths
    for action_log, expected_log in zip(action_logs, expected_logs, strict=True):
        assert all(np.array_equal(np.ravel(action_log[role]), np.ravel(expected_log[role])) for role in DUEL_ROLES)


def test_reader_after_writer_replaces_block_with_other_games_raises():
    match("expert", "pursuit", rounds=4, out="ladder")
    with LadderStore.open(Path("ladder")) as store:
        (stored,) = store.read_blocks(2)
        execute_sql("ladder", "UPDATE terms SET value = '1' WHERE key = 'seed'")
        tournament(rounds=5, out="ladder")
        with pytest.raises(ArenaError, match="replaced while this command was reading"):
            store.read_action_logs(stored, DUEL_ROLES)


def test_tournament_on_newer_or_foreign_database_raises_and_leaves_it():
    tournament(PLAYERS, rounds=2, out="ladder")
    execute_sql("ladder", "PRAGMA user_version = 99")
    with pytest.raises(ArenaError, match="format 99"):
        tournament(PLAYERS, out="ladder")
    Path("ladder/results.sqlite").write_text("not a database, but somebody's own notes")
    with pytest.raises(ArenaError, match="not a database"):
        tournament(PLAYERS, out="ladder")
    assert "notes" in Path("ladder/results.sqlite").read_text()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE blocks SET games = x'ff'",
        "UPDATE blocks SET games = 'text'",
        "UPDATE blocks SET details = '{'",
        "UPDATE blocks SET details = '[]'",
        "UPDATE blocks SET a = 'nobody'",
        "UPDATE blocks SET number = -1",
        "UPDATE players SET source = '{}'",
        "UPDATE players SET role = 'green'",
        "UPDATE terms SET value = 'null' WHERE key = 'rules'",
        "DELETE FROM terms WHERE key = 'seed'",
        "DROP TABLE players",
    ],
)
@pytest.mark.parametrize("sample", ["1/duel", "2/ladder"])
def test_command_on_damaged_ladder_prints_one_line_and_leaves_it(run_cli, statement, sample):
    shutil.copytree(SAMPLES_DIRECTORY / sample, "ladder")
    if sample == "2/ladder" and "blocks" in statement:
        statement += " WHERE id = (SELECT max(id) FROM blocks WHERE stage = 0)"
    execute_sql("ladder", statement)
    contents = Path("ladder/results.sqlite").read_bytes()
    for command in (["leaderboard", "ladder"], ["tournament", "--out=ladder"]):
        error = run_cli(*command, code=2).err
        assert error.count("\n") == 1
        assert "results.sqlite" in error
    assert Path("ladder/results.sqlite").read_bytes() == contents


@pytest.mark.slow
def test_tournament_killed_at_twenty_random_times_equals_uninterrupted(start_cli_process, wait_until):
    rng = random.Random(0)
    journal = Path("killed/results.sqlite-journal")
    database = Path("killed/results.sqlite")
    interrupted_transaction_count = 0
    for attempt in range(20):
        previous_mtime = database.stat().st_mtime_ns if attempt else 0
        process = start_cli_process("tournament", *PLAYERS, "--rounds=500000", "--out=killed", "--workers=1")
        wait_until(lambda mtime=previous_mtime: database.exists() and database.stat().st_mtime_ns != mtime)
        time.sleep(rng.uniform(0, 1.0))  # It commits every half second.
        with contextlib.closing(sqlite3.connect(database, timeout=60)) as reader:
            if attempt % 2:  # A reader's lock keeps the next transaction open, which is otherwise too short to hit.
                reader.execute("BEGIN")
                reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
                wait_until(journal.exists)
            process.kill()
            assert process.wait() == -signal.SIGKILL
        interrupted_transaction_count += journal.exists()
        execute_sql("killed", "SELECT count(*) FROM sqlite_master")  # Rolls back the interrupted transaction.
        journal.unlink(missing_ok=True)  # SQLite leaves a journal that had nothing to roll back.
    ((last_block_index,),) = execute_sql("killed", "SELECT max(number) FROM blocks")
    assert interrupted_transaction_count >= 10
    assert last_block_index
    rounds = 256 * (last_block_index + 2)
    resumed, uninterrupted = (tournament(PLAYERS, rounds=rounds, out=out) for out in ("killed", "uninterrupted"))
    assert resumed["pairs"] == uninterrupted["pairs"]
    assert read_stored_games("killed") == read_stored_games("uninterrupted")


@pytest.mark.slow
def test_tournament_with_failed_write_reports_it_and_keeps_stored_games(start_cli_process):
    tournament(PLAYERS, rounds=256, out="ladder")
    max_bytes = Path("ladder/results.sqlite").stat().st_size + 20_000
    process = start_cli_process(
        "tournament",
        "--rounds=1024",
        "--out=ladder",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
    )
    error = process.communicate()[1]
    assert process.returncode == 2
    assert "cannot write" in error
    assert "Traceback" not in error
    assert leaderboard("ladder")["rounds"] == 256
    assert tournament(out="ladder") == tournament(PLAYERS, rounds=1024)


@pytest.mark.slow
def test_replay_after_players_are_deleted_ends_as_stored(write_file, tiny_train_settings):
    action = "random.randrange(7) if view.time < 20 or view.slot % 3 else None"
    write_file("noisy.py", f"import random\ndef act(view): return {action}")
    train(**tiny_train_settings, out="learned")
    report = tournament(["expert", "noisy.py", "learned"], rounds=6, out="ladder")
    Path("noisy.py").unlink()
    shutil.rmtree("learned")
    for pair in report["pairs"]:
        win_count = 0
        for round_index in range(6):
            for swap in (False, True):
                recording, difference = replay("ladder", pair["a"], pair["b"], round=round_index, swap=swap)
                assert not difference
                win_count += recording.result == (-1 if swap else 1)
        assert win_count == pair["wins"]


@pytest.mark.slow
def test_replay_of_continuous_actions_reaches_same_final_state(write_file):
    action = "random.uniform(0, 3), random.uniform(-90, 90)"
    write_file("smooth.py", f"import random\naction = 'continuous'\ndef act(view): return {action}")
    match("smooth.py", "pn", game="evasion", rounds=3, out="ladder")
    replayed, difference = replay("ladder", round=2)
    watched = watch("smooth.py", "pn", game="evasion", rounds=3, round=2)
    assert difference is None
    assert (replayed.frames[-1][0] == watched.frames[-1][0]).all()


def test_replay_that_differs_from_stored_result_exits_1(run_cli):
    match("expert", "pursuit", rounds=1, out="ladder")
    assert "ends as the stored result" in run_cli("replay", "ladder").out
    execute_sql("ladder", "UPDATE terms SET value = '1' WHERE key = 'seed'")
    assert "differs from the stored result" in run_cli("replay", "ladder", code=1).err


@pytest.mark.parametrize("players", [("pursuit", "expert"), ("expert", "pursuit")])
def test_match_suggests_command_that_shows_loss_of_first_player(run_cli, players):
    match_output = run_cli("match", *players, "--seed=3", "--set=floor=600", "--out=ladder").out
    output = run_cli(*match_output.splitlines()[-1].split()[1:]).out
    lines = output.splitlines()
    assert lines[-1].startswith(players[1])
    assert replay("ladder", loss=players[0])[0].verdict in output
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 25


def test_watch_with_step_shows_player_output_and_state(write_file, run_cli, monkeypatch):
    write_file("bot.py", "def act(view):\n    print('at', view.time)\n    act.state = 'dozing'\n    return 0")
    inputs = iter(["", "", "q"])
    monkeypatch.setattr("builtins.input", lambda _: next(inputs))
    output = run_cli("watch", "bot.py", "expert", "--step").out
    assert [line for line in output.splitlines() if line.startswith("at ")] == ["at 0.0", "at 1.0"]
    assert "dozing" in output
