"""Wrap a game's own functions in the uniform ones of `CompiledRules`, and compile loops around them."""

import functools
import hashlib
import inspect
import traceback
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core.errors import NumbaWarning
from numpy.typing import NDArray

from arena import chance
from arena.compiled_rules import CompiledRules, RngState, StateRow
from arena.errors import ArenaError
from arena.game_compiler.arrays import IS_JIT_DISABLED, make_array_borrower, make_stack_allocator
from arena.game_compiler.compile_errors import summarize_compile_error
from arena.game_compiler.definition import RULE_PARAMETERS, GameDefinition
from arena.game_compiler.pipeline import LOOP_OPTIONS, compile_inline
from arena.game_compiler.rng import Rng
from arena.game_compiler.rng_overloads import register_rng_methods
from arena.game_compiler.translation import Translation
from arena.jit import decorators
from arena.jit.cache import GENERATED_FUNCTION_PREFIX, enable_cache
from arena.user_code.tracebacks import describe_game_error, summarize_error

_INLINED_SOURCES = (Path(__file__).parent, Path(decorators.__file__).parent, Path(chance.__file__))
_BYTE_ONES = 0x0101010101010101


class GameKernel(CompiledRules):
    """The `CompiledRules` of a `GameDefinition`. Nothing is compiled until a loop is first called."""

    def __init__(self, definition: GameDefinition) -> None:
        """Raise ArenaError if a rule uses a statement or a random generator that compiled code does not support."""
        self.name = definition.name
        self.side_count = definition.side_count
        self.action_count = definition.action_count
        self.state_size = definition.state_size + 1
        self.state_dtype = definition.state_dtype
        self.observation_shape = definition.observation_space.shape
        self.observation_dtype = np.dtype(definition.observation_space.dtype)
        self.ending_reasons = definition.ending_reasons
        self.is_turn_based = "get_current_side" in definition.functions
        self._definition = definition
        self._loops: dict[Hashable, Any] = {}
        rule_names = [name for name in RULE_PARAMETERS if name in definition.functions]
        game_files = [inspect.getfile(definition.functions[name].function) for name in rule_names]
        self._translation = Translation(self.name, game_files)
        self._rules = {name: self._translate_rule(name) for name in rule_names}
        sizes = (self.side_count, self.action_count, self.state_size, len(definition.ending_reasons))
        layout = (rule_names, sizes, self.state_dtype.str, self.observation_shape, self.observation_dtype.str)
        self.digest = _digest_values(layout, "" if IS_JIT_DISABLED else self._translation.finish())
        self._borrow_state = make_array_borrower((definition.state_size,), self.state_dtype)
        self._read_state = make_array_borrower((definition.state_size,), self.state_dtype, readonly=True)
        self._define_turn_order()
        self._define_outputs()
        self._define_transitions()
        self._define_sampling()

    def compile_loop[F: Callable[..., Any]](self, factory: Callable[..., F], *constants: Hashable) -> F:
        key = (factory, constants)
        if key not in self._loops:
            digest = _digest_values(self.digest, factory.__module__, factory.__qualname__, constants)
            self._loops[key] = self._compile_closure(factory(self, *constants), digest)
        return cast(F, self._loops[key])

    def inline[F: Callable[..., Any]](self, function: F) -> F:
        function.__qualname__ = f"{function.__name__}_{self.digest[:16]}"  # Unique among all cached machine code.
        return compile_inline(function)

    def _compile_closure(self, closure: Callable[..., Any], digest: str) -> Callable[..., Any]:
        if IS_JIT_DISABLED:
            dispatcher: Any = np.errstate(over="ignore")(closure)  # Compiled integers wrap around silently.
        else:
            closure.__qualname__ = f"{GENERATED_FUNCTION_PREFIX}{digest[:24]}"
            dispatcher = numba.njit(**LOOP_OPTIONS)(closure)
            enable_cache(dispatcher, _INLINED_SOURCES)
            dispatcher.compile = functools.partial(self._compile_signature, dispatcher.compile)

        @functools.wraps(closure)
        def run_loop(*arguments: object) -> Any:
            try:
                return dispatcher(*arguments)
            except ArenaError:
                raise
            except Exception as error:
                raise ArenaError(f"the game {self.name} failed: {self._describe_error(error)}") from error

        return run_loop

    def _describe_error(self, error: Exception) -> str:
        game_files = {code.co_filename for code in self._translation.code_objects}
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if "numba" in Path(frame.f_code.co_filename).parts and frame.f_code.co_filename not in game_files:
            return f"{summarize_error(error, '')}. Set NUMBA_DISABLE_JIT=1 to find its line"
        return describe_game_error(error)

    def _compile_signature(self, compile_fn: Callable[[object], object], signature: object) -> object:
        register_rng_methods()
        try:
            with warnings.catch_warnings(action="ignore", category=NumbaWarning):
                return compile_fn(signature)
        except Exception as error:
            raise summarize_compile_error(error, self.name, self._translation.code_objects) or error from None

    def _translate_rule(self, name: str) -> Callable[..., Any]:
        """Return a function of the parameters in `RULE_PARAMETERS`, which supplies `rules` if the user's takes it."""
        function, takes_rules = self._definition.functions[name]
        rules = self._definition.rules
        if not IS_JIT_DISABLED:
            function = self._translation.translate_value(function)
            rules = self._translation.translate_value(rules)
        if not takes_rules:
            return function
        return compile_inline(lambda *arguments: function(*arguments, rules))

    def _define_turn_order(self) -> None:
        side_count = self.side_count
        ending_index = self.state_size - 1
        is_turn_based = self.is_turn_based
        read_state = self._read_state
        side_rule = self._rules.get("get_current_side") or self.inline(lambda state: -1)
        elimination_rule = self._rules.get("is_eliminated") or self.inline(lambda state, side: False)
        side_error = f"get_current_side must return an integer from 0 to {side_count - 1}"

        @self.inline
        def get_ending(state: StateRow) -> int:
            return int(state[ending_index])

        @self.inline
        def is_terminal(state: StateRow) -> bool:
            return get_ending(state) != 0

        @self.inline
        def get_current_side(state: StateRow) -> int:
            side = np.int64(side_rule(read_state(state)))
            if is_turn_based and not 0 <= side < side_count:
                raise ValueError(side_error)
            return int(side)

        @self.inline
        def is_eliminated(state: StateRow, side: int) -> bool:
            return bool(elimination_rule(read_state(state), int(np.int64(side))))

        @self.inline
        def is_to_move(state: StateRow, side: int) -> bool:
            if is_terminal(state):
                return False
            return get_current_side(state) == side if is_turn_based else not is_eliminated(state, side)

        self.get_ending = get_ending
        self.is_terminal = is_terminal
        self.get_current_side = get_current_side
        self.is_eliminated = is_eliminated
        self.is_to_move = is_to_move

    def _define_outputs(self) -> None:
        action_count = self.action_count
        observation_size = int(np.prod(self.observation_shape))
        read_state = self._read_state
        borrow_mask = make_array_borrower((action_count,), np.int8)
        borrow_observation = make_array_borrower(self.observation_shape, self.observation_dtype)
        borrow_flat_observation = make_array_borrower((observation_size,), self.observation_dtype)
        mask_default = 0 if "write_action_mask" in self._rules else 1
        mask_rule = self._rules.get("write_action_mask") or self.inline(lambda state, side, mask: None)
        observation_rule = self._rules["write_observation"]

        @self.inline
        def write_action_mask(state: StateRow, side: int, mask: NDArray[np.int8]) -> None:
            flat_mask = borrow_mask(mask)
            for action in range(action_count):
                flat_mask[action] = mask_default
            mask_rule(read_state(state), int(np.int64(side)), flat_mask)
            for action in range(action_count):
                flat_mask[action] = flat_mask[action] != 0

        @self.inline
        def write_observation(state: StateRow, side: int, observation: NDArray[Any]) -> None:
            flat_observation = borrow_flat_observation(observation)
            for index in range(observation_size):
                flat_observation[index] = 0
            observation_rule(read_state(state), int(np.int64(side)), borrow_observation(observation))

        self.write_action_mask = write_action_mask
        self.write_observation = write_observation

    def _define_transitions(self) -> None:
        side_count = self.side_count
        ending_index = self.state_size - 1
        max_ending = max(len(self.ending_reasons), 1)
        is_turn_based = self.is_turn_based
        get_current_side = self.get_current_side
        borrow_state = self._borrow_state
        borrow_rng = make_array_borrower((1,), np.uint64)
        borrow_actions = make_array_borrower((side_count,), np.int64)
        borrow_rewards = make_array_borrower((side_count,), np.float32)
        allocate_actions = make_stack_allocator(side_count, np.int64)
        is_to_move = self.is_to_move
        reset_rule = self._rules["reset"]
        step_rule = self._rules["step"]
        ending_error = f"step must return False, True, or the number of one of the {max_ending} ending_reasons"

        @self.inline
        def reset(state: StateRow, rng: RngState) -> None:
            for index in range(ending_index + 1):
                state[index] = 0
            reset_rule(borrow_state(state), Rng(borrow_rng(rng)))

        @self.inline
        def call_step(state: StateRow, actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: RngState) -> bool:
            side_rewards = borrow_rewards(rewards)
            for side in range(side_count):
                side_rewards[side] = 0
            result = step_rule(borrow_state(state), actions, side_rewards, Rng(borrow_rng(rng)))
            if result is None or not result:
                return False
            ending = np.int64(result + 0)  # The addition unwraps an optional value.
            if not 1 <= ending <= max_ending:
                raise ValueError(ending_error)
            state[ending_index] = ending
            return True

        @self.inline
        def apply_action(state: StateRow, action: int, rewards: NDArray[np.float32], rng: RngState) -> bool:
            actions = allocate_actions()
            for side in range(side_count):
                actions[side] = action
            return call_step(state, actions, rewards, rng)

        @self.inline
        def step(state: StateRow, actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: RngState) -> bool:
            given_actions = borrow_actions(actions)
            own_actions = allocate_actions()  # The rules see no ignored action, so that none can affect the game.
            for side in range(side_count):
                if is_turn_based:
                    own_actions[side] = given_actions[get_current_side(state)]
                else:
                    own_actions[side] = given_actions[side] if is_to_move(state, side) else 0
            return call_step(state, own_actions, rewards, rng)

        self.reset = reset
        self.apply_action = apply_action
        self.step = step

    def _define_sampling(self) -> None:
        word_count = -(-self.action_count // 8)
        write_action_mask = self.write_action_mask
        allocate_words = make_stack_allocator(word_count, np.int64)
        borrow_rng = make_array_borrower((1,), np.uint64)

        @self.inline
        def sample_action(state: StateRow, side: int, rng: RngState) -> int:
            """Read the mask as little-endian words of eight entries, with no branch that could be mispredicted."""
            words = allocate_words()
            words[word_count - 1] = 0
            write_action_mask(state, side, words.view(np.int8))
            legal_count = 0
            for index in range(word_count):
                legal_count += words[index] * _BYTE_ONES >> 56
            if legal_count == 0:
                raise ValueError("a side is to move, and its action mask allows nothing")
            rank = int(Rng(borrow_rng(rng)).random() * legal_count)
            chosen_index = 0
            skipped_count = 0
            legal_count = 0
            for index in range(word_count - 1):
                word_sum = words[index] * _BYTE_ONES >> 56
                legal_count += word_sum
                chosen_index += legal_count <= rank
                skipped_count += word_sum * (legal_count <= rank)
            # Byte `i` of the product is the sum of bytes 0 to `i`. The addend sets its bit 4 if that exceeds the rank.
            flags = (words[chosen_index] + 15 - (rank - skipped_count)) * _BYTE_ONES >> 4 & _BYTE_ONES
            return int(8 * chosen_index + 8 - (flags * _BYTE_ONES >> 56))

        self.sample_action = sample_action


def _digest_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()
