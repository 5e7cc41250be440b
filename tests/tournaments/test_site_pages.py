"""What the pages of a site say about a ladder."""

import datetime
import html
import re
from pathlib import Path

import pytest

from arena.tournaments import leaderboard, site, tournament
from arena.tournaments.reporting.site import index_page, replays

GAME = "openspiel/tic_tac_toe"
ENTRANTS = ["ada=mcts,simulations=20", "bob=mcts,simulations=8", "cy=random", "dee=random"]


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    """Three sittings and a repeated command. The last sitting replaces `cy`, and plays a knockout."""
    directory = tmp_path_factory.mktemp("site") / "ladder"
    settings = {"game": GAME, "rounds": 3, "out": directory, "workers": 1}
    reports = [tournament(ENTRANTS[:3], **settings), tournament(ENTRANTS[3:], **settings)]
    tournament([], **settings)
    reports.append(tournament(["cy=mcts,simulations=4"], replace=["cy"], knockout=3, **settings))
    site(directory, to=directory.with_name("site"))
    return directory, directory.with_name("site"), reports


def read_page(directory, pattern):
    (path,) = directory.glob(pattern)
    return path.read_text(encoding="utf-8")


def strip_tags(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def list_rows(markup, heading):
    table = markup[markup.index(heading) :].partition("<tbody>")[2].partition("</tbody>")[0]
    return [re.findall(r"<td.*?</td>", row, re.DOTALL) for row in table.split("<tr>")[1:]]


def test_index_says_when_it_was_made_what_the_game_is_and_what_each_column_means(ladder):
    page = read_page(ladder[1], "index.html")
    made = datetime.datetime.fromisoformat(re.search(r'<time datetime="([^"]+)"', page)[1])
    assert abs(datetime.datetime.now(datetime.UTC) - made) < datetime.timedelta(hours=1)
    assert "The first to mark three cells in a line wins. 4 entrants took part." in strip_tags(page)
    headings = re.findall(r"<th\b.*?</th>", page.partition("</thead>")[0], re.DOTALL)
    assert set(map(strip_tags, headings)) - {"", "player"} == set(re.findall(r"<dt>(.*?)</dt>", page))


def test_tie_page_lists_every_game_and_bracket_links_to_best_game_of_winner(ladder):
    _, pages, reports = ladder
    (final,) = reports[-1]["knockout"]["stages"][-1]
    rows = list_rows(read_page(pages, "ties/2-*"), "Its games")
    winners = [strip_tags(row[2]) for row in rows]
    assert [winners.count(name) for name in (final["a"], "(draw)", final["b"])] == [
        final[key] for key in ("wins", "draws", "losses")
    ]
    for row, winner in zip(rows, winners, strict=True):
        replay = read_page(pages, re.search(r'href="\.\./(.*?)"', row[-1])[1])
        assert re.search(r'"ending"><b>(\w+)', replay)[1] == winner.replace("(draw)", "Draw")
        assert re.search(r"<h1>(\w+)", replay)[1] == strip_tags(row[1])
    highlight = re.findall(r'href="([^"]+)">Watch a game', read_page(pages, "index.html"))[-1]
    assert final["winner"] in winners and f'"ending"><b>{final["winner"]} (' in read_page(pages, highlight)


def test_entrant_page_has_knockout_replays_against_each_opponent_and_rating_at_each_sitting(ladder):
    _, pages, reports = ladder
    page = read_page(pages, "entrants/cy-*")
    rows = [list(map(strip_tags, row)) for row in list_rows(page, "Its rating over")][::-1]
    ratings = [next(player["elo"] for player in report["players"] if player["name"] == "cy") for report in reports]
    assert [(row[0], row[2], int(row[4])) for row in rows] == list(zip("123", "112", map(round, ratings), strict=True))
    assert page.count("<circle") == 3 and page.count('class="new"') == 1
    assert len(list_rows(read_page(pages, "entrants/dee-*"), "Its rating over")) == 2
    opponent_rows = list_rows(page, "cy against each opponent")
    assert len(opponent_rows) == 3
    for row in opponent_rows:
        links = re.findall(r'class="chip (\w+)" href="\.\./(.*?)"', row[-1])
        counts = dict(zip(("win", "draw", "loss"), map(strip_tags, row[3:6]), strict=True))
        assert {outcome for outcome, _ in links} == {outcome for outcome, count in counts.items() if count != "0"}
        for outcome, path in links:
            assert re.search(rf'>cy</a>[^\n]*\n<span class="result">{outcome}<', read_page(pages, path))
    assert "Knockout: the champion" in read_page(pages, f"entrants/{reports[-1]['knockout']['winner']}-*")


def test_site_without_replays_promises_no_game_and_removes_old_ones(ladder):
    site(ladder[0], to="pages")
    site(ladder[0], to="pages", replays=0, description="Rules <here>.", force=True)
    assert not list(Path("pages").glob("games/*"))
    for path in Path("pages").rglob("*.html"):
        assert not re.search(r"(?i)watch|replay|leads to", path.read_text(encoding="utf-8"))
    assert "Rules &lt;here&gt;." in read_page(Path("pages"), "index.html")


def test_site_when_budget_is_spent_keeps_final_and_bounds_cross_table(ladder, monkeypatch):
    monkeypatch.setattr(replays, "_MAX_FRAMES", 1)
    monkeypatch.setattr(index_page, "_MAX_CROSS_TABLE_PLAYERS", 2)
    assert site(ladder[0], to="pages")["notes"] == ["To keep the site small, only 1 game can be watched."]
    assert ">Final</a>" in read_page(Path("pages"), "games/*")
    page = read_page(Path("pages"), "index.html")
    assert len(list_rows(page, "Cross-table")) == 2 and len(list_rows(page, "Leaderboard")) == 4


def test_site_after_finalist_is_dropped_says_that_bracket_is_gone():
    report = tournament(["a=random", "b=random", "c=random"], game=GAME, rounds=1, knockout=2, out="ladder", workers=1)
    site("ladder", to="pages", replays=0)
    assert list(Path("pages").glob("ties/*"))
    tournament([], drop=[report["knockout"]["winner"]], out="ladder", workers=1)
    (note,) = site("ladder", to="pages", replays=0, force=True)["notes"]
    assert "dropped" in note and "--knockout" in note and not list(Path("pages").glob("ties/*"))
    assert "There is no bracket" in read_page(Path("pages"), "index.html")


@pytest.mark.slow
def test_site_with_equal_ratings_and_failing_entrant_shares_podium_and_names_kind_of_forfeit(write_file):
    first = write_file("first.py", "def act(view):\n    return view.legal_actions[0]")
    broken = write_file("broken.py", "def act(view):\n    raise KeyError('secret')")
    tournament([*(f"{name}={first}" for name in "abcd"), broken], game=GAME, rounds=1, out="ladder", workers=1)
    assert [player["rank"] for player in leaderboard("ladder")["players"]] == [1, 1, 1, 1, 5]
    site("ladder", to="pages")
    (step,) = re.findall(r'<div class="card rank.*?</div>', read_page(Path("pages"), "index.html"), re.DOTALL)
    assert strip_tags(step).startswith("Shared rank 1 a b c d")
    endings = [re.search(r'"ending">.*', path.read_text())[0] for path in Path("pages").glob("games/*")]
    forfeits = [ending for ending in endings if "forfeit" in ending]
    assert forfeits and all(re.search(r"broken \(player_\d\) raised an exception\.", ending) for ending in forfeits)
