import pytest

from arena import ArenaError
from arena.tournaments.bench import make_benchmark_tables, run_benchmarks
from arena.tournaments.bench.timing import Measurement


@pytest.mark.parametrize(
    ("measurement", "expected"),
    [
        (Measurement("rate", 30, "baseline", 10, target=3), True),
        (Measurement("rate", 29, "baseline", 10, target=3), False),
        (Measurement("seconds", 10, "baseline", 30, target=3, is_lower_better=True), True),
        (Measurement("seconds", 2, target=1.9, is_lower_better=True), False),
        (Measurement("rate", 2, target=1.9), True),
        (Measurement("rate", None, target=1.9), None),
    ],
)
def test_meets_target_with_or_without_baseline_compares_in_right_direction(measurement, expected):
    assert measurement.meets_target is expected


@pytest.mark.parametrize(
    ("value", "target", "met", "expected_cell"),
    [(827_000.0, 1e6, False, "1,000,000 MISS"), (2.0, 1.8, True, "1.8 ok"), (None, 5e8, None, "500,000,000")],
)
def test_benchmark_table_for_row_with_target_prints_it(value, target, met, expected_cell):
    row = {"game": "duel", "work": "match", "figure": value, "target": target, "met": met, "note": ""}
    row |= {"baseline": "", "baseline_figure": None, "ratio": None, "is_time": False}
    (table,) = make_benchmark_tables({"machine": "Linux", "rows": [row]})
    assert table.rows[-1][-1] == expected_cell


def test_run_benchmarks_with_misspelled_part_suggests_name():
    with pytest.raises(ArenaError, match="did you mean 'workers'"):
        run_benchmarks(["wrokers"])


@pytest.mark.parametrize(("is_lower_better", "expected"), [(False, 4), (True, 0.25)])
def test_speedup_for_rate_or_duration_is_higher_when_better(is_lower_better, expected):
    assert Measurement("work", 40, "baseline", 10, is_lower_better=is_lower_better).speedup == expected


@pytest.mark.slow
def test_bench_envs_measures_each_row_and_its_baseline(run_cli):
    rows = run_cli("bench", "--only=envs", "--game=duel", "--quick", "--json").json["rows"]
    assert len(rows) == 7
    assert all(row["figure"] > 0 and row["baseline_figure"] > 0 for row in rows)
    assert all((row["ratio"] > 1) == (row["figure"] > row["baseline_figure"]) for row in rows)
