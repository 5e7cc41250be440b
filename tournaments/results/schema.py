"""The types of a report, the JSON document that `tournament`, `match` and `leaderboard` return.

A value that is infinite, or that the games cannot support, is None. `KEY_low` and `KEY_high` bound a 95% confidence
interval of `KEY`. This module imports only the standard library, so that public signatures can name its types.
"""

from typing import Literal, NotRequired, TypedDict

Verdict = Literal["H0", "H1", "inconclusive"]
EntrantStatus = Literal["playing", "replaced", "dropped"]
StudentStatus = Literal["rated", "outdated", "broken", "ignored", "missing", "dropped"]
RATED_STATUSES = ("rated", "outdated")

# `return` is a keyword, so the class syntax cannot declare it.
_MeanReturn = TypedDict("_MeanReturn", {"return": float | None})
_OptionalMeanReturn = TypedDict("_OptionalMeanReturn", {"return": float}, total=False)


class GameCounts(TypedDict):
    """Numbers of games by result."""

    wins: int
    draws: int
    losses: int


class PlayerRow(_MeanReturn, GameCounts):
    """One entrant's row of the leaderboard. `return` is its mean return, or None if players are ranked by Elo.

    `wins`, `draws` and `losses` are the sums over its pairs, so a game counts once for each opponent.
    """

    name: str
    role: str | None
    """Its side, or None in a symmetric game."""
    elo: float | None
    """Relative to the anchor, or else to the mean. None if players are ranked by return."""
    elo_low: float | None
    elo_high: float | None
    return_low: float | None
    return_high: float | None
    nash: float | None
    """Its probability in a Nash equilibrium of the payoff matrix. None unless there are two sides and all pairs met."""
    score: float | None
    """`(wins + draws / 2) / (wins + draws + losses)`. None in a cooperative game."""
    mean_rank: float | None
    """Its mean rank in a game, from 1. Tied sides share the mean of their ranks. None if it has no games."""
    games: NotRequired[int]
    """With more than two sides: its number of games, counted once for each of its seats."""
    firsts: NotRequired[int]
    """With more than two sides: the number of `games` that it won alone."""
    baseline: bool
    group: int
    """Its connected component in the graph of played pairs; 0 is the largest. Ratings compare only within one."""
    unbounded: bool
    """Whether its maximum-likelihood Elo is infinite, so that `elo` depends on the prior."""
    rank: int
    """From 1, among the rows with the same `role`, `baseline` and `group`. Equal ratings share a rank."""
    tied_with_next: bool
    """Whether the confidence interval of its lead over the next row includes 0."""
    forfeits: int
    """The number of games that it forfeited."""
    fault: str | None
    """The cause of its earliest forfeit."""
    missing: int
    """The number of its scheduled games that have not been played."""


class PairRow(_MeanReturn, GameCounts):
    """The games of one pair, counted for `a`. `return` is the mean return of `a`, if players are ranked by return.

    A win is a game in which both were seated and `a` finished ahead of `b`.
    Each `NAME` in `Report.measures` adds the keys `NAME`, `NAME_low` and `NAME_high`.
    """

    a: str
    b: str
    score: float
    """`(wins + draws / 2) / games`."""
    score_low: float | None
    score_high: float | None
    elo: float | None
    """The Elo difference that corresponds to `score`."""
    elo_low: float | None
    elo_high: float | None
    los: float | None
    """The likelihood of superiority: the probability that `a` is the stronger."""
    return_low: float | None
    return_high: float | None
    b_return: float | None
    b_return_low: float | None
    b_return_high: float | None
    points: list[int]
    """The numbers of rounds in which `a` scored 0, 0.5, 1, ... points, summed over the pair's tables."""
    distinct_games: int
    """The number of games, counting exact repeats once."""
    reasons: dict[str, int]
    """The number of games by termination reason."""
    endings: dict[str, GameCounts]
    """The results by termination reason."""


class ExtraRow(TypedDict):
    """An unrated entrant, which plays a role that belongs to no side."""

    name: str
    role: str
    forfeits: int
    fault: str | None
    """The cause of its earliest forfeit."""


class MeasureSpec(TypedDict):
    """The fields of a `Measure`."""

    label: str
    is_rate: bool


class Tie(_OptionalMeanReturn):
    """One match of a knockout, counted for `a`. A bye has only `a`, `b` and `winner`.

    `return` and `b_return`, the mean returns, are present if they decided the match.
    """

    a: str
    b: str | None
    """None for a bye."""
    winner: str
    wins: NotRequired[int]
    draws: NotRequired[int]
    losses: NotRequired[int]
    b_return: NotRequired[float]
    play_offs: NotRequired[int]
    """The number of tiebreak blocks."""
    by_seed: NotRequired[bool]
    """Whether the match was still level after the last tiebreak block, so that the higher seed won."""


class Knockout(TypedDict):
    """A single-elimination bracket."""

    seeds: list[str]
    """The entrants, highest seed first."""
    stages: list[list[Tie]]
    """The matches of each stage. The last stage is the final."""
    winner: str


class SprtResult(TypedDict):
    """The state of a sequential probability ratio test."""

    llr: float
    """The log-likelihood ratio of H1 to H0."""
    verdict: Verdict
    elo0: float
    """The Elo difference, or mean return, under H0."""
    elo1: float
    """The same under H1."""
    bound: float
    """The test stops when `abs(llr)` reaches this."""
    repeats_only: NotRequired[bool]
    """Present if the test stopped undecided because its rounds had become duplicates of earlier ones."""


class FaultRow(TypedDict):
    """One cause of an entrant's forfeits. `round`, `second_side` and `opponent` identify its earliest game."""

    cause: str
    games: int
    traceback: str
    round: int
    second_side: bool
    opponent: str


class Feedback(TypedDict):
    """Diagnostics for the author of one entrant."""

    name: str
    faults: list[FaultRow]
    """The most frequent causes of forfeits, most frequent first."""
    other_faults: int
    """The number of forfeits whose cause is not in `faults`."""
    printed: str
    """Its latest captured output."""
    seconds: float | None
    """Its total thinking time. None unless it ran in a subprocess."""
    decisions: int
    """The number of decisions that `seconds` covers."""


class StudentRow(TypedDict):
    """One entrant, one submission that did not enter, or one student of the roster who submitted nothing."""

    name: str | None
    """The name of the entrant or the submission. None if `status` is `missing`."""
    id: str | None
    """The student's id on the roster, or else `account_id`."""
    student: str | None
    """The student's name on the roster."""
    alias: str | None
    """The name that the site shows, if the roster has aliases."""
    status: StudentStatus
    """`outdated`: its latest files do not load or are ignored, so an earlier version is rated. `broken`: no version
    has loaded. `ignored`: none of its files is of a type that can be a player."""
    reason: str | None
    submission: str | None
    """The name of its latest file or directory in a `--field`."""
    account_id: str | None
    """The id that the course site put in that name."""
    late: bool
    """Whether Canvas marked that file as late."""


class Report(TypedDict):
    """The results of a tournament or a match. An optional key is omitted if it would be empty or false."""

    game: str
    seed: int
    rounds: int
    """The most rounds that any table has played."""
    games: int
    side_count: NotRequired[int]
    """Present if it exceeds two, as is `tables`."""
    tables: NotRequired[int]
    """The number of tables that have games."""
    settings: dict[str, object]
    """The game's settings that differ from its defaults."""
    scored_by: Literal["result", "return"]
    cooperative: NotRequired[bool]
    """Whether all sides had the same return in every game."""
    notes: NotRequired[list[str]]
    """Sentences that explain any unusual ranking method."""
    opening: int
    """The number of random moves that begin each game."""
    openings: NotRequired[int]
    """The number of lines of `--openings`."""
    budget: NotRequired[int]
    """In an adaptive schedule, the number of games at which play stops, including those that place newcomers."""
    max_moves: int
    repeats: bool
    """Whether the game is deterministic given its seed and the actions."""
    anchor: str | None
    """The entrant whose Elo is 0, or None if ratings are relative to their mean."""
    one_start: bool
    """Whether every round has the same initial state."""
    measures: dict[str, MeasureSpec]
    players: list[PlayerRow]
    """Sorted by side, `baseline`, `group` and `rank`."""
    pairs: list[PairRow]
    cycles: list[list[str]]
    """Non-transitive cycles, in which each entrant significantly beats the next, and the last beats the first."""
    extras: list[ExtraRow]
    sprt: NotRequired[SprtResult]
    skipped: NotRequired[dict[str, str]]
    """By entrant name, why its files do not load."""
    passed_over: NotRequired[dict[str, str]]
    """By name, why a file or directory was not entered."""
    replaced: NotRequired[list[str]]
    """The entrants that got a new version in this command."""
    students: NotRequired[list[StudentRow]]
    """Everyone who needs a grade, if there is a roster, a `--field`, or an entrant that does not load."""
    knockout: NotRequired[Knockout]
    feedback: NotRequired[Feedback]
    feedback_files: NotRequired[dict[str, str]]
    """By name, the path of each file that `--feedback-to` wrote."""


class HistoryRow(TypedDict):
    """One version of an entrant of a ladder."""

    name: str
    version: int
    status: EntrantStatus
    entered: str | None
    """The UTC time of entry, as `YYYY-MM-DD HH:MM:SS`. None for a version that format 1 stored."""
    games: int


class History(TypedDict):
    """What `arena leaderboard --history --json` prints."""

    history: list[HistoryRow]


class SiteSummary(TypedDict):
    """What `arena site --json` prints."""

    index: str
    """The path of the index page."""
    pages: int
    bytes: int
    notes: list[str]
    """Sentences that explain any missing replays."""
