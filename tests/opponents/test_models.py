import copy
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from arena.agents import load_policy, train
from arena.errors import ArenaError
from arena.opponents import gym_env, load_player
from arena.registry import load_game

TIC_TAC_TOE = "classic/tictactoe-v3"
# Each cell's value is its index, plus 10 if the opponent holds the cell before it.
WEIGHTS = np.zeros((18, 9), np.float32)
WEIGHTS[np.arange(1, 17, 2), np.arange(1, 9)] = 10
BIAS = np.arange(9, dtype=np.float32)


def act_like_model(view):
    values = view.observation.reshape(18) @ WEIGHTS + BIAS
    return int(np.where(view.action_mask, values, -np.inf).argmax())


def save_model(path, shape=("batch", 18), dtype=TensorProto.FLOAT, bias=BIAS, has_value=False, location=None):
    nodes = [
        helper.make_node("Cast", ["board"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["floats", "flat_shape"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["scores"]),
        helper.make_node("ReduceMax", ["scores", "axes"], ["value"]),
    ]
    constants = {"weights": WEIGHTS[:, : len(bias)], "bias": bias, "flat_shape": [-1, 18], "axes": [1]}
    output_names = ["value", "scores"] if has_value else ["scores"]
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("board", dtype, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location, size_threshold=100)
    return path


def make_linear_layer():
    layer = torch.nn.Linear(18, 9)
    layer.load_state_dict({"weight": torch.from_numpy(WEIGHTS.T), "bias": torch.from_numpy(BIAS)})
    return layer


def record_observations(opponent, game=TIC_TAC_TOE, episode_count=6, **settings):
    """Return every observation of a seeded random player against `opponent`, which they determine."""
    env = gym_env(game, opponent=opponent, **settings)
    env.action_space.seed(0)
    observations = []
    for seed in range(episode_count):
        _, info = env.reset(seed=seed)
        is_done = False
        while not is_done:
            mask = info.get("action_mask")
            action = env.action_space.sample(None if mask is None else mask.astype(np.int8))
            observation, _, terminated, truncated, info = env.step(action)
            observations.append(np.asarray(observation).tolist())
            is_done = terminated or truncated
    env.close()
    return observations


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shape": (1, 18)},
        {"shape": (4, 18)},
        {"shape": (18,)},
        {"shape": None},
        {"shape": ("batch", 3, 3, 2), "dtype": TensorProto.INT8},
        {"shape": (1, "rows", "columns", 2), "dtype": TensorProto.DOUBLE},
        {"has_value": True},
        {"location": "weights.bin"},
    ],
    ids=str,
)
def test_onnx_player_each_export_form_plays_highest_legal_value(options):
    assert record_observations(save_model("policy.onnx", **options)) == record_observations(act_like_model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": ("batch", 36)}, r"shape \[batch, 36\], but .* \[batch, 3, 3, 2\] or \[batch, 18\]"),
        ({"shape": ("batch", 2, 3, 3)}, r"shape \[batch, 2, 3, 3\]"),
        ({"bias": BIAS[:7]}, r"shape \[5, 9\], but it returns scores of shape \[5, 7\]"),
    ],
)
def test_onnx_player_wrong_shape_raises_with_both_shapes(options, message):
    with pytest.raises(ArenaError, match=message):
        load_player(save_model("policy.onnx", **options), TIC_TAC_TOE)


@pytest.mark.parametrize("size", [0, 200])
def test_onnx_player_truncated_file_raises(size):
    path = Path(save_model("policy.onnx"))
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ArenaError, match=r"policy\.onnx is not a valid ONNX model"):
        load_player(path, TIC_TAC_TOE)


def test_onnx_player_missing_external_data_raises_with_its_name():
    save_model("policy.onnx", location="weights.bin")
    Path("weights.bin").unlink()
    with pytest.raises(ArenaError, match=r"needs its external data file weights\.bin"):
        load_player("policy.onnx", TIC_TAC_TOE)


def test_onnx_player_infinitely_low_values_plays_first_legal_action():
    model = save_model("policy.onnx", bias=np.full(9, -np.inf, np.float32))
    assert record_observations(model) == record_observations(lambda view: int(view.action_mask.argmax()))


def test_gym_env_with_onnx_opponent_can_be_copied_and_pickled():
    env = gym_env(TIC_TAC_TOE, opponent=save_model("policy.onnx"))
    _, info = env.reset(seed=0)
    action = int(info["action_mask"].argmax())
    clones = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = env.step(action)[0].tolist()
    assert [clone.step(action)[0].tolist() for clone in clones] == [expected, expected]


@pytest.mark.slow
def test_match_onnx_player_with_nan_forfeits_with_cause(run_cli):
    save_model("policy.onnx", bias=np.full(9, np.nan, np.float32))
    result = run_cli("match", "policy.onnx", "random", "--game", TIC_TAC_TOE, "--rounds", 2, "--opening", 0)
    assert "scores has NaN for a legal action" in " ".join((result.out + result.err).split())


@pytest.mark.slow
def test_tournament_field_of_models_stores_each_with_only_its_own_data(write_file, run_cli):
    save_model("field/alice.onnx", location="alice.onnx.data")
    save_model("field/bob/export/net.onnx", shape=(1, 18), location="net.bin")
    write_file("field/bob/train.py", "print('training')")
    save_model("carol/policy.onnx", location="policy.onnx.data")
    shutil.make_archive("field/carol", "zip", "carol")
    shutil.copy("field/alice.onnx", "field/mallory.onnx")  # It names the data file of alice.
    write_file("field/dave.py", "WEIGHTS = 'net.onnx'\ndef act(view): return int(view.action_mask.argmax())")
    save_model("field/net.onnx")
    options = ["--game", TIC_TAC_TOE, "--rounds", 2, "--out", "ladder", "--json"]
    report = run_cli("tournament", "--field", "field", "--skip-broken", *options).json
    assert {"alice", "bob", "carol", "dave"} <= (names := {row["name"] for row in report["players"]})
    assert not names & {"mallory", "net"}
    assert "needs its external data file alice.onnx.data" in str(report["skipped"])
    shutil.rmtree("field")
    report = run_cli("match", "ladder:alice", "ladder:bob", *options[:4], "--json").json
    assert [row["forfeits"] for row in report["players"]] == [0, 0]


@pytest.mark.slow
def test_tournament_changed_external_data_is_a_new_version(run_cli):
    arguments = ["tournament", save_model("policy.onnx", location="weights.bin"), "random", "--game", TIC_TAC_TOE]
    run_cli(*arguments, "--rounds", 1, "--out", "ladder")
    Path("weights.bin").write_bytes(bytes(WEIGHTS.nbytes))
    assert "policy has changed" in run_cli(*arguments, "--rounds", 2, "--out", "ladder", code=2).err


class ActorCritic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.9), make_linear_layer())
        self.act = torch.nn.Identity()
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, boards):
        assert boards.shape[1:] == (3, 3, 2) and not torch.is_grad_enabled()
        self.call_count += 1
        logits = self.act(self.layers(boards.flatten(1)))
        return logits.amax(1), logits


def test_module_player_in_training_mode_plays_in_evaluation_mode_and_is_unchanged():
    module = ActorCritic()
    assert record_observations(module) == record_observations(act_like_model)
    assert module.training and module.call_count == 0
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_module_player_flat_float64_input_plays_highest_legal_value():
    assert record_observations(make_linear_layer().double()) == record_observations(act_like_model)


def test_module_player_with_act_method_is_an_ordinary_player():
    class Player(torch.nn.Module):
        def act(self, view):
            return act_like_model(view)

    assert record_observations(Player()) == record_observations(act_like_model)


def test_module_player_wrong_output_size_raises_with_both_shapes():
    with pytest.raises(ArenaError, match=r"shape \[5, 9\], but it returns output of shape \[5, 4\]"):
        load_player(torch.nn.Linear(18, 4), TIC_TAC_TOE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"game": TIC_TAC_TOE, "opponent": "self"},
        {"game": "duel", "opponent": "pursuit", "set": {"observation": "paper"}},
    ],
    ids=["roles", "encoding"],
)
def test_load_policy_as_player_plays_the_games_of_its_checkpoint(settings, tiny_train_settings):
    train(out="run", **settings, **tiny_train_settings)
    game = settings["game"]
    for role in load_game(game).sides:
        expected = record_observations("run", game, 2, role=role)
        assert record_observations(load_policy("run"), game, 2, role=role) == expected
