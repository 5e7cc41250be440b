"""A batch of flight games on a GPU, with PyTorch tensors in and out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from arena.devices import check_device
from arena.envs.flight.batch_env import FlightBatchEnv
from arena.errors import ArenaError
from arena.jit.decorators import CUDA_SIMULATED
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import FlightRules
from arena.kernel.mechanics import CLOCK, COMMAND_SIZE
from arena.view import View

_THREADS_PER_BLOCK = 128


class CudaBatchEnv(FlightBatchEnv):
    """`info["reason"]` holds indices into `arena.kernel.mechanics.REASONS`, not names.

    Under Numba's CUDA simulator the tensors are on the CPU.
    """

    def __init__(self, game: FlightGame, rules: FlightRules, size: int, seed: int | None, device: str) -> None:
        self._is_simulated = CUDA_SIMULATED and device == "cuda"
        if not self._is_simulated:
            check_device(device)
        from numba import cuda

        from arena.kernel.cuda_backend import make_cuda_kernel

        if not cuda.is_available():
            raise ArenaError('Numba cannot use the GPU: install the extra, as in pip install ".[cuda]"')
        self._cuda = cuda
        self._kernel = make_cuda_kernel(game.mechanics)
        self.device = torch.device("cpu" if self._is_simulated else device)
        super().__init__(game, rules, size, seed)
        batch = self.flight_batch
        self._state, self._commands, self._encoding_indices, self._constants = (
            torch.tensor(array, device=self.device)
            for array in (
                batch.state,
                batch.commands,
                np.array([self._role_specs.observation_indices, self._reward_indices]),
                batch.packed_rules,
            )
        )

    def view(self, role: str) -> View:
        """Return a batched view on the CPU, from a copy of the states."""
        self.flight_batch.state[:] = self._state.cpu().numpy()
        return super().view(role)

    def reset(self, seed: int | None = None) -> dict[str, Any]:
        self._prepare_reset(seed)
        return self._role_specs.split_by_role(self._launch_kernel(is_reset=True)[0])

    def set_actions(self, role: str, actions: Any) -> None:
        if not self._has_reset:
            raise ArenaError("call reset before step")
        role_index = self.roles.index(role)
        action_kind = self._role_specs.encodings[role].action
        action_set = self.game.action_sets[role]
        action_tensor = torch.as_tensor(actions, device=self.device).detach()
        command_row = COMMAND_SIZE * role_index
        if action_kind == "discrete":
            is_integer = not action_tensor.is_floating_point() and action_tensor.dtype != torch.bool
            is_legal = (
                is_integer
                and action_tensor.shape == (self.size,)
                and ((action_tensor >= 0) & (action_tensor < len(action_set.names))).all()
            )
        else:
            low, high = torch.tensor(action_set.continuous_bounds, device=self.device)
            is_legal = (
                action_tensor.shape == (self.size, 2) and ((action_tensor >= low) & (action_tensor <= high)).all()
            )
        if not is_legal:
            super().set_actions(role, action_tensor.cpu().numpy())  # Raises ArenaError with the cause.
        if action_kind == "discrete":
            self._commands[command_row] = action_tensor
        else:
            self._commands[command_row] = -1
            self._commands[command_row + 1 : command_row + COMMAND_SIZE] = action_tensor.T

    def step(self, actions: Mapping[str, Any]) -> Any:
        self._set_all_actions(actions)
        observations, final_observations, rewards, (reasons, results) = self._launch_kernel(is_reset=False)
        truncated = (reasons == int(CLOCK)) & self._time_limit_truncates
        outcomes = {role: results * self.game.get_result_sign(role) for role in self.roles}
        info = {
            "final_observation": self._role_specs.split_by_role(final_observations),
            "outcome": outcomes,
            "reason": reasons,
        }
        rewards_by_role = dict(zip(self.roles, rewards, strict=True))
        return (
            self._role_specs.split_by_role(observations),
            rewards_by_role,
            (reasons > 0) & ~truncated,
            truncated,
            info,
        )

    def _set_seed(self, seed: int | None) -> None:
        super()._set_seed(seed)
        self._next_episode_indices = torch.tensor(self._episode_indices, device=self.device)

    def _launch_kernel(self, *, is_reset: bool) -> list[Any]:
        shape = (len(self.roles), self.size)
        outputs = [torch.empty(*shape, self._role_specs.max_observation_size, device=self.device) for _ in range(2)]
        outputs += [
            torch.empty(shape, device=self.device),
            torch.empty(2, self.size, dtype=torch.int8, device=self.device),
        ]
        tensors = [
            self._state,
            self._next_episode_indices,
            self._commands,
            self._encoding_indices,
            self._constants,
            *outputs,
        ]
        if self._is_simulated:
            self._kernel[self.size, 1](self._rng_key, is_reset, *(tensor.numpy() for tensor in tensors))
            return outputs
        with torch.cuda.device(self.device), self._cuda.gpus[torch.cuda.current_device()]:
            stream = self._cuda.external_stream(torch.cuda.current_stream().cuda_stream)
            arrays = [self._cuda.as_cuda_array(tensor, sync=False) for tensor in tensors]
            self._kernel[-(-self.size // _THREADS_PER_BLOCK), _THREADS_PER_BLOCK, stream](
                self._rng_key, is_reset, *arrays
            )
        return outputs
