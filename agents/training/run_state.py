"""The state from which a run resumes, and its serializers for `state.safetensors`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from arena.agents.results import CurveRow
from arena.runtime.scoring import ReturnSummary


class RatedGames(NamedTuple):
    """The `points` that `player` scored in `game_count` games against `opponent`."""

    player: str
    opponent: str
    points: float
    game_count: float


class BestGeneration(NamedTuple):
    steps: int
    score: float


class PrunedRating(NamedTuple):
    """The Elo of a pruned generation, relative to the snapshot that then preceded it."""

    steps: int
    previous_steps: int
    elo_offset: float
    margin: float


@dataclass
class GenerationState:
    """What a run knows of its generations. A generation's name is `ROLE STEPS`.

    Attributes:
        snapshot_steps: The step count of each snapshot that has not been pruned.
        best: By role.
        pruned_ratings: Of the first learner.
        mean_returns: By generation and evaluation opponent.
        return_summary: Of every evaluation game.
    """

    snapshot_steps: list[int] = field(default_factory=list)
    rated_games: list[RatedGames] = field(default_factory=list)
    best: dict[str, BestGeneration] = field(default_factory=dict)
    pruned_ratings: list[PrunedRating] = field(default_factory=list)
    mean_returns: dict[str, dict[str, float]] = field(default_factory=dict)
    return_summary: ReturnSummary = field(default_factory=ReturnSummary)

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            snapshot_steps=document["kept"],
            rated_games=[RatedGames(*row) for row in document["games"]],
            best={role: BestGeneration(*row) for role, row in document["best"].items()},
            pruned_ratings=[PrunedRating(*row) for row in document.get("dropped", [])],
            mean_returns=document.get("returns", {}),
            return_summary=ReturnSummary(**document.get("return_summary", {})),
        )

    def to_document(self) -> dict[str, object]:
        return {
            "kept": self.snapshot_steps,
            "games": [[row.player, row.opponent, row.points, row.game_count] for row in self.rated_games],
            "best": {role: [best.steps, best.score] for role, best in self.best.items()},
            "dropped": [[row.steps, row.previous_steps, row.elo_offset, row.margin] for row in self.pruned_ratings],
            "returns": self.mean_returns,
            "return_summary": dataclasses.asdict(self.return_summary),
        }


@dataclass
class RunState:
    """A run's counters, curve and generations.

    Attributes:
        first_update_steps: The step count just after the first learner's first update.
        learners: For each learner, the last `Learner.serialize_state` that was read or written.
    """

    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    curve: list[CurveRow] = field(default_factory=list)
    generations: GenerationState = field(default_factory=GenerationState)
    learners: list[dict[str, Any]] = field(default_factory=list)
    first_update_steps: int | None = None

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        # Up to format 4, only the curve shows the first update.
        first_loss_steps = next((row["steps"] for row in document["curve"] if row["loss"] is not None), None)
        return cls(
            steps=document["steps"],
            episodes=document["episodes"],
            seconds=document["seconds"],
            curve=document["curve"],
            generations=GenerationState.from_document(document["generations"]),
            learners=document["learners"],
            first_update_steps=document.get("first_update_steps", first_loss_steps),
        )

    def to_document(self) -> dict[str, object]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "seconds": self.seconds,
            "curve": self.curve,
            "generations": self.generations.to_document(),
            "learners": self.learners,
            "first_update_steps": self.first_update_steps,
        }


def format_generation_name(roles: str | Sequence[str], steps: int) -> str:
    """Return the stored name of one learner's snapshot, or of the snapshots of several that play as one opponent."""
    return f"{roles if isinstance(roles, str) else '+'.join(roles)} {steps}"
