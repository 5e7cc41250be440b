"""A policy and the shard of games that it plays, in the learner's process or in a rollout worker."""

from typing import Protocol

from arena.agents.algorithms.policy_adapter import PolicyAdapter
from arena.agents.rollout.collector import Collector
from arena.agents.rollout.experience import Experience
from arena.agents.rollout.league import League
from arena.agents.rollout.negamax_collector import NegamaxCollector
from arena.agents.rollout.seated_games import RolloutTask
from arena.agents.training.context import TrainingContext
from arena.agents.training.worker_protocol import UpdateLeague


class Actor(Protocol):
    """Call `start_step`, which alone uses the policy's weights, and `finish_step` in turn."""

    league: League

    def start_step(self) -> None: ...

    def finish_step(self) -> Experience: ...


def make_rollout_task(context: TrainingContext, entry_role: str) -> RolloutTask:
    return RolloutTask(
        settings=context.settings,
        game_config=context.game_config,
        entry_role=entry_role,
        encoding=context.get_encoding(entry_role),
        encoder=context.make_encoder(entry_role),
        opponents=context.get_training_opponents(entry_role),
        extra_players=context.extras,
        reward_fn=context.reward_fn,
        # They cost little in a compiled game, and a user's algorithm may learn from them.
        needs_terminal_observations=context.base_game.is_compiled or not context.algorithm_spec.is_builtin,
    )


def make_actor(context: TrainingContext, entry_role: str, policy: PolicyAdapter, shard: range, seed: int) -> Actor:
    """Return a collector whose games and opponents are those of a run."""
    task = make_rollout_task(context, entry_role)
    if context.algorithm_spec.uses_search:
        from arena.agents.rollout.search_collector import SearchCollector

        return SearchCollector(task, policy, shard, seed)
    return (NegamaxCollector if context.settings.negamax else Collector)(task, policy, shard, seed)


def update_league(context: TrainingContext, actor: Actor, request: UpdateLeague) -> None:
    """Replace the snapshots in the actor's league, and the learner's scores against its opponents."""
    actor.league.scores = dict(request.scores)
    actor.league.set_snapshots(context.load_league_players(request.role, request.snapshot_paths))
