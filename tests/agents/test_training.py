"""Training in the built-in games: checkpoints, snapshots, resuming, and invalid input."""

import pickle
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from arena import ArenaError, batch_env
from arena.agents import exploit, train
from arena.agents.algorithm_names import BUILTIN_ALGORITHMS
from arena.agents.champions import veteran
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference import checkpoint
from arena.agents.inference.checkpoint_player import LoadedCheckpoint
from arena.agents.settings import TrainSettings
from arena.agents.training.context import TrainingContext
from arena.agents.training.state_serialization import unflatten_state
from arena.chance import derive_key
from arena.opponents import load_player
from arena.registry import load_game
from arena.runtime import match_runner
from arena.runtime.action_log import hash_action_logs
from arena.runtime.game_probe import make_game_config
from arena.tournaments import generations, match, tournament


def read_weights(path):
    return torch.cat([tensor.flatten() for _, tensor in sorted(checkpoint.read_tensor_file(Path(path))[0].items())])


@pytest.mark.parametrize(
    ("game", "algo"),
    [
        (game, algo)
        for game in ("duel", "evasion")
        for algo in BUILTIN_ALGORITHMS
        if (game, algo) != ("duel", "ddpg") and algo != "alphazero"
    ],
)
def test_train_each_algorithm_saves_checkpoint_that_replays_its_evaluation(
    tiny_train_settings, game, algo, monkeypatch
):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)
    opponent = {"duel": "random", "evasion": "pn1"}[game]
    evaluation_matches = []
    play_match = TrainingContext.play_match

    def record_match(*arguments):
        evaluation_matches.append(play_match(*arguments))
        return evaluation_matches[-1]

    monkeypatch.setattr(TrainingContext, "play_match", record_match)
    run = train(game, **tiny_train_settings, algo=algo, opponent=opponent, out="run")
    assert run["steps"] == 3200 and run["curve"][-1]["loss"] > 0
    loaded_game = load_game(game)
    players = [
        load_player(*arguments)
        for arguments in zip(
            ("run/last.safetensors", opponent, "level"), [game] * 3, loaded_game.entry_roles, strict=False
        )
    ]
    repeated = match_runner.play_match(
        make_game_config(loaded_game, loaded_game.rules()), players, derive_key("evaluation", 0), range(4)
    )
    # Every move is compared, since a weak player's scores are all zero.
    first, last, replayed = (
        hash_action_logs(result.decisions, len(result.results))[1].tolist()
        for result in (*evaluation_matches, repeated)
    )
    assert first != last == replayed


def test_train_same_seed_and_steps_gives_same_weights(tiny_train_settings):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(
            **tiny_train_settings,
            opponent=["self", "random"],
            prioritised=True,
            evaluate_steps=1600,
            seed=seed,
            out=out,
        )
    a, b, c = (read_weights(f"{out}/last.safetensors") for out in "abc")
    assert torch.equal(a, b) and not torch.equal(a, c)


@pytest.mark.slow
def test_train_self_play_keeps_bounded_number_of_distinct_snapshots(tiny_train_settings):
    run = train(**tiny_train_settings, opponent="self", yardstick="self", evaluate_steps=320, league_size=5, out="run")
    snapshots = sorted(Path("run/snapshots").iterdir())
    assert [int(snapshots[index].stem) for index in (0, -1)] == [0, 3200] and len(snapshots) == 5
    assert len({read_weights(path).sum().item() for path in snapshots}) == 5
    assert run["curve"][-1]["elo"] is not None and run["curve"][-1]["scores"] == {}
    assert len(generations(run)["players"]) == 5


@pytest.mark.slow
def test_train_league_player_is_played_and_not_named_in_checkpoint(tiny_train_settings, write_file, monkeypatch):
    monkeypatch.setattr("arena.agents.rollout.league._RESAMPLE_STEPS", 7)
    write_file("spy.py", "def act(view):\n    open('met', 'w').close()\n    return 0")
    run = train(**tiny_train_settings, opponent="self", league="spy.py", yardstick="self", out="run")
    assert Path("met").exists() and b"spy.py" not in Path(run["checkpoint"]).read_bytes()


def test_apply_defaults_many_games_enlarges_buffer_unless_explicit():
    assert apply_defaults({"games": 65_536}).buffer_size == 65_536 * 12
    with pytest.raises(ArenaError, match="buffer_size should be at least"):
        apply_defaults({"games": 65_536, "buffer_size": 200_000})


def test_checkpoint_player_any_batch_size_selects_same_actions():
    observations = batch_env("duel", 300, seed=0).reset()["red"]
    game = load_game("duel")
    player = LoadedCheckpoint(veteran.get_path(game)).create_player(game, game.rules(), "red")
    batch_actions = player.act(SimpleNamespace(observation=observations, action_mask=None, role="red"))
    for count in (1, 7, 9, 100, 257):
        view = SimpleNamespace(observation=observations[:count], action_mask=None, role="red")
        assert (player.act(view) == batch_actions[:count]).all()


@pytest.mark.slow
def test_train_evasion_self_play_learns_both_sides(tiny_train_settings, run_cli):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (tiny_train_settings | {"hidden": "16,16"}).items()]
    run = run_cli("train", "--game=evasion", "--opponent=self", "--out=run", *flags, "--json").json
    assert {player["role"] for player in run["leaderboard"]["players"]} == {"agent", "interceptor"}
    assert match("run", "run", game="evasion", rounds=2)["games"] == 2


@pytest.mark.parametrize("role", ["interceptor", "target"])
def test_train_any_role_gives_checkpoint_refused_in_other_role(tiny_train_settings, role):
    train("evasion", **tiny_train_settings, role=role, out="run")
    assert load_player("run", "evasion", role).batched
    with pytest.raises(ArenaError, match=f"made for the role {role}"):
        match("run", "pn", game="evasion")


@pytest.mark.slow
def test_tournament_checkpoints_with_different_observations_has_no_forfeits(tiny_train_settings):
    train(**tiny_train_settings, out="full")
    train(**tiny_train_settings, set={"observation": "paper"}, out="paper")
    assert [player["forfeits"] for player in tournament(["full", "paper"], rounds=2)["players"]] == [0, 0]


def test_train_existing_run_is_not_overwritten_and_resumes_only_with_same_settings(tiny_train_settings):
    train(**tiny_train_settings, out="run")
    before = Path("run/last.safetensors").read_bytes()
    with pytest.raises(ArenaError, match="--resume"):
        train(**tiny_train_settings, out="run")
    with pytest.raises(ArenaError, match=r"gamma = 0.99, not 0.5"):
        train(out="run", resume=True, gamma=0.5)
    assert train(**tiny_train_settings, out="run", resume=True)["steps"] == 3200
    assert Path("run/last.safetensors").read_bytes() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_resume_after_signal_restores_optimiser_schedules_and_league(start_cli_process, wait_until, stop):
    flags = ["--games=32", "--batch-size=32", "--hidden=16", "--evaluate-rounds=2", "--evaluate-steps=3200"]
    process = start_cli_process("train", "--out=run", "--opponent=self", "--steps=10000000", *flags)
    wait_until(lambda: len(list(Path("run/snapshots").glob("0*"))) > 3)
    with pytest.raises(ArenaError, match="in use"):
        train(out="run", resume=True)
    process.send_signal(stop)
    assert ("arena train --resume --out run" in process.communicate()[1]) == (stop == signal.SIGINT)

    def read_state():
        tensors, body = checkpoint.read_tensor_file(Path("run/state.safetensors"))
        return unflatten_state(body, tensors)

    before = read_state()
    run = train(out="run", resume=True, steps=before["steps"] + 320)
    after = read_state()
    updates = [stored["learners"][0]["algorithm"]["_optimizers"][0]["state"][0]["step"] for stored in (before, after)]
    assert updates[1] - updates[0] == 7  # ten steps, less three to refill the buffer
    unrated = dict.fromkeys(["elo", "elo_low", "elo_high"])  # Each evaluation refits every row's rating.
    earlier_rows = run["curve"][: len(before["curve"])]
    assert [row | unrated for row in earlier_rows] == [row | unrated for row in before["curve"]]
    assert run["curve"][-1]["epsilon"] == pytest.approx(0.01)
    assert set(after["generations"]["kept"]) > set(before["generations"]["kept"])


def test_resume_after_interrupt_in_evaluation_has_complete_generations(tiny_train_settings, monkeypatch):
    def interrupt_second_generation(evaluator):
        if len(list(Path("run/snapshots").iterdir())) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("arena.agents.training.evaluator.Evaluator._prune_snapshots", interrupt_second_generation)
        train(**tiny_train_settings, opponent="self", evaluate_steps=1600, out="run")
    assert [row["steps"] for row in train(out="run", resume=True)["curve"]] == [0, 1632, 3200]
    assert len(list(Path("run/snapshots").iterdir())) == 3


def test_train_from_checkpoint_inherits_architecture_and_weights(tiny_train_settings):
    train(**tiny_train_settings, algo="dqn", out="first")
    train(**{"from": "first"}, steps=1, evaluate_rounds=1, out="second")
    assert torch.equal(read_weights("first/best.safetensors"), read_weights("second/last.safetensors"))


def test_train_non_finite_loss_raises_and_keeps_finite_checkpoint(tiny_train_settings, write_file):
    write_file(
        "bad.py", "import numpy as np\ndef late(before, after, outcome): return np.where(after.time > 60, np.inf, 0)"
    )
    with pytest.raises(ArenaError, match="last good checkpoint"):
        train(**tiny_train_settings, reward="bad.py:late", opponent="straight", evaluate_steps=320, out="run")
    assert (
        read_weights("run/last.safetensors").isfinite().all()
        and checkpoint.read_checkpoint(Path("run/last.safetensors"))[1].steps > 0
    )


def test_train_custom_reward_receives_both_views_and_outcome(tiny_train_settings, write_file):
    write_file("mine.py", "def reward(before, after, outcome): return (after.time > before.time) - 1.0 + (outcome > 0)")
    last = train(**tiny_train_settings | {"steps": 6400}, reward="mine.py:reward", opponent="random", out="run")[
        "curve"
    ][-1]
    assert last["return"] == last["win_rate"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "rainbw"}, "did you mean 'rainbow'"),
        ({"algo": "ddpg"}, "no continuous action"),
        ({"opponent": "exprt"}, "did you mean 'expert'"),
        ({"reward": "nowhere.py:f"}, "no file"),
        ({"from": "expert"}, "has no weights"),
        ({"stpes": 1}, "did you mean 'steps'"),
        ({"league": "expert"}, "needs --opponent self"),
        ({"resume": True}, "no run.json"),
        ({"device": "cuda:99"}, "no GPU"),
    ],
)
def test_train_invalid_settings_raise_before_writing(settings, message):
    with pytest.raises(ArenaError, match=message):
        train(**settings, out="run")
    assert not Path("run").exists()


def test_load_player_damaged_or_incompatible_checkpoint_raises(tiny_train_settings):
    train(**tiny_train_settings, out="run")
    valid_bytes = Path("run/best.safetensors").read_bytes()
    cases = {
        valid_bytes[:-20]: "damaged",
        valid_bytes[:-1] + bytes([valid_bytes[-1] ^ 1]): "checksum",
        valid_bytes.replace(b'\\"format\\": %d' % checkpoint.CHECKPOINT_FORMAT, b'\\"format\\": 9'): "format 9",
        pickle.dumps(print): "damaged",
        safetensors.torch.save({"a": torch.zeros(1)}): "not a checkpoint of this arena",
    }
    for content, message in cases.items():
        Path("bad.safetensors").write_bytes(content)
        with pytest.raises(ArenaError, match=message):
            load_player("bad.safetensors")
    with pytest.raises(ArenaError, match="made for the game duel"):
        load_player("run", "evasion")
    with pytest.raises(ArenaError, match="decision_interval"):
        load_player("run", decision_interval=0.5)
    assert str(Path.cwd()).encode() not in valid_bytes


def test_exploit_learned_method_scores_response_and_leaves_no_files(tiny_train_settings):
    result = exploit("expert", rounds=50, method="learned", **tiny_train_settings)
    assert result["score_low"] <= result["score"] <= result["score_high"] < 0.3
    assert result["wins"] + result["draws"] + result["losses"] == 100 and not list(Path().iterdir())


@pytest.mark.parametrize("function", [train, exploit])
def test_help_lists_settings_with_their_descriptions(function):
    text = " ".join(function.__doc__.split())
    assert f"gamma=0.99: {TrainSettings.model_fields['gamma'].description}" in text
    assert ("league_size=" in text) == (function is train)
