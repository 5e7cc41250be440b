import dataclasses
import importlib
import sys
from pathlib import Path

import pytest

import arena
from arena import ArenaError
from arena.jit.cache import CacheFiles, cache_library_functions, digest_sources
from arena.kernel.compiled_player import CompiledFunction, CompiledPlayer
from arena.opponents.builtin.duel.expert import expert
from arena.registry import load_game


def test_load_after_failed_save_does_not_return_stale_machine_code(tmp_path, monkeypatch):
    def fail_to_write(*_):
        raise ArenaError("the disk is full")

    CacheFiles(tmp_path, "step", b"old sources").save("zen4", "old code")
    monkeypatch.setattr("arena.jit.cache.write_atomically", fail_to_write)
    with pytest.raises(ArenaError):
        CacheFiles(tmp_path, "step", b"new sources").save("zen4", "new code")
    assert CacheFiles(tmp_path, "step", b"new sources").load("zen4") is None


def test_save_for_two_processors_keeps_both_and_deletes_stale_versions(tmp_path):
    CacheFiles(tmp_path, "step", b"old sources").save("zen4", "old code")
    files = CacheFiles(tmp_path, "step", b"sources")
    files.save("zen4", "AVX-512 code")
    files.save("haswell", "AVX2 code")
    assert files.load("zen4") == "AVX-512 code"
    assert files.load("haswell") == "AVX2 code"
    assert len([*tmp_path.iterdir()]) == 2


def test_cache_library_functions_after_reload_hits_cache(write_file, monkeypatch):
    write_file("numba_library.py", "import numba\n@numba.njit\ndef add(a, b):\n    return a + b\n")
    monkeypatch.syspath_prepend(".")
    library = importlib.import_module("numba_library")
    for expected_hits in (0, 1):
        cache_library_functions(importlib.reload(library))
        assert library.add(1, 2) == 3
        assert library.add.stats.cache_hits.total() == expected_hits


def test_cached_jit_after_edit_to_dependency_recompiles(write_file, monkeypatch):
    caller_source = """
        from inlined import constants
        from arena.jit.cache import get_source_directory
        from arena.jit.decorators import cached_jit

        get_value = constants.get_value
        def call():
            return get_value()
        call = cached_jit(call, dependencies=[get_source_directory(get_value)])
    """
    write_file("caller/kernel.py", caller_source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache misses edits within one second.
    for value, expected_hits in ((1, 0), (1, 1), (2, 0)):
        write_file(
            "inlined/constants.py",
            f"from arena.jit.decorators import inline_jit\n@inline_jit\ndef get_value(): return {value}",
        )
        digest_sources.cache_clear()
        importlib.invalidate_caches()
        call = importlib.import_module("caller.kernel").call
        assert call() == value
        assert call.stats.cache_hits.total() == expected_hits
        for module_name in ("caller", "caller.kernel", "inlined", "inlined.constants"):
            del sys.modules[module_name]


class CacheLookup(BaseException):
    """Aborts a compilation at its cache lookup. Its argument is the path that was looked up."""


def step_new_duel(view):
    game = dataclasses.replace(load_game("duel"))  # A copy has no compiled kernels.
    batch = game.open(view.rules, 1)
    batch.advance(batch.all_slots)


def run_builtin_script(view):
    CompiledPlayer(CompiledFunction(expert.function)).act_isolated(view)


def run_user_function(view):
    CompiledPlayer(arena.compiled(lambda view: 0)).act_isolated(view)


INLINED_EVERYWHERE = {"chance.py", "jit/rng.py", "kernel/vec3.py", "duel/observations.py"}
PLAYER_COMPILER_FILE = "kernel/player_compiler/scalars.py"
SCRIPT_FILE = "opponents/builtin/duel/baselines.py"


@pytest.mark.parametrize(
    ("run", "expected_files"),
    [
        (step_new_duel, INLINED_EVERYWHERE),
        (run_user_function, {*INLINED_EVERYWHERE, PLAYER_COMPILER_FILE}),
        (run_builtin_script, {*INLINED_EVERYWHERE, PLAYER_COMPILER_FILE, SCRIPT_FILE}),
    ],
)
def test_cache_path_after_edit_changes_only_for_inlined_files(monkeypatch, run, expected_files):
    env = arena.batch_env("duel", 1, seed=0)
    env.reset()
    view = env.view("red")
    assert view.time == 0  # This loads the kernel that computes the view's fields.
    read_bytes = Path.read_bytes

    def abort_lookup(files, key):
        raise CacheLookup(files.get_path(key))

    def get_cache_path(edited_file):
        with monkeypatch.context() as patch, pytest.raises(CacheLookup) as error_info:
            patch.setattr(CacheFiles, "load", abort_lookup)
            patch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * path.match(edited_file))
            digest_sources.cache_clear()
            run(view)
        digest_sources.cache_clear()
        return error_info.value.args[0]

    original_path = get_cache_path("no_such_file.py")
    files = {*INLINED_EVERYWHERE, PLAYER_COMPILER_FILE, SCRIPT_FILE, "evasion/dynamics.py"}
    assert {file for file in files if get_cache_path(file) != original_path} == expected_files
