"""A checkpoint as a player. The loader finds `LoadedCheckpoint` through the entry-point group `arena.formats`."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from arena.agents.algorithms.registry import get_algorithm_spec, make_network_config
from arena.agents.inference import checkpoint
from arena.agents.inference.memory_player import MemoryPlayer
from arena.agents.inference.policy_player import CheckpointPlayer
from arena.agents.networks.forward import Bins
from arena.agents.networks.policies import Policy, make_policy
from arena.builtin_games import load_builtin_game
from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Game
from arena.game_names import is_builtin_game
from arena.opponents.parameters import check_parameter_names
from arena.opponents.sources.resolver import name_checkpoint
from arena.runtime.space_encoder import NetworkIOSpec, SpaceEncoder
from arena.search.support import MAX_SIMULATIONS
from arena.settings import Settings, define_setting
from arena.view import RoleEncoding

if TYPE_CHECKING:
    from arena.agents.inference.search_player import SearchPlayer
    from arena.agents.networks.base import Network
    from arena.agents.networks.custom import NetworkFactory


class _SearchParameters(Settings):
    simulations: int = define_setting(0, "simulations per move; 0 plays the network alone", 0, MAX_SIMULATIONS)


class LoadedCheckpoint:
    """A checkpoint's header and weights, from which players and networks are built.

    Attributes:
        simulations: The size of its player's tree search, or 0 if it does not search.
    """

    def __init__(
        self, path: Path, code: Callable[..., Any] | None = None, network: "NetworkFactory | None" = None
    ) -> None:
        """Read the checkpoint at `path`.

        Args:
            path: A safetensors file.
            code: The user's algorithm factory, or else network factory, with which it was trained.
            network: The network factory, if both the algorithm and the network were the user's.

        Raises:
            ArenaError: If the file is damaged, or `code` is missing or superfluous.
        """
        self.weights, self.header = checkpoint.read_checkpoint(path)
        self._path = path
        self.name = path.parent.name if path.stem == "best" else name_checkpoint(path.absolute())
        self._algorithm_factory = code if self.header.is_custom else None
        self._network_factory = network if self.header.is_custom else code
        if (required_code := self.header.required_code) and not code:
            fix = (
                "give it again, as `load_checkpoint` takes it"
                if required_code.startswith("python:")
                else f"enter it through that file, as {required_code}@{path}"
            )
            raise ArenaError(f"the checkpoint was made by {required_code.removeprefix('python:')}: {fix}")
        if code and not required_code:
            raise ArenaError(f"{path} was made by a built-in learner: name it alone")
        settings = self.header.get_train_settings()
        self._uses_search = get_algorithm_spec(settings.algo).uses_search
        self.simulations = settings.play_simulations if self._uses_search else 0

    def with_parameters(self, keywords: Mapping[str, Any]) -> Self:
        """Return a copy that plays with `keywords`. Only a checkpoint that searches has any: `simulations`.

        Raises:
            ArenaError: If a keyword is unknown or invalid.
        """
        if not self._uses_search:
            raise ArenaError(f"it is a checkpoint of {self.header.settings['algo']}, and takes no parameters")
        check_parameter_names(self.name, keywords, _SearchParameters.model_fields)
        copied = copy.copy(self)
        copied.simulations = _SearchParameters.from_mapping(keywords).simulations
        return copied

    def select_role(self, role: str | None) -> "LoadedCheckpoint":
        """Return the checkpoint of the run's second learner if that plays `role`, and otherwise this one."""
        for path in sorted(self._path.parent.glob(f"*/{self._path.name}")) if role else ():
            header = checkpoint.read_checkpoint(path)[1]
            is_second_learner = path.parent.name == header.role != self.header.role
            if is_second_learner and role in (header.role, *(header.io_spec.roles if header.io_spec else ())):
                return LoadedCheckpoint(path, self._algorithm_factory or self._network_factory, self._network_factory)
        return self

    def get_role_index(self, role: str | None) -> int:
        """Return the index of `role` among those that the network distinguishes, or 0 if it has no role input.

        Raises:
            ArenaError: If the network distinguishes roles, and `role` is not one of them.
        """
        roles = self.header.io_spec.roles if self.header.io_spec else ()
        if (name := role or self.header.role) in roles:
            return roles.index(name)
        if role and roles:
            raise make_unknown_name_error("role", role, roles)
        return 0

    def create_player(
        self, game: Game, rules: Settings, entry_role: str
    ) -> "CheckpointPlayer | MemoryPlayer | SearchPlayer":
        """Return a batched player for `entry_role`.

        Raises:
            ArenaError: If the checkpoint was trained for another game, role or spaces.
        """
        header = self.header
        if game.inner and header.game == game.inner[0].name:
            player = self.create_player(*game.inner, entry_role)
            _check_wrapper_spaces(game, rules, game.resolve_role(entry_role), player.encoding)
            return player
        header.check_compatibility(game, rules, entry_role)
        encoding = game.resolve_encoding(
            rules, game.resolve_role(entry_role), observation=header.observation, action=header.action
        )
        settings = header.get_train_settings()
        encoder = settings.make_encoder(game, rules, entry_role, encoding)
        header.check_io_spec(encoder.io_spec)
        policy = self._build_policy(game, encoder)
        if self.simulations:
            from arena.agents.inference.search_player import SearchPlayer
            from arena.agents.networks.leaf_evaluator import NetworkEvaluator

            roles = game.roles if game.symmetric else game.get_controlled_roles(entry_role)
            evaluator = NetworkEvaluator(policy, encoder, encoding, roles)
            return SearchPlayer(game, rules, evaluator, self.simulations, header.return_divisor)
        stateless_player = CheckpointPlayer(policy, encoder, encoding, is_batch_invariant=not header.required_code)
        if not encoder.io_spec.recurrent_size:
            return MemoryPlayer(stateless_player, None) if encoder.io_spec.has_memory else stateless_player
        from arena.agents.inference.onnx_backend import GruBackend

        io_spec = header.io_spec or encoder.io_spec
        gru = GruBackend(self.weights, make_network_config(settings, io_spec), io_spec)
        return MemoryPlayer(stateless_player, gru.compute_hidden_states)

    def create_lookahead_player(
        self, game: Game, rules: Settings, entry_role: str, models_opponent: bool = True
    ) -> object:
        """As `create_player`, with a search over the checkpoint's action values. The result is for the loader."""
        from arena.agents.search.adaptive_lookahead import add_opponent_model
        from arena.agents.search.lookahead import Lookahead, ValueDefinition

        header = self.header
        if self._uses_search:
            raise ArenaError(f"lookahead is for a DQN: {self.name} already searches, as in {self.name},simulations=600")
        player = self.create_player(game, rules, entry_role)
        if not isinstance(player, CheckpointPlayer):
            raise ArenaError("lookahead needs the values of states, and those of a policy with memory are of histories")
        if reason := game.get_simulation_error():
            raise ArenaError(f"lookahead cannot play: {reason}")
        settings = header.get_train_settings()
        if make_network_config(settings, player.encoder.io_spec).kind not in ("q_network", "q_table"):
            raise ArenaError(f"lookahead needs the values of actions, which {settings.algo} does not learn")
        training_rules = header.rules | ({"reward": "sparse"} if header.has_custom_reward else {})
        value_definition = ValueDefinition(header.settings["gamma"], header.reward_scale, training_rules)
        search = Lookahead(player.policy, player.encoder, player.encoding, value_definition, game, rules, entry_role)
        return add_opponent_model(search, game) if models_opponent else search

    def build_network(self, io_spec: NetworkIOSpec | None = None) -> "Network":
        """Return the PyTorch network of a built-in algorithm. A third-party game is not loaded for this.

        Args:
            io_spec: Used if the header has none, as in format 1. Defaults to that of the game's default settings.

        Raises:
            ArenaError: If a user's algorithm trained the checkpoint.
        """
        import torch

        from arena.agents.networks.factory import make_network
        from arena.runtime.torch_config import configure_torch

        header = self.header
        if header.is_custom:
            raise ArenaError(
                f"the checkpoint is of the algorithm {header.required_code}, whose network only that can build"
            )
        io_spec = header.io_spec or io_spec
        if io_spec is None:
            game = load_builtin_game(header.game)
            encoding = RoleEncoding(header.observation, action=header.action)
            io_spec = SpaceEncoder(game, game.rules(), header.role, encoding).io_spec
        config = make_network_config(header.get_train_settings(), io_spec)
        with configure_torch(1), torch.random.fork_rng([]):  # Initialisation must not advance the caller's generator.
            network = make_network(config, io_spec, self._network_factory, self._get_bins())
            checkpoint.copy_weights(network.get_weights(), self.weights)
        return network.eval()

    def _get_bins(self) -> Bins:
        builtin_bins = load_builtin_game(self.header.game).bins if is_builtin_game(self.header.game) else ()
        return builtin_bins or self.header.bins

    def _build_policy(self, game: Game, encoder: SpaceEncoder) -> Policy:
        """Only a user's algorithm or network imports PyTorch."""
        if self._algorithm_factory:
            return self._build_custom_algorithm_policy(self._algorithm_factory, game, encoder)
        io_spec = self.header.io_spec or encoder.io_spec
        config = make_network_config(self.header.get_train_settings(), io_spec)
        if self._network_factory:
            from arena.agents.inference.torch_backend import TorchBackend

            return make_policy(TorchBackend(self.build_network(io_spec)), config, io_spec)
        from arena.agents.inference.onnx_backend import MlpBackend, TableBackend

        if config.kind == "q_table":
            return make_policy(TableBackend(self.weights, io_spec, self._get_bins()), config, io_spec)
        return make_policy(MlpBackend(self.weights, config, io_spec), config, io_spec)

    def _build_custom_algorithm_policy(self, factory: Callable[..., Any], game: Game, encoder: SpaceEncoder) -> Policy:
        import torch

        from arena.agents.algorithms.context import AlgorithmContext
        from arena.agents.algorithms.policy_adapter import PolicyAdapter
        from arena.agents.inference.torch_backend import CustomAlgorithmPolicy
        from arena.runtime.torch_config import configure_torch

        settings = self.header.get_train_settings()
        config = make_network_config(settings, encoder.io_spec)
        context = AlgorithmContext(encoder, settings, game, config, self._network_factory)
        with configure_torch(1), torch.random.fork_rng([]):
            algorithm = factory(context).eval()
            checkpoint.copy_weights(algorithm.policy.state_dict(), self.weights)
        mask_size = encoder.io_spec.output_size if self.header.has_action_masks else 0
        return CustomAlgorithmPolicy(PolicyAdapter(algorithm, self.header.has_action_masks), mask_size)


def _check_wrapper_spaces(wrapper: Game, rules: Settings, role: str, encoding: RoleEncoding) -> None:
    """A checkpoint of the inner game receives only the wrapper's observations, so the spaces must be the same."""
    assert wrapper.inner
    inner_game, inner_rules = wrapper.inner
    expected = inner_game.spaces(inner_rules, role, RoleEncoding(encoding.observation, action=encoding.action))
    actual = wrapper.spaces(rules, role, RoleEncoding())
    if (expected[0].shape, expected[1]) != (actual[0].shape, actual[1]):
        raise ArenaError(
            f"the checkpoint was made for other observations or actions: {expected[0].shape} and {expected[1]} in "
            f"{inner_game.name}, but the wrapper {wrapper.name} has {actual[0].shape} and {actual[1]}"
        )
