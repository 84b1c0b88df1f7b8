import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli

from sage_bench.engine import suite
from sage_bench.engine.plan import Plan
from sage_bench.errors import InputError
from sage_bench.plugins.registry import Registry

SCORES = {"none": [0.3, 0.31, 0.32], "armour": [0.8, 0.81, 0.83], "cloak": [0.7, 0.72, 0.72]}
OFFICIAL = {"partition": "testing", "official_rows": 20_000}
CITED = {"classes": 2, "scores": {"armour": {"fgsm": 12.34, "pgd": 23.45, "average": 17.89}}}
CITING = {
    "figures": {"datasets": {"plant": CITED}},
    "views": [{"kind": "attacks", "title": "Table", "cite": True}],
}
BASE = {"datasets": ["synthetic"], "attacks": ["fgsm"], "defenses": ["trades"]}


@pytest.fixture(scope="module")
def load():
    registry = Registry(())
    return lambda source, **options: suite.load(source, registry, **options)


@pytest.fixture(scope="module")
def paper(load):
    return load("paper")


def declaring(results, report):
    results["suite"]["report"] = report
    return results


@pytest.mark.parametrize(
    ("dataset", "shown"),
    [
        (OFFICIAL, True),
        ({"official_rows": 20_000}, False),
        (OFFICIAL | {"synthetic": True}, False),
        (OFFICIAL | {"classes": {"a": 1, "b": 1, "c": 1}}, False),
        ({}, False),
    ],
)
def test_published_figures_stand_only_beside_official_files(make, markdown, dataset, shown):
    page = markdown(declaring(make(SCORES, **dataset), CITING))
    assert ("| average | paper | 17.89 |" in page) == ("12.34" in page) == shown
    assert ("ours are on the testing partition" in page) == shown


def test_a_published_average_needs_the_same_attacks(make, markdown):
    results = declaring(make(SCORES, **OFFICIAL), CITING)
    results["records"] = [record for record in results["records"] if record["attack"] != "pgd"]
    page = markdown(results)
    assert "12.34" in page and "17.89" not in page


@pytest.mark.parametrize(
    ("claim", "dataset", "verdict"),
    [
        ({"system": "armour", "rival": "cloak"}, {}, "holds"),
        ({"system": "cloak", "rival": "armour"}, {}, "fails"),
        ({"system": "cloak", "rival": "armour", "within": 13}, {}, "holds"),
        ({"system": "cloak", "rival": "armour", "within": 11}, {}, "undecided"),
        ({"system": "cloak", "rival": "armour", "within": 7}, {}, "fails"),
        ({"system": "armour", "rival": "cloak", "attack": "clean"}, {}, "undecided"),
        ({"system": "armour", "rival": "none", "metric": "row_ms", "times": 2}, {}, "fails"),
        ({"system": "armour", "rival": "none", "metric": "row_ms", "times": 0.5}, {}, "holds"),
        ({"system": "armour", "rival": "gone"}, {}, "not measured"),
        ({"system": "armour", "rival": "cloak"}, {"synthetic": True}, "none (synthetic)"),
    ],
)
def test_a_claim_is_judged_by_its_paired_interval(make, markdown, claim, dataset, verdict):
    """armour leads cloak by 10.0 ±2.5 points."""
    report = {"claims": [claim | {"text": "So we say"}]}
    page = markdown(declaring(make(SCORES, **dataset), report))
    (row,) = (line for line in page.splitlines() if "So we say" in line)
    assert row.endswith(f"| {verdict} |")


def test_an_ablations_variant_does_not_win(make, markdown):
    view = {"kind": "averages", "title": "Variants", "systems": ["armour"], "ablation": True}
    assert "**cloak** wins" in markdown(declaring(make(SCORES), {"views": [view]}))


def test_the_papers_table_2_gives_its_averages_and_its_table_3(make, markdown, paper, tmp_path):
    """Our arithmetic is the paper's, and its figures were copied without a slip."""
    for name, cited in paper.report.figures.datasets.items():
        scores = {system: row for system, row in cited.scores.items() if len(row) > 1}
        results = make({system: [0] for system in scores}, name=name)
        results["records"] = [
            results["records"][0] | {"system": system, "attack": attack, "macro_f1": value / 100}
            for system, row in scores.items()
            for attack, value in row.items()
            if attack != "average"
        ]
        gains = {"kind": "gains", "title": "G", "system": "sage", "systems": list(cited.gains)}
        markdown(declaring(results, {"views": [gains]}))
        ours = pd.read_csv(tmp_path / f"tables/systems-transfer-{name}.csv", index_col=0)["Average"]
        for system, row in scores.items():
            assert ours.filter(regex=f"^{system}").item() == pytest.approx(
                row["average"], abs=0.011
            )
        ours = pd.read_csv(tmp_path / f"tables/g-transfer-{name}.csv", index_col=0).iloc[:, :2]
        theirs = [[gain["max"], gain["mean"]] for gain in cited.gains.values()]
        np.testing.assert_allclose(ours, theirs, atol=0.1, rtol=0.001)  # Table II is rounded


def test_every_view_of_the_paper_is_drawn(make, markdown, paper, tmp_path):
    systems = ["none", "oracle", *(entry.name for entry in paper.defenses + paper.selectors)]
    results = make({s: [0.5] for s in systems}, name="unsw-nb15", **OFFICIAL)
    results["records"] += [r | {"track": "published", "eq5": 0.25} for r in results["records"]]
    for detail in results["details"]:
        detail |= {"labels_read": 800, "labels_used": 8, "pool": 800}
    results["suite"] = paper.dump()
    page = markdown(results)
    assert all(view.title in page for view in paper.report.views)
    assert "| pgd | Eq. 5 | 25.0 |" in page and "| pgd | paper | 95.09 | 84.15 |" in page
    assert "| stratified-random-0.01 | 8 | 800 | 100.0 | 50.0 |" in page
    assert len(list(tmp_path.glob("figures/figure-*.png"))) == 5


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"view": []}, "unknown key 'view'. Did you mean 'views'"),
        ({"views": [{"kind": "atacks"}]}, r"views\[0\].*Did you mean 'attacks'"),
        ({"views": [{"kind": "attacks", "title": "T", "systems": ["trade"]}]}, "mean 'trades'"),
        ({"views": [{"kind": "attacks", "title": "T", "track": "published"}]}, "has no track"),
        ({"views": [{"kind": "gains", "title": "T"}]}, "'system' is required"),
        ({"claims": [{"text": "", "system": "none", "rival": "none", "attack": "pgd"}]}, "attack"),
        ({"claims": [{"text": "", "system": "none", "rival": "none", "times": 2}]}, "not apply"),
        ({"figures": "nowhere.toml"}, "cannot read .*nowhere.toml"),
        ({"figures": {"datasets": {"a": {"row_ms": {"b": "fast"}}}}}, "figures: datasets.a.row_ms"),
    ],
)
def test_a_wrong_report_is_refused_with_the_suite(load, report, message):
    with pytest.raises(InputError, match=message):
        load(BASE | {"report": report})


def test_an_inherited_view_of_missing_systems_is_left_out(load):
    child = load({"extend": "paper", "selectors": [], "tracks": {"transfer": {}}})
    assert [view.title.partition(":")[0] for view in child.report.views] == ["Table I", "Figure 1"]
    assert load(child.dump()).report.dump() == child.report.dump()


def test_the_leaderboard_shares_its_steps_with_the_paper(load, tmp_path):
    plans = [
        Plan(load(name, datasets=["synthetic"], seeds=[0]), tmp_path, "cpu", ["worst-case"])
        for name in ("paper", "leaderboard")
    ]
    paper, board = ({measure.step.key for measure in plan.measures} for plan in plans)
    assert paper < board


def test_add_sets_parameters_outside_the_portfolio(load, paper):
    mine = load({"extend": "leaderboard", "add": [{"use": "trades", "name": "mine", "beta": 2}]})
    assert mine.defenses[-1].parameters["beta"] == 2
    assert mine.portfolio == paper.portfolio


def test_the_authors_suite_is_table_2_on_the_published_track(load, paper):
    authors = load("paper-authors")
    assert list(authors.tracks) == ["published"] and authors.portfolio == paper.portfolio
    assert authors.report.views[0].title.startswith("Table II")


@pytest.mark.parametrize("page", ["reports.md", "leaderboard.md"])
def test_the_suites_in_the_docs_load(load, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    (example,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert "trades" in [entry.method.name for entry in load(tomli.loads(example)).defenses]
