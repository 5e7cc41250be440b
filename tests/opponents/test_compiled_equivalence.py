"""A compiled player plays exactly as the same source does uncompiled, or fails to load with the line number."""

import enum
import itertools
import math
import operator
import random
import textwrap
import warnings

import numba
import numpy as np
import pytest

import arena
from arena.kernel.player_compiler.operators import find_implementation
from arena.kernel.player_compiler.scalars import OPAQUE, Deoptimize, Scalar, encode_scalar, get_enum_tag
from arena.kernel.player_compiler.user_functions import Translation
from arena.opponents import load_player
from arena.tournaments import match

IMPORTS = "import enum, math, typing, arena\nimport numpy as np\nfrom arena.duel import Action, steer\n"
GAME_COUNT = 48


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 3


def define_player(source, **global_values):
    namespace = {"__name__": "player", **global_values}
    exec(compile(IMPORTS + textwrap.dedent(source), "player.py", "exec"), namespace)
    return namespace["act"]


def record_views(game_name, role, step_count):
    """Return batched views of the first `step_count` decisions of some games."""
    game = arena.registry.load_game(game_name)
    rules = game.configure({"decision_interval": 0.2, "gamma": 0.9})
    batch = game.open(rules, GAME_COUNT)
    batch.start(batch.all_slots, batch.all_slots, 0)
    views = []
    for _ in range(step_count):
        views.append(batch.view(role, game.resolve_encoding(rules, role), batch.all_slots))
        batch.step_games(batch.all_slots)
    return views


def compare_with_interpreter(act, game="duel", role="red", step_count=4):
    """Assert that the compiled and the interpreted function give the same actions and exceptions.

    Returns:
        How many decisions the machine code left to the interpreter, and how many raised an exception.
    """
    compiled = arena.compiled(act)
    player = load_player(compiled, game, role).create_instance()
    interpreted = []
    compiled.function = lambda *arguments: interpreted.append(arguments) or act(*arguments)
    states = {}
    failed_slots = set()
    for view in record_views(game, role, step_count):
        actions, errors = player.act_isolated(view)
        for slot, game_view in enumerate(view.split()):
            if slot in failed_slots:
                continue
            try:
                if compiled.has_state:
                    expected, states[slot] = act(game_view, states.get(slot, compiled.initial_state))
                else:
                    expected = act(game_view)
            except Exception as error:
                assert repr(errors.get(slot)) == repr(error)
                failed_slots.add(slot)
                continue
            assert (errors.get(slot), actions[slot]) == (None, expected)
            if compiled.has_state:
                state_type = type(states[slot])
                enum_classes = {get_enum_tag(state_type): state_type} if issubclass(state_type, enum.IntEnum) else {}
                expected_state = encode_scalar(states[slot], enum_classes)
                assert player.states.scalars[slot].tobytes() == np.array(expected_state).tobytes()
    return len(interpreted), len(failed_slots)


def make_operands(generator):
    integers = [0, 1, -1, 2, -3, 7, 62, 64, 2**24 + 1, 2**52 + 1, -(2**40)]
    floats = [0.0, -0.0, 0.1, 0.5, -2.5, 2.0, 3.0, 1e-30, 1e30, math.inf, math.nan]
    floats += [generator.uniform(-1, 1) * 10 ** generator.randint(0, 7) for _ in range(8)]
    return [
        *(None, True, False, np.True_, np.False_, *Level),
        *(convert(value) for value in integers for convert in (int, np.int64)),
        *(convert(value) for value in floats for convert in (float, np.float32, np.float64)),
    ]


BINARY_NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne"
BINARY_FUNCTIONS = [*(getattr(operator, name) for name in BINARY_NAMES.split()), min, max, math.atan2, math.hypot]
UNARY_FUNCTIONS = [
    *(operator.neg, operator.pos, operator.invert, operator.not_, abs, int, float, bool, round),
    *(math.floor, math.ceil, math.sqrt, math.log, math.exp, math.sin, math.acos, math.degrees, math.radians),
    *(np.sqrt, np.sin, np.float32, np.int64),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "argument_count"),
    [*((function, 2) for function in BINARY_FUNCTIONS), *((function, 1) for function in UNARY_FUNCTIONS)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_operation_on_any_scalars_gives_the_interpreters_type_and_bits_or_deoptimizes(function, argument_count):
    implementation = find_implementation(function)
    if argument_count == 1:
        call = numba.njit(lambda a, b: implementation(Scalar(a, b))[:])
    else:
        call = numba.njit(lambda a, b, c, d: implementation(Scalar(a, b), Scalar(c, d))[:])
    enum_classes = {get_enum_tag(Level): Level}
    exact_count = 0
    with warnings.catch_warnings(action="ignore"):
        for operands in itertools.product(make_operands(random.Random(0)), repeat=argument_count):
            try:
                result = call(*(cell for operand in operands for cell in encode_scalar(operand, enum_classes)))
            except Deoptimize:
                continue
            expected = encode_scalar(function(*operands), enum_classes)
            assert expected.type_tag != OPAQUE and repr(result) == repr(tuple(expected)), operands
            exact_count += 1
    assert exact_count >= 20


def make_vector_expression(generator, depth):
    if not depth:
        return generator.choice(["view.me.position", "view.foe.forward", "view.foe.position", "view.me.forward"])
    vector = make_vector_expression(generator, depth - 1)
    other = generator.choice(
        [make_vector_expression(generator, 0), make_scalar_expression(generator, 0), "(1, 2, 3)", "[0.1, 2, 3]", "AXIS"]
    )
    return generator.choice([f"({vector} {generator.choice('+-*')} {other})", f"np.cross({vector}, view.foe.lift)"])


def make_scalar_expression(generator, depth):
    if not depth:
        fields = ["view.range", "view.chance", "view.me.forward[0]", "view.observation[3]", "view.rules.gamma"]
        return generator.choice([*fields, "0.1", "3", "int(view.chance * 9 + 1)", "AXIS[-1]"])
    left = make_scalar_expression(generator, depth - 1)
    right = make_scalar_expression(generator, depth - 1)
    vector = make_vector_expression(generator, depth - 1)
    return generator.choice(
        [
            f"({left} {generator.choice(['+', '-', '*', '/', '%'])} {right})",
            f"{generator.choice(['min', 'max'])}({left}, {right})",
            f"({left} if view.chance < 0.5 else {right})",
            f"({vector} @ view.foe.forward)",
            f"np.linalg.norm({vector}{generator.choice(['', '[:2]'])})",
        ]
    )


@pytest.mark.slow
def test_compiled_player_with_random_expressions_matches_the_interpreter():
    generator = random.Random(0)
    count = 12
    branches = "".join(
        f"    if int(view.ata_deg * 100 + view.time * 5) % {count} == {index}:\n"
        f"        return {index % 7}, {make_scalar_expression(generator, 2)}\n"
        for index in range(count)
    )
    act = define_player(f"AXIS = np.array([0.3, 0.5, 0.7])\ndef act(view, state=0):\n{branches}    return 0, 0")
    assert compare_with_interpreter(act, step_count=8) == (0, 0)


@pytest.mark.slow
def test_compiled_player_with_loops_records_and_enums_matches_the_interpreter():
    source = """
        class Mode(enum.IntEnum):
            CHASE = 1
            FLEE = 2
        class Gain(typing.NamedTuple):
            weight: float
            offset: int
        GAINS = [Gain(0.5, 1), Gain(2, 3)]
        TABLE = np.arange(6).reshape(2, 3)
        def scale(value, factor=0.1):
            return value * factor
        def act(view, state=Mode.CHASE):
            best = None
            x, y, z = view.me.forward
            for index, gain in enumerate(GAINS):
                score = scale(x) * gain.weight + gain.offset + TABLE[index, 1]
                if best is None or score > best:
                    best = score
            squares = [item * item for item in view.me.forward]
            for index in range(1, 3):
                squares[0] += squares[index]
            if state is Mode.CHASE:
                action = steer(view, (x, y, np.clip(z, 0, 1)))
                return action, Mode.FLEE if action in (Action.ROLL_LEFT, 0) and view.role == "red" else state
            return Mode.FLEE.value, state + best + squares[0] + view.rules.load_limits[1]
    """
    assert compare_with_interpreter(define_player(source)) == (0, 0)


def test_compiled_player_with_overflows_and_errors_matches_the_interpreter():
    source = """
        def act(view, state=1):
            case = int(view.chance * 40)
            if case != 0:
                action = 2
            if case == 1:
                raise ValueError(f"case {case}")
            assert case != 2
            action += 0 * (1 // (case - 3)) + 0 * int(math.sqrt(abs(case - 4) - 1)) + (0, 0)[2 * (case == 5)]
            return (action + state) % 7, state * 6364136223846793005 + 1 if case > 20 else state % 1000
    """
    interpreted_count, failure_count = compare_with_interpreter(define_player(source))
    assert 6 <= failure_count < GAME_COUNT and failure_count < interpreted_count


@pytest.mark.slow
def test_compiled_player_of_evasion_with_flags_matches_the_interpreter():
    source = """
        from arena.evasion import manoeuvre, steer
        def act(view, state=False):
            action = steer(view, view.target.position) if state else manoeuvre(-2, roll_deg=30.0)
            return action, view.seen & (view.chance < 0.5)
    """
    assert compare_with_interpreter(define_player(source), "evasion", "agent") == (0, 0)


@pytest.mark.slow
def test_match_with_an_exception_in_some_games_reports_the_same_forfeits_compiled_and_interpreted(write_file):
    source = "import arena\n{}\ndef act(view):\n    return (0, 1)[int(view.chance * 2.01)]\n"
    write_file("plain/bot.py", source.format(""))
    write_file("compiled/bot.py", source.format("@arena.compiled"))
    plain, compiled = (match(f"{name}/bot.py", "straight", rounds=40, workers=1) for name in ("plain", "compiled"))
    assert 0 < sum(player["forfeits"] for player in plain["players"]) < 80
    assert compiled == plain


def test_cache_key_with_any_different_global_differs():
    definitions = """
        def first(view): return 1
        def second(view): return 2
        def close(value): return lambda view: value
        def with_default(value): return lambda view, result=value: result
        def with_keyword(value): return lambda view, *, result=value: result
        def make_module(value):
            module = type(math)("helper")
            module.inner = type(math)("inner")
            module.inner.value = value
            return module
    """
    values = [
        *("first", "second", "close(1)", "close(2)", "with_default(first)", "with_default(second)"),
        *("with_keyword(1)", "with_keyword(2)", "make_module(1)", "make_module(2)", "math.sin", "np.sin", "math.cos"),
        *("1", "1.0", "True", "np.float32(1)", "0.0", "-0.0", "'1'", "(1,)", "((1,),)", "(first,)", "(second,)"),
        *(
            "np.zeros(4)",
            "np.zeros((2, 2))",
            "np.zeros(4, int)",
            "np.eye(50)",
            "np.diag([1.0] * 25 + [2.0] + [1.0] * 24)",
        ),
        *("enum.IntEnum('E', {'value': 1})", "enum.IntEnum('E', {'value': 2})", "enum.IntEnum('E', 'a b').a"),
        *(f"typing.NamedTuple('T', [('{name}', int)])(1)" for name in "ab"),
    ]
    source = textwrap.dedent(definitions) + "X = {}\ndef act(view): return first, second, X, X.inner.value"
    keys = [
        [Translation(define_player(source.format(value)), frozenset()).digest for value in values] for _ in range(2)
    ]
    assert keys[0] == keys[1] and len(set(keys[0])) == len(values)


def test_load_player_after_a_global_changes_uses_the_new_value():
    compiled = arena.compiled(define_player("def act(view): return CHOICE"))
    (view,) = record_views("duel", "red", 1)
    for choice in (1, 2):
        compiled.function.__globals__["CHOICE"] = choice
        assert set(load_player(compiled).pilot()(view)) == {choice}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("point += (0, 0, 1)", "in place"),
        ("value = point.x", "'x' is unknown"),
        ("value = np.linalg.inv(point)", "numpy.linalg.inv is not supported"),
        ("value = np.random.rand()", "view.chance"),
        ("value = (1, 2) < (2, 1)", "does not take these arguments"),
        ("value = sum(item for item in point)", "generator expression"),
    ],
)
def test_load_player_with_an_inexact_statement_names_its_line(statement, message):
    act = define_player(f"def act(view):\n    point = view.me.position\n    {statement}\n    return 0")
    with pytest.raises(arena.ArenaError, match=rf"{message}.*\(player.py, line 6\)"):
        load_player(arena.compiled(act))
