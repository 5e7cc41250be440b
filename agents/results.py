"""The types of what `train` and `exploit` report. Their keys are those of `--json`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from arena.game import ScoredBy

CurveRow = TypedDict(
    "CurveRow",
    {
        "steps": int,
        "episodes": int,
        "seconds": float,
        "epsilon": float,
        "loss": float | None,
        "return": float | None,
        "win_rate": float | None,
        "score": float | None,
        "wins": float | None,
        "scores": dict[str, float],
        "elo": float | None,
        "elo_low": float | None,
        "elo_high": float | None,
    },
)
"""One evaluation. `loss`, `return` and `win_rate` are means over the training since the previous one. `score` and
`wins` are means over the evaluation opponents, and `scores` has the score against each."""


class TrainResult(TypedDict):
    """The summary of a run.

    Attributes:
        checkpoint: The path of the best checkpoint.
        player: Its name as a player or, if it needs a Python object, the player itself.
        best: Its row of `curve`.
        updated: Whether the run made any update.
        untrained: Whether the best checkpoint precedes the first update.
        one_start: Whether every evaluation game has the same initial state.
        generations: By role and step count, a few snapshots as players.
        leaderboard: Only from the command line: the report of a tournament of `generations`.
    """

    steps: int
    episodes: int
    seconds: float
    out: str
    checkpoint: str
    player: Any
    game: str
    role: str
    scored_by: ScoredBy
    settings: dict[str, Any]
    best: CurveRow
    updated: bool
    untrained: bool
    one_start: bool
    curve: list[CurveRow]
    generations: dict[str, dict[str, Any]]
    leaderboard: NotRequired[Any]


class ResponseScore(TypedDict):
    """A best response's score or mean return, with its 95% interval. An exact value has only `score`."""

    score: float
    score_low: float | None
    score_high: float | None
    rounds: int | None
    wins: int | None
    draws: int | None
    losses: int | None


class ExploitResult(ResponseScore):
    """The response that was strongest in the selection games, with its score in other games.

    Attributes:
        checkpoint: The learned response, if `out` was given.
        exploitability: The exact method's mean return.
        is_exact: Whether `exploitability` is exact. Otherwise any is an estimate of a lower bound.
        method: The method of the strongest response.
        methods: The score of each method's strongest response. Except for `method`, it is from the selection games.
        responses: By method, the name of that response.
        skipped: By method, why it did not run.
    """

    player: str
    game: str
    role: str
    checkpoint: str | None
    steps: int
    seconds: float
    exploitability: float | None
    is_exact: bool
    updated: bool | None
    untrained: bool | None
    scored_by: ScoredBy
    method: str
    methods: dict[str, float]
    responses: dict[str, str]
    details: dict[str, ResponseScore]
    skipped: dict[str, str]


@dataclass(frozen=True)
class TrainingProgress:
    """The progress of a run.

    Attributes:
        done: The fraction of the budget that is spent.
        latest: The newest `CurveRow`; while `exploit` searches, `{"searched": round_count}`.
    """

    done: float
    steps: int
    seconds: float
    latest: Mapping[str, Any]
    scored_by: ScoredBy = "result"


type TrainingProgressCallback = Callable[[TrainingProgress], None]
