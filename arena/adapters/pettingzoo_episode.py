"""One episode of a PettingZoo environment, stepped as PettingZoo's documented loops step it."""

import functools
import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils import conversions

from arena.runtime.pytree import strip_objects
from arena.type_aliases import Action, ActionMask, Observation

type AgentId = Hashable
type Info = Mapping[str, object]
type Env = Any  # An `AECEnv` or a `ParallelEnv`, possibly written for an older API.

_AGENT_TABLES = ("agents", "rewards", "_cumulative_rewards", "terminations", "truncations", "infos")
# These envs' final `step(None)` only removes the agent, so it is skipped. A user's subclass or wrapper may do more.
_PLAIN_FINAL_STEP_PACKAGE = "pettingzoo.classic."
_NO_REWARDS: Mapping[AgentId, float] = {}


class Episode(ABC):
    """The state of one episode, which starts when this object is created.

    Attributes:
        acting: The agents that act in the next step. Empty once the episode is over.
        rewards: Each agent's reward since the caller last replaced this dict.
        observations: The latest observation that the loop gave each agent.
        infos: The latest info that the loop gave each agent.
        terminated: For each agent that has left, True if it was terminated and False if it was truncated.
        is_truncated: Whether the episode is over and one of the last agents to leave was not terminated.
    """

    def __init__(self, env: Env) -> None:
        self.env = env
        self.acting: Collection[AgentId] = ()
        self.rewards: dict[AgentId, float] = {}
        self.observations: dict[AgentId, Observation] = {}
        self.infos: dict[AgentId, Info | None] = {}
        self.terminated: dict[AgentId, bool] = {}
        self.is_truncated = False

    @abstractmethod
    def step(self, actions: Mapping[AgentId, Action]) -> None:
        """Apply one action for each agent in `acting`."""

    def observe(self, agent: AgentId) -> tuple[Observation, Info]:
        """Return the agent's observation and info. The observation is None if the env has given it none."""
        return self.observations.get(agent), self.infos.get(agent) or {}

    def has_observation(self, agent: AgentId) -> bool:
        """Return whether `observe` has an observation for the agent."""
        return self.observations.get(agent) is not None

    def _add_reward(self, agent: AgentId, reward: float) -> None:
        self.rewards[agent] = self.rewards.get(agent, 0.0) + reward


class AecEpisode(Episode):
    """An episode of an `AECEnv`. An agent's return is the sum of the rewards that `last()` gives it.

    With PettingZoo's own `last()`, `env.rewards` is credited at once and corrected at the agent's next turn, so that
    an episode that is cut off includes the rewards that its agents have not read yet. If `last()` gives no reward in
    the whole episode, the env never calls `_accumulate_rewards`, and `env.rewards` stands uncorrected.
    """

    def __init__(self, env: Env, seed: int, final_observers: Collection[AgentId]) -> None:
        """Reset `env`. Only the agents in `final_observers` need their observation at the end of the episode."""
        super().__init__(env)
        self._final_observers = final_observers
        self._has_default_last = has_default_last(env)
        self._credited: dict[AgentId, float] = {}  # From `env.rewards`, since each agent's last turn.
        self._unconfirmed: dict[AgentId, float] | None = {}  # None once `last()` has given a reward.
        reset_env(env, seed)
        if not env.agents:
            raise ValueError("`agents` is empty after reset()")
        if self._has_default_last and not hasattr(env, "terminations") and hasattr(env, "dones"):
            raise TypeError(
                "it has `dones`, which PettingZoo 1.22 replaced: set the dicts `terminations` and `truncations` instead"
            )
        self._select_agent()

    def step(self, actions: Mapping[AgentId, Action]) -> None:
        if self.acting:  # An episode can be over at reset.
            env = self.env
            env.step(*actions.values())
            if self._has_default_last and any(env.rewards.values()):
                self._credit_rewards()
            self._select_agent()

    def observe(self, agent: AgentId) -> tuple[Observation, Info]:
        if agent in self.acting or not self._is_observed_on_demand(agent):
            return self.observations.get(agent), self.infos.get(agent) or {}
        return self.env.observe(agent), self.env.infos.get(agent) or {}

    def has_observation(self, agent: AgentId) -> bool:
        return self._is_observed_on_demand(agent) or super().has_observation(agent)

    def _is_observed_on_demand(self, agent: AgentId) -> bool:
        """Return whether to call `env.observe` out of turn. An overridden `last()` may hide part of what that shows."""
        if agent in self.terminated and (agent in self.observations or agent in self._final_observers):
            return False
        return self._has_default_last and agent in self.env.agents

    def _select_agent(self) -> None:
        """Set `acting` to the next live agent, or to nothing if the episode is over."""
        env = self.env
        if env.agents and not self._read_last(agent := env.agent_selection):
            self.acting = (agent,)
        else:
            self._step_done_agents()

    def _step_done_agents(self) -> None:
        """Step done agents with None until a live agent is selected or none remains. The first is already read."""
        env = self.env
        self.acting = ()
        departed: list[AgentId] = []
        restore_tables = None
        while env.agents:
            agent = env.agent_selection
            if departed and not self._read_last(agent):
                self.acting = (agent,)
                return
            departed.append(agent)
            if departed.count(agent) > 2:
                raise ValueError(f"agent {agent!r} is done, but does not leave `agents` at its step(None)")
            if restore_tables or not self._are_all_done():
                env.step(None)
            elif type(env).__module__.startswith(_PLAIN_FINAL_STEP_PACKAGE):
                departed += self._read_remaining_agents(agent)
                break
            else:
                restore_tables = _save_agent_tables(env.unwrapped)
                if not self._try_final_step(agent):
                    restore_tables()
                    departed += self._read_remaining_agents(agent)
                    break
            self._credit_rewards()
        if not departed:  # The env emptied `agents` without giving them a last turn.
            self.infos |= env.infos
            departed = [agent for agent in self.infos if agent not in self.terminated]
            for agent in departed:
                self.terminated[agent] = bool(env.terminations.get(agent) or not env.truncations.get(agent))
        self.is_truncated = not all(self.terminated[agent] for agent in departed)
        if restore_tables:  # `render` and `observe` may index them by agent.
            restore_tables()

    def _read_last(self, agent: AgentId) -> bool:
        """Record what `last()` gives the selected agent, and return whether that agent is done."""
        env = self.env
        if self._has_default_last:  # Inlined, to skip final observations that nobody reads.
            terminated = env.terminations[agent]
            is_done = terminated or env.truncations[agent]
            is_observed = not is_done or agent in self._final_observers or not self._are_all_done()
            observation = env.observe(agent) if is_observed else None
            reward = getattr(env, "_cumulative_rewards", _NO_REWARDS).get(agent)
            info = env.infos.get(agent)
        else:
            observation, reward, terminated, truncated, info = _unpack_transition(env.last())
            is_done = terminated or truncated
        if reward or self._credited:
            self._correct_reward(agent, _read_reward(reward) if reward else 0.0)
        if not is_done:
            self.observations[agent] = observation
            self.infos[agent] = info
            if self.terminated:
                self.terminated.pop(agent, None)
            return False
        self.terminated[agent] = bool(terminated)
        self.infos[agent] = dict(info or {})
        if observation is None:
            self.observations.pop(agent, None)
        else:
            self.observations[agent] = strip_objects(observation)  # A copy: later steps may overwrite its buffer.
        return True

    def _credit_rewards(self) -> None:
        if self._has_default_last:
            for agent, reward in self.env.rewards.items():
                if reward:
                    amount = _read_reward(reward)
                    self._add_reward(agent, amount)
                    self._credited[agent] = self._credited.get(agent, 0.0) + amount

    def _correct_reward(self, agent: AgentId, reward: float) -> None:
        """Replace what the agent was credited since its last turn with `reward`, which `last()` gave it."""
        credited = self._credited.pop(agent, 0.0)
        if self._unconfirmed is not None:
            if not reward:
                self._unconfirmed[agent] = self._unconfirmed.get(agent, 0.0) + credited
                return
            for other_agent, amount in self._unconfirmed.items():
                self._add_reward(other_agent, -amount)
            self._unconfirmed = None
        if reward != credited:
            self._add_reward(agent, -credited)
            self._add_reward(agent, reward)

    def _are_all_done(self) -> bool:
        env = self.env
        if not hasattr(env, "terminations"):
            return all(env.dones[agent] for agent in env.agents)
        terminations = env.terminations
        return all([terminations[agent] or env.truncations[agent] for agent in env.agents])  # noqa: C419 - faster

    def _try_final_step(self, agent: AgentId) -> bool:
        """Call `step(None)` when every agent is done. Return False if the env does not implement that step."""
        agents = list(self.env.agents)
        try:
            self.env.step(None)
        except TypeError, ValueError, LookupError, AssertionError, AttributeError:  # It took None for an action.
            return False
        return list(self.env.agents) != agents or not self._are_all_done()

    def _read_remaining_agents(self, selected: AgentId) -> list[AgentId]:
        remaining = [agent for agent in self.env.agents if agent != selected]
        for agent in remaining:
            self.env.unwrapped.agent_selection = agent
            self._read_last(agent)
        return remaining


class ParallelEpisode(Episode):
    """An episode of a `ParallelEnv`.

    A live agent waits, and is given its default action, if `turn_based_aec_to_parallel` has selected another agent, or
    if its `Discrete` action mask is all zeros while another agent can act.
    """

    def __init__(
        self, env: Env, seed: int, default_actions: Mapping[AgentId, Action], discrete_agents: Collection[AgentId]
    ) -> None:
        super().__init__(env)
        self._default_actions = default_actions
        self._discrete_agents = discrete_agents
        converter = conversions.turn_based_aec_to_parallel_wrapper
        self._turn_based_env = next(
            (layer.aec_env for layer in iterate_layers(env) if isinstance(layer, converter)), None
        )
        result = reset_env(env, seed)
        observations, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if not isinstance(observations, Mapping):
            raise TypeError(f"reset() should return dicts of observations and infos by agent, not {result!r}")
        self.observations |= observations
        self.infos |= infos or {}
        self._live_agents = list(env.agents)
        if not self._live_agents:
            raise ValueError("`agents` is empty after reset()")
        self._select_agents()

    def step(self, actions: Mapping[AgentId, Action]) -> None:
        stepped_agents = self._live_agents
        result = self.env.step({agent: actions.get(agent, self._default_actions[agent]) for agent in stepped_agents})
        observations, rewards, terminations, truncations, infos = _unpack_transition(result)
        truncations = truncations or {}
        infos = infos or {}
        for table in (observations, rewards, terminations, truncations, infos):
            table_type: type = type(table)
            if table_type is not dict and not is_mapping_type(table_type):
                type_names = ", ".join(type(value).__name__ for value in result)
                raise TypeError(f"step() should return dicts by agent, not ({type_names})")
        for agent, reward in rewards.items():
            if reward:
                self._add_reward(agent, _read_reward(reward))
        done_agents: Collection[AgentId] = ()
        if any(terminations.values()) or any(truncations.values()):
            done_agents = {agent for table in (terminations, truncations) for agent, flag in table.items() if flag}
        self._live_agents = [agent for agent in self.env.agents if agent not in done_agents]
        for agent in self._live_agents:
            self.observations[agent] = observations.get(agent)
            self.infos[agent] = infos.get(agent)
            if self.terminated:
                self.terminated.pop(agent, None)
        if done_agents or self._live_agents != stepped_agents:
            for agent in self._default_actions:
                is_leaving = agent in stepped_agents or (agent in done_agents and agent not in self.terminated)
                if is_leaving and agent not in self._live_agents:
                    self.terminated[agent] = bool(terminations.get(agent))
                    self.observations[agent] = strip_objects(observations.get(agent))
                    self.infos[agent] = dict(infos.get(agent) or {})
                elif agent in done_agents and infos.get(agent):  # An agent that left earlier can learn its outcome now.
                    self.infos[agent] = dict(infos[agent])
            self.is_truncated = not self._live_agents and not all(self.terminated[agent] for agent in stepped_agents)
        self._select_agents()

    def _select_agents(self) -> None:
        live_agents = self._live_agents
        if self._turn_based_env is not None:
            acting = [agent for agent in live_agents if agent == self._turn_based_env.agent_selection]
        else:
            acting = [agent for agent in live_agents if agent not in self._discrete_agents or self._can_act(agent)]
        self.acting = acting or live_agents

    def _can_act(self, agent: AgentId) -> bool:
        mask = get_mask(self.observations.get(agent), self.infos.get(agent))
        return mask is None or bool(np.count_nonzero(mask))


@functools.lru_cache(maxsize=64)
def is_mapping_type(value_type: type) -> bool:
    """Return whether `value_type` is a `Mapping`. `isinstance` with that ABC is too slow to call at every step."""
    return issubclass(value_type, Mapping)


def get_mask(observation: Observation, info: Info | None) -> ActionMask:
    """Return the action mask in the observation, or else the one in the info, or None."""
    observation_type: type = type(observation)
    if observation_type is dict or is_mapping_type(observation_type):
        mask = observation.get("action_mask")
        if mask is not None:
            return mask
    return info.get("action_mask") if info else None


def has_default_last(env: Env) -> bool:
    """Return whether `env.last` is PettingZoo's own. A `BaseWrapper` does not forward to the `last` that it wraps."""
    return getattr(env.last, "__func__", None) in (AECEnv.last, conversions.parallel_to_aec_wrapper.last)


def reset_env(env: Env, seed: int) -> Any:
    """Reset and seed `env`, and return what its `reset` returns. Older envs take the seed through `seed()`."""
    if _accepts_seed(type(env).reset):
        return env.reset(seed=seed)
    if callable(getattr(env, "seed", None)):
        env.seed(seed)
    return env.reset()


@functools.lru_cache(maxsize=32)
def _accepts_seed(reset: Callable[..., object]) -> bool:
    parameters = inspect.signature(reset, annotation_format=Format.STRING).parameters
    return "seed" in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _unpack_transition(result: object) -> Sequence[Any]:
    """Return the five values of `step()` or `last()`. The older API has four: its `done` counts as termination."""
    if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
        raise TypeError(f"expected (observation, reward, termination, truncation, info) from the env, not {result!r}")
    return result if len(result) == 5 else (*result[:3], None, result[3])


def _read_reward(reward: SupportsFloat) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def iterate_layers(env: Env) -> Iterator[Env]:
    """Yield `env` and each env that it wraps, outermost first."""
    while hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env")


def _save_agent_tables(env: Env) -> Callable[[], None]:
    """Return a function that undoes the removal of agents from the lists and dicts of an unwrapped `AECEnv`."""
    attributes: dict[str, Any] = env.__dict__
    tables = {name: attributes[name] for name in _AGENT_TABLES if isinstance(attributes.get(name), (list, dict))}
    copies = [table.copy() for table in tables.values()]

    def restore_tables() -> None:
        # They are restored in place, because `possible_agents` may alias `agents`.
        for table, saved in zip(tables.values(), copies, strict=True):
            if isinstance(table, list):
                table[:] = saved
            else:
                table.update(saved)
        attributes.update(tables)

    return restore_tables
