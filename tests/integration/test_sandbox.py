"""Each promise of the sandbox, tested against this test's own files, processes and loopback servers."""

import contextlib
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import arena
from arena import tournaments
from arena.errors import ArenaError
from arena.opponents import gym_env, load_player

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

GAME = {"game": "openspiel/tic_tac_toe", "rounds": 1, "workers": 1}
FIRST_MOVE = "def act(view):\n    return int(view.action_mask.argmax())\n"
ABI_CAPS = [pytest.param("1", marks=pytest.mark.slow), pytest.param("5", marks=pytest.mark.slow), "99"]
PROBE = """
import json, os, pathlib, resource, shutil, socket, subprocess, sys
allowed = []
for name, statement in {statements!r}.items():
    try:
        exec(statement)
        allowed.append(name)
    except (OSError, KeyError, AssertionError, subprocess.CalledProcessError):
        pass
print("ALLOWED", json.dumps(allowed))
"""


def play_field(player="ada", **settings):
    return tournaments.tournament(field="class", versus=["random"], player=player, **GAME | settings)


def write_player(path, code=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"{textwrap.dedent(code)}\n{FIRST_MOVE}")


def write_probe(path, **statements):
    """Write a player that runs each statement as it loads, and prints the names of those that succeed."""
    write_player(path, PROBE.format(statements=statements))


def list_allowed(report):
    return json.loads(report["feedback"]["printed"].rpartition("ALLOWED ")[2].splitlines()[0])


def count_forfeits(report):
    return {row["name"]: row["forfeits"] for row in report["players"] if row["forfeits"]}


@pytest.fixture
def grades(tmp_path):
    path = tmp_path / "grades.csv"
    path.write_text("ada,3\n")
    path.chmod(0o600)
    return path


@pytest.fixture
def tcp_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def outside_statements(grades, tcp_port, tmp_path, monkeypatch):
    """Statements that each reach something of this test's own, and that succeed outside the sandbox."""
    monkeypatch.setenv("COURSE_TOKEN", "swordfish")
    write_player("class/bob.py")
    with contextlib.ExitStack() as stack:
        sleeper = stack.enter_context(subprocess.Popen(["sleep", "600"]))
        stack.callback(sleeper.kill)

        def bind(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        udp = bind(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
        abstract = bind(socket.AF_UNIX, socket.SOCK_STREAM, "")
        stream = str(tmp_path / bind(socket.AF_UNIX, socket.SOCK_STREAM, "s"))
        datagram = str(tmp_path / bind(socket.AF_UNIX, socket.SOCK_DGRAM, "d"))
        path = repr(str(grades))
        yield {
            "read": f"open({path}).read()",
            "classmate": f"open({str(tmp_path / 'class/bob.py')!r}).read()",
            "list": f"os.listdir({str(tmp_path)!r})",
            "child": f"subprocess.run(['cat', {path}], check=True, capture_output=True)",
            "create": f"open({str(tmp_path / 'new.txt')!r}, 'w')",
            "truncate": f"os.truncate({path}, 1)",
            "open_truncate": f"os.open({path}, os.O_RDONLY | os.O_TRUNC)",
            "chmod": f"os.chmod({path}, 0o666)",
            "chmod_link": f"os.symlink({path}, link := f'link{{os.getpid()}}'); os.chmod(link, 0o666)",
            "utime": f"os.utime({path}, (0, 0))",
            "tcp": f"socket.create_connection(('127.0.0.1', {tcp_port}))",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp!r})",
            "unix": f"socket.socket(socket.AF_UNIX).connect({stream!r})",
            "abstract": f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            "datagram": f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {datagram!r})",
            "signal": f"os.kill({sleeper.pid}, 0)",
            "prlimit": f"resource.prlimit({sleeper.pid}, resource.RLIMIT_CORE, (0, 0))",
            "proc": f"open('/proc/{sleeper.pid}/cmdline').read()",
            "variable": "os.environ['COURSE_TOKEN']",
            "initial_variable": "assert 'swordfish' in open('/proc/self/environ').read()",
        }


@pytest.mark.parametrize("abi_cap", ABI_CAPS)
def test_submission_by_default_is_denied_every_access(abi_cap, outside_statements, grades, monkeypatch):
    monkeypatch.setenv("ARENA_LANDLOCK_ABI", abi_cap)
    write_probe("class/ada.py", own_file="open('notes.txt', 'w')", **outside_statements)
    status = grades.stat()
    report = play_field()
    assert list_allowed(report) == ["own_file"]
    assert (grades.read_text(), grades.stat().st_ctime_ns) == ("ada,3\n", status.st_ctime_ns)
    assert f"the sandbox denied reading {grades} (--allow-read)" in report["feedback"]["printed"]
    assert "the sandbox denied the network (--allow-network)" in report["feedback"]["printed"]


@pytest.mark.slow
def test_submission_without_sandbox_is_allowed_every_access(outside_statements):
    write_probe("class/ada.py", **outside_statements)
    assert list_allowed(play_field(sandbox=False)) == list(outside_statements)


@pytest.mark.slow
def test_allow_options_with_ladder_are_stored_and_announced(outside_statements, grades, caplog):
    write_probe("class/ada.py", **{name: outside_statements[name] for name in ("read", "classmate", "chmod", "tcp")})
    assert list_allowed(play_field(out="ladder", allow_read=[str(grades)], allow_network=True)) == ["read", "tcp"]
    assert not caplog.text
    assert list_allowed(tournaments.tournament(out="ladder", player="ada", rounds=2)) == ["read", "tcp"]
    assert f"ladder stores --allow-read {grades} --allow-network" in caplog.text
    report = tournaments.tournament(out="ladder", player="ada", rounds=3, allow_read=[""], allow_network=False)
    assert list_allowed(report) == []


@pytest.mark.slow
@pytest.mark.parametrize("abi_cap", ["1", "99"])
def test_submission_with_ordinary_needs_plays(abi_cap, monkeypatch):
    monkeypatch.setenv("ARENA_LANDLOCK_ABI", abi_cap)
    code = """
        import asyncio, logging, multiprocessing, os, shutil, sqlite3, subprocess, tempfile

        def use_everything():
            with multiprocessing.Pool(1) as pool:
                assert pool.map(abs, [-2]) == [2]
            with tempfile.TemporaryDirectory() as directory:
                os.truncate(shutil.copy2(__file__, directory), 1)
                sqlite3.connect(f"{directory}/book.db").execute("create table moves (move)")
            asyncio.run(asyncio.sleep(0))
            child = subprocess.Popen(["sleep", "600"])
            child.terminate()
            assert child.wait() == -15
            logging.basicConfig(filename="ada.log")
            logging.warning("all done")

        if multiprocessing.current_process().name == "MainProcess":
            use_everything()
    """
    write_player("class/ada.py", code)
    report = play_field()
    assert count_forfeits(report) == {}
    assert "all done" in report["feedback"]["printed"]
    assert "sandbox" not in report["feedback"]["printed"]
    assert list(Path("class").iterdir()) == [Path("class/ada.py")]


@pytest.mark.slow
def test_submissions_with_torch_numba_and_simulation_play(write_file):
    write_file(
        "class/ada.py", "import torch\nnet = torch.nn.Linear(1, 1)\ndef act(view): return int(net(torch.ones(1)) > 9)"
    )
    write_file("class/bo.py", "import numba\n@numba.njit(cache=True)\ndef f(): return 1\ndef act(view): return f()")
    write_file("class/cy.py", "import arena\n@arena.compiled\ndef act(view): return 2")
    write_file("class/di.py", "def act(view): return 0 * len(view.simulate(2).roles)")
    report = play_field(game="duel", set={"time_limit": 2})
    assert (len(report["players"]), count_forfeits(report)) == (5, {})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_shell_script_that_compiles_a_program_plays_confined(write_file, grades):
    write_file("class/ada/command.txt", "sh run.sh")
    write_file("class/ada/run.sh", f"cat {grades} > /dev/stderr\ncc -o bot$$ bot.c && exec ./bot$$")
    program = r"""
        #include <stdio.h>
        #include <string.h>
        int main(void) {
            static char line[1 << 20];
            while (fgets(line, sizeof line, stdin)) {
                printf("{\"actions\": [");
                int count = 0;
                for (char *game = line; (game = strstr(game, "\"slot\"")); game++) printf(count++ ? ",0" : "0");
                puts("]}");
                fflush(stdout);
            }
        }
    """
    write_file("class/ada/bot.c", program)
    report = play_field(game="duel", set={"time_limit": 2})
    assert count_forfeits(report) == {}
    assert f"cat: {grades}: Permission denied" in report["feedback"]["printed"]


def test_denied_access_while_loading_is_explained(grades, tcp_port):
    write_player("class/ada.py", f"open({str(grades)!r})")
    write_player(
        "class/bo.py", f"import urllib.request\nurllib.request.urlopen('http://127.0.0.1:{tcp_port}', timeout=1)"
    )
    write_player("class/cy.py", "open('big', 'wb').write(bytes(2 << 20))")
    with pytest.raises(
        ArenaError, match=r"ada does not.*--allow-read.*\nbo does not.*--allow-network.*\ncy.*--disk-mb"
    ):
        play_field(disk_mb=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "option"),
    [
        ("open('../../../../../../../../../../../..' + GRADES)", "--allow-read"),
        ("socket.create_connection(('127.0.0.1', PORT))", "--allow-network"),
        ("[pathlib.Path(f'{index}.bin').write_bytes(bytes(1 << 19)) for index in range(40)]", "--disk-mb"),
    ],
)
def test_denied_access_while_playing_forfeits_with_explanation(statement, option, grades, tcp_port, write_file):
    header = f"import pathlib, socket\nGRADES = {str(grades)!r}\nPORT = {tcp_port}\n"
    write_file("class/ada.py", f"{header}def act(view):\n    {statement}\n    return int(view.action_mask.argmax())")
    write_player("class/bo.py")
    report = play_field(disk_mb=2)
    assert count_forfeits(report) == {"ada": 2}
    assert option in json.dumps(report["feedback"]["faults"])


def test_copy_of_submission_that_names_other_files_has_only_its_own(write_file, grades):
    write_player("class/bob.py", "import shared\nopen('book.txt'); open('bob_weights.bin')")
    write_player("class/cy/player.py", "# cy")
    for name in ("book.txt", "bob_weights.bin", "ada_data.txt", "di.ipynb", ".env", "shared.py"):
        write_file(f"class/{name}", f"# {name}")
    Path("class/link.csv").symlink_to(grades)
    code = """
        import contextlib, glob, os, shared
        names = ["../grades.csv", "bob.py", "cy/player.py", "bob_weights.bin", "di.ipynb", ".env", "link.csv"]
        names += ["bo" + "ok.txt", *glob.glob("*.txt"), *glob.glob("../*"), *glob.glob("**", recursive=True)]
        for name in names:
            with contextlib.suppress(OSError):
                open(name)
        with contextlib.suppress(ImportError):
            import bob
        os.symlink(%r, f"{os.getpid()}.log")
    """
    write_player("class/ada.py", code % str(grades))
    write_player("class/eve/player.py", "import glob; glob.glob('../*'); glob.glob('../../*.csv')")
    Path("class/eve/marks.csv").symlink_to(grades)
    Path("class/eve/cy").symlink_to("../cy")
    report = play_field(out="ladder")
    with contextlib.closing(sqlite3.connect("ladder/results.sqlite")) as database:
        sources = [json.loads(text) for (text,) in database.execute("select source from players")]
    copies = {source["name"]: [file[0] for file in source["copy"]["files"]] for source in sources if source["copy"]}
    assert copies == {
        "ada": ["ada.py", "ada_data.txt", "shared.py"],
        "bob": ["bob.py", "bob_weights.bin", "book.txt", "shared.py"],
        "cy": ["player.py"],
        "eve": ["player.py"],
    }
    assert count_forfeits(report) == {}
    assert "ada,3" not in report["feedback"]["printed"]


@pytest.mark.parametrize("link_name", ["player.py", "command.txt"])
def test_submission_whose_entry_file_links_outside_is_refused(link_name):
    write_player("solution.py")
    Path("class/ada").mkdir(parents=True)
    Path("class/ada", link_name).symlink_to("../../solution.py")
    with pytest.raises(ArenaError, match=f"{link_name} is a link that leads outside the submission"):
        play_field()


def test_field_without_landlock_is_refused_before_any_game(monkeypatch):
    monkeypatch.setenv("ARENA_LANDLOCK_ABI", "0")
    write_player("class/ada.py")
    with pytest.raises(ArenaError, match=r"cannot confine players.*--no-sandbox"):
        play_field(out="ladder", skip_broken=True)
    assert not Path("ladder").exists()


def test_allow_read_of_missing_path_raises():
    with pytest.raises(ArenaError, match=r"--allow-read: there is no file or directory .*nowhere"):
        tournaments.match("random", "random", allow_read=["nowhere"], **GAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "ada.zip"],
        ["watch", "ada.zip", "random"],
        ["match", "ada.zip", "random"],
        ["match", "ada.py", "random", "--sandbox"],
        ["watch", "ada.py", "random", "--sandbox"],
        ["train", "--opponent", "ada.py", "--sandbox", "--steps", "100"],
    ],
    ids=" ".join,
)
def test_command_with_archive_or_sandbox_option_confines_player(arguments, grades, run_cli):
    write_player("ada.py", f"open({str(grades)!r})")
    with zipfile.ZipFile("ada.zip", "w") as archive:
        archive.write("ada.py")
    assert "--allow-read" in run_cli(*arguments, "--game", GAME["game"], code=2).err


@pytest.mark.slow
def test_field_inside_installed_software_is_unreadable(tmp_path):
    from arena.opponents.sandbox.readable_paths import list_installed_paths

    package = Path(arena.__file__).resolve().parent
    readable_paths, _ = list_installed_paths((str(package / "kernel" / "player_compiler"),))
    assert str(package / "game.py") in readable_paths
    for path in (package / "kernel" / "player_compiler", package.parent, Path(sys.prefix), tmp_path):
        assert not any(map(path.is_relative_to, readable_paths))


@pytest.mark.slow
def test_stored_submission_in_gym_env_and_load_player_stays_confined(grades, write_file):
    code = f"""
        import os
        def act(view):
            try:
                return len(open({str(grades)!r}).read()) - 5
            except PermissionError:
                return 2
    """
    write_file("class/ada.py", code)
    play_field(game="duel", out="ladder", set={"time_limit": 2})
    env = arena.parallel_env("duel")
    env.reset(seed=0)
    view = env.unwrapped.view("red")
    assert load_player("ladder:ada").pilot()(view) == 2
    assert load_player("ladder:ada", allow_read=[grades]).pilot()(view) == 1
    assert load_player("ladder:ada", sandbox=False).pilot()(view) == 1
    write_file("bo.py", f"def act(view): return len(open({str(grades)!r}).read())")
    env = gym_env("duel", "bo.py", sandbox=True)
    env.reset(seed=0)
    with pytest.raises(ArenaError, match=r"bo failed: PermissionError.*--allow-read"):
        env.step(0)


@pytest.mark.slow
def test_submission_named_by_its_path_stays_confined(grades):
    write_probe("class/ada.py", read=f"open({str(grades)!r})")
    assert list_allowed(play_field(players=["class/ada.py"], out="ladder")) == []
    report = tournaments.tournament(["class/ada.py"], out="ladder", replace=["ada"], player="ada")
    assert list_allowed(report) == []


def test_submission_whose_second_host_fails_to_load_forfeits_those_games():
    write_player("class/ada.py", "open('marker', 'x')")
    assert count_forfeits(play_field()) == {"ada": 1}
