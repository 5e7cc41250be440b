"""A study's file: what is compared, for how long, and on which tests."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from arena.agents.settings import TrainSettings
from arena.agents.training.context import TrainingContext
from arena.agents.training.inputs import InputRecord
from arena.agents.training.run_settings import record_initial_checkpoint, resolve_settings
from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.sources.resolver import rebase_spec, resolve_player
from arena.registry import load_game
from arena.runtime.clock_settings import ClockSettings
from arena.runtime.game_config import GameConfig
from arena.runtime.game_probe import get_game_properties, make_game_config
from arena.runtime.sandbox_policy import SandboxSettings
from arena.settings import GAME_HELP, SIDES_HELP, Settings, define_setting, normalise_keys, parse_assignments, read_toml
from arena.tournaments.config_file import resolve_paths
from arena.tournaments.settings import StudySettings
from arena.tournaments.studies.grid import MAX_RUNS, STAGES_KEY, allocate_steps, expand_grid, list_stages

_CURVE_POINTS = 20
_MAX_NAME_LENGTH = 58  # Leaves room for a seed in a player's name.
_QUICK_LIMITS = {"seeds": 2, "steps": 600_000, "episodes": 10, "rounds": 100}
_RESERVED_SETTINGS = (
    *("out", "game", "sides", "seed", "steps", "minutes", "episodes", "resume"),
    *("evaluate_steps", "evaluate_episodes", "evaluate_set", "yardstick"),
)
_ARCHITECTURE_SETTINGS = ("algo", "hidden", "patches", "window", "window_plane", "network", "atoms")
# A built-in game's settings that belong to a learner, and that it keeps wherever it is tested.
_DECISION_INTERVAL = "decision_interval"
_LEARNER_RULES = ("observation", "action", "reward", "gamma", _DECISION_INTERVAL)


class PaperReference(Settings):
    cite: str
    notes: tuple[str, ...] = ()
    figures: dict[str, dict[str, float]] = define_setting(
        {}, "by arm, published results to compare with the first test"
    )
    seeds: Annotated[int, Field(ge=1, le=100)] | None = define_setting(None, "runs of each arm under --preset repaired")


class StudyDesign(Settings):
    title: str = define_setting("A study", "the report's heading")
    game: str = define_setting("duel", GAME_HELP)
    sides: str | None = define_setting(None, SIDES_HELP)
    seeds: int = define_setting(3, "runs of each arm", 1, 100)
    steps: int = define_setting(5_000_000, "decisions in each run", 1)
    rounds: int = define_setting(1000, "held-out initial states in each test", 1, 100_000)
    against: str | None = define_setting(None, "the opponent in the tests; by default the game's usual one")
    train: dict[str, Any] = define_setting({}, "settings of `arena train` that every arm shares")
    arms: dict[str, dict[str, Any]] = define_setting(..., "by name, the settings in which an arm differs", min_length=1)
    tests: dict[str, dict[str, Any]] = define_setting(
        {"fresh starts": {}}, "by name, game settings to test under, and perhaps an opponent `against`", min_length=1
    )
    pictures: tuple[str, ...] = define_setting((), "tests of which to draw a game of the first arm")
    paper: PaperReference | None = None


class StudyTest(NamedTuple):
    against: str
    rules: dict[str, Any]
    """The game's settings."""


class Arm(NamedTuple):
    """The settings of `arena train` for each stage, except the seed and the output directory."""

    specified: list[dict[str, Any]]
    """As specified by the file and the command."""
    resolved: list[dict[str, Any]]
    """With every default filled in."""


def make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "x"


class Study:
    """A design, with the command's settings applied. The constructor validates it and reports every error."""

    def __init__(self, name: str, settings: StudySettings) -> None:
        shipped = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
        path = shipped.get(name.lower(), Path(name))
        if not path.exists() and not path.suffix:
            raise make_unknown_name_error("study", name, shipped)
        table = normalise_keys(read_toml(path))
        self.settings = settings
        self._base_directory = path.absolute().parent
        name_parts = ["study", path.stem, settings.preset, "quick" if settings.quick else "default"]
        self.output_directory = settings.out or Path("runs", "-".join(part for part in name_parts if part != "default"))
        self._errors: list[str] = []
        with self._collect_errors(None):
            self._read_design(table)
        raise_if_errors(f"{path}: {line}" for line in dict.fromkeys(self._errors))

    @property
    def first_test(self) -> StudyTest:
        """The test on which arms are compared and their learning curves are evaluated."""
        return next(iter(self.tests.values()))

    def create_game_config(self, rules: dict[str, Any]) -> GameConfig:
        game = load_game(self.game_settings["game"], rules, self.design.sides)
        configured = game.configure(rules)
        return make_game_config(game, configured, profile=get_game_properties(game, configured))

    def order_players(self, learner: str, test: StudyTest) -> tuple[str, ...]:
        """Return the player of each side: `learner` on its own, and the test's opponent on every other."""
        return tuple(learner if side == self.role else test.against for side in self.game.sides)

    def get_policy_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the game's settings that a policy trained with `settings` requires in order to play."""
        return {key: getattr(self.game.configure(settings["set"]), key) for key in self.game.policy_settings}

    @contextlib.contextmanager
    def _collect_errors(self, key: str | None) -> Iterator[None]:
        try:
            yield
        except ArenaError as error:
            self._errors += [f"{key}: {line}" if key else line for line in str(error).splitlines()]

    def _read_design(self, table: dict[str, Any]) -> None:
        settings = self.settings
        design = StudyDesign.from_mapping(table)
        self.design = design
        self.game_settings = {
            "game": resolve_paths({"game": design.game}, self._base_directory)["game"],
            "sides": design.sides,
        }
        """The settings `game` and `sides`."""
        limit_keys = {*SandboxSettings.model_fields, *ClockSettings.model_fields}
        limit_options = settings.model_dump(mode="json", include=limit_keys, exclude_unset=True)
        self._shared_settings = self._resolve_table(design.train) | limit_options
        self.player_limits = {key: value for key, value in self._shared_settings.items() if key in limit_keys}
        """The sandbox and clock settings of the command and of the table `train`, which apply to the tests too."""
        self.game = game = load_game(self.game_settings["game"], self._shared_settings["set"], design.sides)
        if settings.preset != "default":
            if settings.preset not in game.presets:
                raise ArenaError(f"{game.name} has no paper, and so no preset {settings.preset}")
            self._shared_settings["set"]["preset"] = settings.preset
        self.game_settings["game"] = self.game_settings["game"] if game.source.is_user_code else game.name
        self.role = (
            game.entry_roles[0] if game.symmetric else game.resolve_entry_role(self._shared_settings.get("role"))
        )
        self.target = self._shared_settings.get("target")
        if self.role not in game.sides:
            raise ArenaError(f"train: a study cannot rate the role {self.role}")
        self.rounds = min(design.rounds, _QUICK_LIMITS["rounds"]) if settings.quick else design.rounds
        seeds = (settings.preset == "repaired" and design.paper and design.paper.seeds) or design.seeds
        seeds = settings.seeds or (min(seeds, _QUICK_LIMITS["seeds"]) if settings.quick else seeds)
        self.seeds = range(settings.seed, settings.seed + seeds)
        self.budget = self._choose_budget()
        self._errors += [
            f"train: {key} is set by the study" for key in _RESERVED_SETTINGS if key in self._shared_settings
        ]
        self._read_tests()
        self._read_arms()

    def _read_tests(self) -> None:
        self.tests: dict[str, StudyTest] = {}
        default_opponent = (
            self.design.against or get_player_registry(self.game).defaults[self.game.get_opposing_side(self.role)]
        )
        for name, table in self.design.tests.items():
            with self._collect_errors(f"tests.{name}"):
                values = parse_assignments(table, self.design.game)
                against = rebase_spec(str(values.pop("against", default_opponent)), self._base_directory)
                for side in self.game.list_opposing_sides(self.role):
                    resolve_player(against, self.game, side)
                self.create_game_config(rules := self._shared_settings["set"] | values)
                self.tests[name] = StudyTest(against, rules)
        missing = (name for name in self.design.pictures if name not in self.design.tests)
        self._errors += [f"pictures: {make_unknown_name_error('test', name, self.design.tests)}" for name in missing]

    def _read_arms(self) -> None:
        tables: dict[str, dict[str, Any]] = {}
        for name, table in self.design.arms.items():
            with self._collect_errors(f"arms.{name}"):
                tables |= expand_grid(name, normalise_keys(table), self.game)
        if len(tables) * len(self.seeds) > MAX_RUNS:
            raise ArenaError(f"arms times seeds is over the limit of {MAX_RUNS} runs")
        self.arms: dict[str, Arm] = {}
        self.inputs: dict[str, list[InputRecord]] = {}
        """By arm, the inputs of each stage as they were when this command began."""
        self.games: list[Game] = []
        """The game under each of the settings with which it is trained or evaluated."""
        for name, table in tables.items():
            with self._collect_errors(f"arms.{name}"):
                if not 0 < len(name.strip()) <= _MAX_NAME_LENGTH or not name.isprintable():
                    raise ArenaError(f"its name should be 1 to {_MAX_NAME_LENGTH} printable characters")
                specified = self._merge_stages(name, table)
                self.arms[name] = Arm(specified, self._resolve_stages(name, specified))

    def _resolve_table(self, table: dict[str, Any]) -> dict[str, Any]:
        values = resolve_paths(normalise_keys(table), self._base_directory)
        values["set"] = parse_assignments(values.get("set", {}), self.design.game)
        return values

    def _merge_stages(self, name: str, table: dict[str, Any]) -> list[dict[str, Any]]:
        arm_settings = self._resolve_table({key: value for key, value in table.items() if key != STAGES_KEY})
        stages = list_stages(table)
        merged = []
        specified_keys = {*arm_settings}
        for stage_index, (stage, fraction) in enumerate(
            zip(stages, allocate_steps(stages, self.design.steps), strict=True)
        ):
            stage = self._resolve_table({key: value for key, value in stage.items() if key != "steps"})
            (unit, total), (interval_key, interval) = self.budget.items()
            budget = {unit: max(1, round(total * fraction)), interval_key: interval}
            settings = (
                self._shared_settings
                | arm_settings
                | stage
                | budget
                | {key: value for key, value in self.game_settings.items() if value}
            )
            settings["set"] = self._shared_settings["set"] | arm_settings["set"] | stage["set"]
            specified_keys = specified_keys | {*stage}
            if stage_index and "from" in stage:
                raise ArenaError("a later stage starts from the one before it, and takes no `from`")
            merged.append({key: value for key, value in settings.items() if key != "from" or not stage_index})
        self._errors += [
            f"arms.{name}: {key} is set by the study" for key in (*_RESERVED_SETTINGS, "role") if key in specified_keys
        ]
        return merged

    def _resolve_stages(self, name: str, stages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Fill in and validate each stage's settings. Every stage is evaluated under the first test."""
        resolved: list[TrainSettings] = []
        for specified in stages:
            architecture = {key: getattr(resolved[-1], key) for key in _ARCHITECTURE_SETTINGS} if resolved else {}
            settings = resolve_settings(architecture | specified)
            if changed := [key for key, value in architecture.items() if getattr(settings, key) != value]:
                raise ArenaError(f"its stages share one network, so {' and '.join(changed)} cannot change")
            settings = settings.model_copy(update={"set": self._fill_defaults(settings.set)})
            test_settings = [
                settings.model_copy(
                    update={
                        "yardstick": (test.against,),
                        "evaluate_set": self._get_evaluation_overrides(test, settings),
                    }
                )
                for test in self.tests.values()
            ] or [settings]  # If every test is invalid, still report the arm's own errors.
            for stage_settings in test_settings:
                with TrainingContext(stage_settings, Path.cwd()) as context:
                    if stage_settings is test_settings[0]:
                        record_initial_checkpoint(context)
                        self.inputs.setdefault(name, []).append(context.record_inputs())
                        self.games += [context.game, context.evaluation_config.game]
            resolved.append(test_settings[0])
        encodings = {
            str([stage_settings.set.get(key) for key in ("observation", "action", _DECISION_INTERVAL)])
            for stage_settings in resolved
        }
        if len(encodings) > 1 and self.game.policy_settings:
            raise ArenaError(
                f"its stages share one network, so observation, action and {_DECISION_INTERVAL} cannot change"
            )
        return [
            stage_settings.model_dump(mode="json", by_alias=True, exclude={"out", "resume", "seed"})
            for stage_settings in resolved
        ]

    def _fill_defaults(self, rules: dict[str, Any]) -> dict[str, Any]:
        return self.game.configure(rules).model_dump(mode="json") if self.game.presets else rules

    def _get_evaluation_overrides(self, test: StudyTest, settings: TrainSettings) -> dict[str, Any]:
        """Return the game settings that override an arm's to give the test's."""
        if self.game.presets:
            return {key: value for key, value in self._fill_defaults(test.rules).items() if key not in _LEARNER_RULES}
        defaults = self.game.list_settings()
        test_rules = {key: defaults[key] for key in settings.set if key in defaults} | test.rules
        return {key: value for key, value in test_rules.items() if settings.set.get(key) != value}

    def _choose_budget(self) -> dict[str, int]:
        """Return two settings: the length of a run, and then its evaluation interval."""
        settings = self.settings
        preset = self.game.learning.get(settings.preset, {}) if settings.preset != "default" else {}
        if settings.steps and settings.episodes:
            raise ArenaError("give --steps or --episodes, not both")
        if settings.episodes or ("episodes" in preset and not settings.steps):
            episodes = settings.episodes or (_QUICK_LIMITS["episodes"] if settings.quick else preset["episodes"])
            interval = (
                min(preset["evaluate_episodes"], episodes // 5) if "episodes" in preset else episodes // _CURVE_POINTS
            )
            return {"episodes": episodes, "evaluate_episodes": max(1, interval)}
        steps = preset.get("steps", self.design.steps)
        steps = settings.steps or (min(steps, _QUICK_LIMITS["steps"]) if settings.quick else steps)
        points = _CURVE_POINTS // 4 if settings.quick else _CURVE_POINTS
        return {"steps": steps, "evaluate_steps": max(1, steps // points)}
