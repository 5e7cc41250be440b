"""Frame stacking, the recurrent PPO and image networks: learning, playing and exporting."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from arena import ArenaError, aec_env
from arena.agents import load_policy, train
from arena.agents.algorithms.sequences import sample_sequence_minibatches
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference.onnx_backend import GruBackend
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.factory import make_network
from arena.agents.networks.memory import step_gru
from arena.agents.networks.torch_ops import TORCH_OPS
from arena.opponents import load_player
from arena.registry import load_game
from arena.runtime.space_encoder import NetworkIOSpec
from arena.tournaments import match

CUE = f"{Path(__file__).with_name('memory_games.py')}:Cue"
RECURRENT_SPEC = NetworkIOSpec(
    shape=(3,), action_counts=(2,), low=(0,), high=(1,), is_discrete=True, previous_action_count=1, recurrent_size=5
)
ACTOR_CONFIG = NetworkConfig("stochastic_actor", (8,))
SHORT_RUN = {"games": 16, "batch_size": 32, "steps": 640, "evaluate_rounds": 2, "hidden": (16,), "out": "run"}


def is_unsolved(trainer):
    return trainer.curve[-1]["score"] < 0.98


def measure_accuracy(player, **settings):
    report = match(("player", player), "random", game=CUE, set=settings, rounds=100, seed=1, workers=1)
    mean_return = next(row["return"] for row in report["players"] if row["name"] == "player")
    return (mean_return + 1) / 2


def record_turns(player, game_count):
    """Return the actions of one pilot of `player` in consecutive games of tic-tac-toe against itself."""
    env = aec_env("classic/tictactoe-v3")
    pilot = load_player(player, "classic/tictactoe-v3").pilot()
    games = []
    for _ in range(game_count):
        env.reset(seed=0)
        games.append([])
        while not any(env.terminations.values()):
            games[-1].append(int(pilot(env.unwrapped.view(env.agent_selection))))
            env.step(games[-1][-1])
    return games


def test_step_gru_with_torch_weights_matches_gru_cell():
    cell = nn.GRUCell(3, 5)
    inputs = torch.randn(4, 3)
    states = torch.randn(4, 5)
    input_gates = inputs @ cell.weight_ih.T + cell.bias_ih
    hidden_gates = states @ cell.weight_hh.T + cell.bias_hh
    assert torch.allclose(step_gru(TORCH_OPS, input_gates, hidden_gates, states), cell(inputs, states), atol=1e-6)


def test_gru_backend_in_any_batch_matches_torch_and_itself_bitwise():
    actor = make_network(ACTOR_CONFIG, RECURRENT_SPEC).requires_grad_(False)
    backend = GruBackend(actor.get_weights(), ACTOR_CONFIG, RECURRENT_SPEC)
    inputs = np.random.default_rng(0).normal(size=(37, RECURRENT_SPEC.input_size)).astype(np.float32)
    states = backend.compute_hidden_states(inputs)
    assert states == pytest.approx(actor.compute_hidden_states(inputs).numpy(), abs=1e-5)
    assert np.array_equal(states, np.vstack([backend.compute_hidden_states(row[None]) for row in inputs]))


def test_unroll_sequences_with_unchanged_weights_reproduces_stored_states():
    gru = make_network(ACTOR_CONFIG, RECURRENT_SPEC).gru.requires_grad_(False)
    is_last = np.isin(np.arange(20), (0, 8, 10, 19))
    inputs = torch.randn(20, RECURRENT_SPEC.input_size)
    for row in np.flatnonzero(~is_last):
        inputs[row + 1, -5:] = gru.compute_hidden_states(inputs[row, None])[0]
    minibatches = list(sample_sequence_minibatches(is_last, 4, 2))
    assert sorted(torch.cat([minibatch.rows for minibatch in minibatches]).tolist()) == list(range(20))
    assert sum(minibatch.batch_sizes[0] for minibatch in minibatches) == 7
    for rows, batch_sizes in minibatches:
        assert torch.allclose(gru.unroll_sequences(inputs[rows], batch_sizes), inputs[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recurrent": "gru", "algo": "dqn"}, "--recurrent is for --algo ppo, not dqn"),
        ({"recurrent": "gru", "network": "mine.py:make"}, "with --network, use --frame-stack"),
        ({"recurrent": "lstm"}, "unknown recurrent 'lstm'"),
        ({"frame_stack": 2, "algo": "alphazero"}, "alphazero does not take --frame-stack"),
    ],
)
def test_apply_defaults_with_unsupported_memory_raises(settings, message):
    with pytest.raises(ArenaError, match=message):
        apply_defaults({"game": "connect_four", **settings})


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"recurrent": "gru"}, {"frame_stack": 9, "opponent": "self", "self_share": 0.5}],
    ids=str,
)
def test_train_with_memory_answers_cue_as_checkpoint_module_and_onnx(settings):
    train(CUE, steps=400_000, evaluate_steps=15_000, callback=is_unsolved, out="run", **settings)
    policy = load_policy("run")
    inputs = (torch.zeros(2, 3), torch.zeros(2, policy.state_size), torch.zeros(2, 2))
    torch.onnx.export(policy, inputs, "policy.onnx", dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 3, verbose=False)
    assert min(map(measure_accuracy, ["run", policy, "policy.onnx"])) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("duel", {"algo": "q-table", "frame_stack": 3, "mirror": True}),
        ("evasion", {"algo": "ddpg", "frame_stack": 2, "mirror": True}),
        ("tron", {"recurrent": "gru", "frame_stack": 2, "opponent": "self", "self_share": 0.5}),
        (CUE, {"recurrent": "gru", "set": {"is_continuous": True, "shape": (24, 24, 3)}, "workers": 2}),
    ],
    ids=["table", "continuous", "league", "workers"],
)
def test_train_with_memory_resumes_with_its_architecture(game, settings):
    first = train(game, **SHORT_RUN, **settings)
    resumed = train(game, resume=True, out="run", steps=1280, workers=1)
    assert first["updated"]
    assert (resumed["steps"], resumed["settings"] | {"resume": False, "steps": 640, "workers": 1}) == (
        1280,
        first["settings"] | {"workers": 1},
    )


@pytest.mark.slow
def test_pilot_of_frame_stack_checkpoint_forgets_earlier_games():
    def randomise_weights(trainer):
        for parameter in trainer.model.parameters():
            nn.init.normal_(parameter)

    train("classic/tictactoe-v3", frame_stack=6, callback=randomise_weights, **SHORT_RUN)
    first_game, *later_games = record_turns("run/last.safetensors", 3)
    assert later_games == [first_game] * 2
    assert record_turns(load_policy("run/last.safetensors"), 2) == [first_game] * 2


def test_network_with_frame_stack_receives_frames_and_actions_as_planes():
    batches = []

    class Recorder(nn.Linear):
        def forward(self, images):
            batches.append(images.clone())
            return super().forward(images.flatten(1))

    def make(observations, actions):
        return Recorder(int(np.prod(observations.shape)), actions.n)

    train(CUE, set={"shape": (12, 12, 1), "delay": 1}, frame_stack=2, network=make, **SHORT_RUN)
    policy = load_policy("run", make)
    _, state = policy(torch.full((1, 144), 3.0))
    policy(torch.full((1, 144), 7.0), state, torch.tensor([[0.0, 1.0]]))
    assert torch.equal(batches[-1], torch.tensor([7.0, 3, 0, 1, 0, 0]).expand(1, 12, 12, 6))


@pytest.mark.parametrize("shape", [(84, 84, 3), (3, 84, 84), (210, 160, 3), (64, 64)])
def test_default_network_for_image_is_small_cnn(shape):
    settings = apply_defaults({"game": CUE, "set": {"shape": shape, "delay": 0}})
    game = load_game(CUE, settings.set)
    rules = game.configure(settings.set)
    io_spec = settings.make_encoder(game, rules, "a", game.resolve_encoding(rules, "a")).io_spec
    network = make_network(NetworkConfig("q_network", settings.hidden, conv_channels=settings.conv_channels), io_spec)
    assert any(isinstance(layer, nn.Conv2d) for layer in network.modules())
    assert sum(parameter.numel() for parameter in network.parameters()) < 200_000
    assert network.compute_action_values(torch.zeros(5, io_spec.input_size)).shape == (5, 2)


@pytest.mark.slow
def test_train_on_images_locates_square_and_plays_batch_invariantly():
    rules = {"shape": (48, 40, 3), "delay": 0}
    train(CUE, set=rules, steps=100_000, evaluate_steps=2000, callback=is_unsolved, out="run")
    assert measure_accuracy("run", **rules) >= 0.95
    policy = load_player("run", CUE, **rules).create_instance().policy
    images = np.random.default_rng(0).integers(256, size=(9, 48 * 40 * 3), dtype=np.uint8)
    values = policy.compute_action_values(images)
    assert np.array_equal(values, np.vstack([policy.compute_action_values(image[None]) for image in images]))
    assert values == pytest.approx(load_policy("run")(torch.tensor(images).float()).numpy(), rel=1e-3, abs=1e-3)
