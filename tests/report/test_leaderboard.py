import json
import shutil

import pandas as pd
import pytest

TRACKS = ("transfer", "worst-case", "evasion")
BUILT_IN = {
    "ceiling": [0.97, 0.97, 0.98],
    "none": [0.3, 0.31, 0.32],
    "armour": [0.8, 0.81, 0.83],
    "cloak": [0.7, 0.72, 0.72],
}
MINE = {"none": BUILT_IN["none"], "mine": [0.9, 0.92, 0.92]}


@pytest.fixture
def merge(command, tmp_path):
    """Merges results given as JSON. Gives the output, and each board's ranks by system."""

    def run(*runs):
        paths = [tmp_path / f"{i}.json" for i in range(len(runs))]
        for path, results in zip(paths, runs, strict=True):
            path.write_text(json.dumps(results))
        status, output, errors = command("leaderboard", *paths, "--out", tmp_path / "out")
        assert status == 0, errors
        files = sorted(tmp_path.glob("out/tables/ranks-*.csv"), key=lambda path: path.stem)
        boards = [pd.read_csv(f, index_col="System", dtype=str).fillna("") for f in files]
        return " ".join(output.split()), boards

    return run


def places(board):
    return {name: rank for name, rank in board["Rank"].items() if rank}


def test_runs_merge_into_one_ranking(make, merge, tmp_path):
    twin = {"twin": [0.73, 0.71, 0.7]}
    output, (board,) = merge(make(BUILT_IN | twin, TRACKS), make(MINE, TRACKS))
    assert places(board) == {"mine": "1", "armour": "2", "cloak": "3=", "twin": "3=", "none": "5"}
    assert list(board["Rank range"]) == ["", "1", "2", "3\N{EN DASH}4", "3\N{EN DASH}4", "5"]
    assert "1 mine 91.3 ±2.9 1 95.0 91.3 91.3 0.500" in output
    page = (tmp_path / "out/leaderboard.md").read_text()
    assert "| mine | mine |  | shield 1.2 | `sage-bench run trial` |" in page
    assert "| mine | 4.0 ±0.0 | 95.0 ±0.0 | 91.3 ±2.9 | 91.3 ±2.9 |" in page  # evasion


def test_the_rank_is_the_mean_over_the_epsilons(make, merge):
    results = make(BUILT_IN, TRACKS)
    for record in results["records"]:
        if (record["system"], record["eps"], record["track"]) == ("armour", 0.3, "worst-case"):
            record["balanced_accuracy"] -= 0.8
    _, (board,) = merge(results)
    assert float(board.loc["armour", "Worst case"]) == pytest.approx(81.3333 - 20, abs=1e-3)
    assert places(board)["cloak"] == "1"


def test_seeds_run_apart_make_one_board(make, merge):
    runs = [make({s: [v[i]] for s, v in BUILT_IN.items()}, TRACKS, seeds=[i]) for i in range(3)]
    assert merge(*runs)[1][0].equals(merge(make(BUILT_IN, TRACKS))[1][0])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("datasets", 0, "digest"), "other", "data hash (other, not d1)"),
        (("datasets", 0, "splits", 1, "digest"), "other", "split (seed 1)"),
        (("suite", "datasets", 0, "max_rows"), 100, "data max_rows (100, not absent)"),
        (("suite", "scaling"), "log", "scaling (log, not standard)"),
        (("suite", "tracks", "worst-case", "eps"), [0.01], "threat eps ([0.01], not"),
        (("suite", "tracks", "worst-case", "steps"), 1, "battery steps (1, not 20)"),
        (("suite", "tracks", "worst-case", "max_rows"), 9, "battery max_rows (9, not 2000)"),
        (("suite", "attacks"), [], "battery attacks fgsm (absent, not present)"),
        (("suite", "model", "epochs"), 500, "model epochs (500, not 50)"),
        (("datasets", 0, "synthetic"), True, "Synthetic data: these ranks say nothing"),
        (("datasets", 0, "official_rows"), 9000, "A sample: these ranks are no verdict"),
    ],
)
def test_another_protocol_is_ranked_apart(make, merge, path, value, message):
    target = mine = make(MINE, TRACKS)
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    output, (first, second) = merge(make(BUILT_IN, TRACKS), mine)
    assert message in output
    assert "mine" not in first.index and "armour" not in second.index


def test_a_lucky_seed_earns_no_rank_among_three(make, merge):
    lucky = make({"none": [0.32], "mine": [0.82]}, TRACKS, seeds=[2])
    output, (first, second) = merge(make(BUILT_IN, TRACKS), lucky)
    assert "mine" not in places(first) and first.loc["mine", "Flags"] == "lacks seed 0 and 1"
    assert places(second) == {"armour": "1", "mine": "2", "cloak": "3", "none": "4"}
    assert "seeds ([2], not [0, 1, 2])" in output


def test_extra_seeds_unrank_nobody(make, merge):
    more = make({"none": [*MINE["none"], 0.3], "mine": [0.75, 0.76, 0.77, 1.0]}, TRACKS)
    _, (first, _) = merge(make(BUILT_IN, TRACKS), more)
    assert list(places(first)) == ["armour", "mine", "cloak", "none"]


@pytest.mark.parametrize("lost", [{"eps": 0.3}, {"seed": 0}])
def test_leaving_out_a_bad_score_forfeits_the_rank(make, merge, lost):
    mine, gone = make(MINE, TRACKS), (lost | {"system": "mine"}).items()
    mine["records"] = [record for record in mine["records"] if not gone <= record.items()]
    _, (board,) = merge(make(BUILT_IN, TRACKS), mine)
    assert "mine" not in places(board) and board.loc["mine", "Flags"] == "incomplete"


def test_no_rank_for_a_constant_or_for_learning_from_test_rows(make, merge):
    mine = make(MINE | {"peek": [0.95] * 3}, TRACKS, selectors=["peek"])
    mine["suite"]["tracks"]["transfer"]["same_rows"] = True
    for record in mine["records"]:
        record["flags"] = ["constant"] * (record["system"] == "mine")
    _, (board,) = merge(make(BUILT_IN, TRACKS), mine)
    assert list(places(board)) == ["armour", "cloak", "none"]
    assert list(board.loc[["peek", "mine"], "Flags"]) == ["learnt from test rows", "constant"]
    assert board.loc["mine", "Transfer"] == ""  # it was measured under other settings


@pytest.mark.parametrize("part", ["code", "setting"])
def test_two_entries_with_one_name_are_both_listed(make, merge, part):
    other = make({"none": MINE["none"], "armour": [0.1] * 3}, TRACKS)
    (other["methods"] if part == "code" else other["suite"]["defenses"])[0][part] = "changed"
    output, (board,) = merge(make(BUILT_IN, TRACKS), other)
    assert sorted(board.filter(like="armour [", axis=0)["Rank"]) == ["1", "4"]
    assert "share the name armour" in output


def test_a_rerun_that_disagrees_is_flagged_and_replaces_nothing(make, merge):
    _, (board,) = merge(make(BUILT_IN, TRACKS), make(BUILT_IN | {"cloak": [0.95] * 3}, TRACKS))
    assert places(board)["cloak"] == "2"
    assert list(board.index[board["Flags"] == "runs disagree"]) == ["cloak"]


def test_differences_that_cancel_still_disagree(make, merge):
    again = make(BUILT_IN, TRACKS)
    for record in again["records"]:
        if (record["system"], record["track"]) == ("cloak", "worst-case"):
            record["balanced_accuracy"] += {0.0: -0.1, 0.3: 0.1}.get(record["eps"], 0)
    _, (board,) = merge(make(BUILT_IN, TRACKS), again)
    assert board.loc["cloak", "Flags"] == "runs disagree"


def test_synthetic_data_is_called_so_in_every_table_of_scores(make, merge, tmp_path):
    merge(make(BUILT_IN, TRACKS, synthetic=True))
    for name in ("ranks", "epsilons", "evasion"):
        assert "(synthetic)" in (tmp_path / f"out/tables/{name}-plant-synthetic.tex").read_text()


def test_an_impossible_score_is_flagged(make, merge):
    _, (board,) = merge(make(BUILT_IN | {"magic": [0.9, 0.99, 0.9]}, TRACKS))
    assert list(board.index[board["Flags"] == "above the ceiling"]) == ["magic"]


def test_evasion_under_other_budgets_is_not_shown_as_comparable(make, merge, tmp_path):
    merge(make(BUILT_IN, TRACKS), make(MINE, TRACKS, constraints={"controlled": {}}))
    assert "| mine | n/a | n/a | n/a | n/a |" in (tmp_path / "out/leaderboard.md").read_text()


def test_replayed_attacks_alone_cannot_rank(make, command, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(make(MINE)))
    status, _, errors = command("leaderboard", tmp_path, "--out", tmp_path / "out")
    assert status == 2 and "--track worst-case" in errors and not (tmp_path / "out").exists()


@pytest.fixture
def tab():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs the system's Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_the_page_in_a_browser(make, merge, tab, tmp_path):
    hostile = {"<script>": [0.05] * 3, "a|b": [0.1] * 3, '"><img src=x>': [0.2] * 3}
    merge(make(BUILT_IN | hostile, TRACKS), make(MINE, TRACKS, name="</option>", digest="d2"))
    events = []
    for event in ("request", "pageerror", "console", "dialog"):
        tab.on(event, lambda happened: events.append(happened))
    tab.goto((tmp_path / "out/index.html").as_uri())
    board = tab.locator("section").first
    table = board.locator("table").first
    systems = table.locator("td.system").all_inner_texts
    best_first = ["ceiling", "armour", "cloak", "none", *reversed(hostile)]
    assert systems() == best_first

    table.get_by_role("button", name="Worst case").dblclick()
    assert systems() == best_first[::-1]  # as numbers: 5.0 comes before 10.0
    table.get_by_role("button", name="Rank", exact=True).click()
    assert systems() == [*best_first[1:], "ceiling"]

    points = {p.locator("text").text_content(): p for p in board.locator(".point").all()}
    heights = [points[name].locator("circle").bounding_box()["y"] for name in best_first[1:]]
    assert heights == sorted(heights)

    tab.get_by_label("Dataset").select_option("</option>")
    assert tab.locator("section:visible h2").all_inner_texts() == ["</option>"]
    assert len(events) == 1, "only the page itself is asked for"
