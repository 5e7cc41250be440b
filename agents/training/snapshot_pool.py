"""The frozen snapshots of a self-play run, and which of them to keep."""

import itertools
from pathlib import Path

from arena.agents.training.run_directory import RunDirectory
from arena.agents.training.run_state import GenerationState, format_generation_name


def list_snapshot_paths(run: RunDirectory, state: GenerationState, learner_role: str) -> dict[str, Path]:
    """Return, by name and oldest first, the snapshots that play against `learner_role`."""
    return {
        format_generation_name(role, steps): run.get_snapshot_path(role, steps)
        for steps in state.snapshot_steps
        for role in run.context.list_opposing_learners(learner_role)
    }


def select_snapshot_to_prune(state: GenerationState) -> int:
    """Return the step count of the snapshot that leaves the smallest gap for its age, so that recent ones are densest.

    The first, the latest and each role's best are never selected.
    """
    kept_steps = state.snapshot_steps
    best_steps = {best.steps for best in state.best.values()}
    gaps = {
        steps: (next_steps - previous_steps) / (kept_steps[-1] - previous_steps) ** 0.5
        for (previous_steps, steps), next_steps in zip(itertools.pairwise(kept_steps), kept_steps[2:], strict=False)
        if steps not in best_steps
    }
    return min(gaps, key=gaps.__getitem__)


def remove_snapshot(run: RunDirectory, state: GenerationState, steps: int) -> None:
    """Remove a generation and its games from `state`. Its files are deleted once that state has been stored."""
    learners = run.context.learners
    names = {
        format_generation_name(roles, steps)
        for roles in (*learners, *map(run.context.list_opposing_learners, learners))
    }
    state.snapshot_steps.remove(steps)
    state.rated_games = [row for row in state.rated_games if names.isdisjoint((row.player, row.opponent))]
