import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from sage_bench.report import plots

CLEAR = {"none": [0.3, 0.31, 0.32], "armour": [0.8, 0.81, 0.83], "cloak": [0.7, 0.72, 0.72]}
HOSTILE = ["<script>", "a|b", "=1+1", "[bold]*x*", "_x_ & `y` $z$ 50%\\", "\x1b[2J", "1. #x"]


def answer(page):
    return page.split("\n\n")[1]


def test_opens_with_the_winner_its_lead_and_the_data(make, markdown):
    page = markdown(make(CLEAR | {"oracle": [0.99] * 3}))
    for fact in ("plant", "5,000 rows", "3 seeds", "**armour** wins", "81.3 ±3.8", "10.0 ±2.5"):
        assert fact in answer(page)
    assert "| average | 99.0 ±0.0 | **81.3 ±3.8** | 71.3 ±2.9 | 31.0 ±2.5 |" in page
    assert page.index("Scores by attack") < page.index("## Datasets")


def test_worst_case_decides_where_it_ran(make, markdown):
    results = make(CLEAR, tracks=("transfer", "worst-case"))
    for record in results["records"]:
        if (record["track"], record["system"]) == ("worst-case", "armour"):
            record["balanced_accuracy"] -= 0.4
    assert "**cloak** wins" in answer(markdown(results))


def test_a_constant_answer_never_wins(make, markdown):
    results = make(CLEAR, tracks=("worst-case",))
    for record in results["records"]:
        record["flags"] = ["constant"] * (record["system"] == "armour")
    assert re.search(r"\*\*cloak\*\* wins.*Not ranked.*armour", answer(markdown(results)))


@pytest.mark.parametrize(
    ("scores", "dataset", "reason"),
    [
        (CLEAR, {"synthetic": True}, "Synthetic data gives no verdict"),
        (CLEAR, {"official_rows": 90_000}, "A sample gives no verdict"),
        (CLEAR, {"sample": True}, "A sample gives no verdict"),
        ({"none": [0.3], "armour": [0.8]}, {}, "One seed"),
        ({"a": [0.9, 0.7, 0.8], "b": [0.7, 0.8, 0.75]}, {}, "cannot separate a from b"),
        ({"a": [0.802, 0.702], "b": [0.8, 0.7]}, {}, "cannot separate"),  # by one row, twice
        ({"a": [0.9, 0.7, 0.8], "b": [0.7, 0.9, 0.7999]}, {}, "level with b"),
        ({"a": [0.9, 0.7, 0.8], "b": [0.9, 0.7, 0.8]}, {}, "a and b share the highest score"),
    ],
)
def test_no_bold_without_a_verdict(make, markdown, scores, dataset, reason):
    page = markdown(make(scores, **dataset))
    assert reason in answer(page)
    assert "**" not in page


def test_max_rows_makes_a_sample(make, markdown):
    results = make(CLEAR)
    results["suite"]["datasets"][0]["max_rows"] = 1000
    assert "A sample gives no verdict" in answer(markdown(results))


def test_synthetic_data_is_called_so_in_every_table(make, markdown, tmp_path):
    markdown(make(CLEAR, synthetic=True))
    tables = list(tmp_path.glob("tables/*.tex"))
    assert tables and all("plant (synthetic)" in path.read_text() for path in tables)


@pytest.mark.parametrize("lost", [{"attack": "pgd"}, {"seed": 1}, {"eps": 0.3, "seed": 0}])
def test_a_system_that_lacks_records_gets_no_average(make, markdown, lost):
    results = make(CLEAR)
    gone = (lost | {"system": "armour"}).items()
    results["records"] = [r for r in results["records"] if not gone <= r.items()]
    page = markdown(results)
    assert "| average | n/a | **71.3 ±2.9** |" in page
    assert re.search(r"\*\*cloak\*\* wins.*Not ranked.*armour", answer(page))


def test_an_attack_that_failed_with_one_seed_leaves_every_average(make, markdown):
    results = make(CLEAR)
    results["records"] = [r for r in results["records"] if (r["attack"], r["seed"]) != ("pgd", 1)]
    step = {"dataset": "plant", "seed": 1, "stage": "attack", "name": "pgd"}
    results["failures"] = [step | {"error": "It moved no row.", "missing": ["transfer: none"]}]
    results["pending"] = ["worst-case"]
    page = markdown(results)
    for fact in ("over 1 attack ", "1 step failed", "It moved no row.", "yet to do worst-case"):
        assert fact in page


def test_says_what_was_read_and_dropped(make, markdown):
    facts = {"files": ["day_1.csv"], "official_rows": 20_000, "notes": ["Two cells were hex."]}
    page = markdown(make(CLEAR, dropped={"src": "an address", "dst": "an address"}, **facts))
    for fact in ("day_1.csv", "5,000 of the official 20,000 (25%)", "src, dst: an address", "hex"):
        assert fact in page


@pytest.mark.parametrize("width", [100, 80, 50])
def test_console_tables_fit_and_lose_no_number(make, printed, width):
    scores = {f"gaussian-augmentation-{i}": [0.111 * i] * 2 for i in range(1, 9)}
    text = printed(make(scores), width)
    assert max(map(len, text.splitlines())) <= width
    assert "…" not in text and "\x1b" not in text
    assert all(text.count(f"{11.1 * i:.1f} ±0.0") >= 4 for i in range(1, 9))


@pytest.mark.parametrize(("width", "lost"), [(130, ""), (100, ""), (80, "eps 0.01, eps 0.1.")])
def test_a_ranking_stays_in_one_piece_with_its_flags(make, printed, width, lost):
    results = make({"gaussian-augmentation": [0.5, 0.7], "none": [0.1, 0.3]}, ("worst-case",))
    for record in results["records"]:
        record |= {"flags": ["zero-gradient"], "certified_balanced_accuracy": 0.123}
    text = printed(results, width)
    (row,) = (line for line in text.splitlines() if line.startswith("gaussian-augmentation  "))
    assert "60.0 ±127.1" in row and "12.3" in row and "zero-gradient" in row
    assert " ".join(text.split()).partition("Only the files have ")[2] == lost


def test_a_system_keeps_its_look_in_every_figure(make, markdown, monkeypatch):
    looks, style = [], plots.style
    monkeypatch.setattr(plots, "style", lambda *given: looks.append(style(*given)) or looks[-1])
    results = make(CLEAR, ("transfer", "worst-case"))
    view = {"kind": "averages", "title": "F", "show": "figure"}
    orders = [["cloak"], ["none", "armour", "cloak"]]
    results["suite"]["report"] = {"views": [view | {"systems": order} for order in orders]}
    markdown(results)
    cloak, armour = ([k["color"] for k in looks if k["label"] == n] for n in (" cloak", " armour"))
    assert len(cloak) == 3 and len(set(cloak)) == 1 and cloak[0] not in armour


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_latex_tables_compile_and_fit_the_page(make, markdown, tmp_path):
    names = [*HOSTILE, "x" * 90, "a--b ?`", "Łódź ą ε 防御", *map(str, range(60))]
    markdown(make({name: [0.5, 0.6] for name in names}))
    tables = "".join(path.read_text(encoding="utf-8") for path in tmp_path.glob("tables/*.tex"))
    packages = re.search(r"\\usepackage{.*}", tables)[0]
    page = rf"\documentclass{{article}}{packages}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "page.tex").write_text(page, encoding="utf-8")
    words = ["pdflatex", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and not re.search(b"Overfull|too large", done.stdout), done.stdout


def test_names_stay_text_everywhere(make, markdown, printed, tmp_path):
    results = make({name: [0.5] for name in HOSTILE}, name="../<b>", notes=HOSTILE)
    results["suite"]["report"] = {"views": [{"kind": "attacks", "title": "$x^", "show": "figure"}]}
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown(results))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for parts in inline for part in parts} == {"text", "image", "code_inline"}
    texts = ["".join(part.content for part in parts) for parts in inline]
    for name in HOSTILE:
        assert texts.count(name.replace("\x1b", r"\x1b")) == 3  # two tables and a note
    assert "[bold]*x*" in printed(results) and "\x1b" not in printed(results)
    assert "'=1+1" in set(pd.read_csv(tmp_path / "tables/systems-transfer-b.csv")["System"])
    latex = (tmp_path / "tables/systems-transfer-b.tex").read_text()
    assert r"\_x\_ \& \textasciigrave{}y\textasciigrave{} \$z\$ 50\%\textbackslash{} &" in latex
    assert "\n{[}bold{]}{*}x{*} &" in latex


def test_redraws_from_the_results_alone_without_torch(make, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(make(CLEAR, ("transfer", "worst-case"))))
    (tmp_path / "report.md").write_text("my notes")
    script = """import sys
from sage_bench.cli import app
app(["report", "."], standalone_mode=False)
app(["leaderboard", ".", "--out", "board"], standalone_mode=False)
assert "torch" not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert [path.read_text() for path in tmp_path.glob("earlier/*/report.md")] == ["my notes"]
    table = pd.read_csv(tmp_path / "tables/scores-by-attack-transfer-plant.csv", index_col=0)
    assert table.loc["average", "cloak"] == pytest.approx(71.333333)
    assert table.loc["average", "none ci95"] == pytest.approx(4.302653 / 3**0.5)


def test_a_run_without_attacks_or_without_records(make, markdown):
    results = make({"none": [0.3]})
    results["records"] = [record for record in results["records"] if record["attack"] == "clean"]
    assert "none alone is ranked, with 95.0 macro-F1 on clean rows" in answer(markdown(results))
    assert answer(markdown(results | {"records": [], "datasets": []})) == "No system was scored."


def test_the_answer_admits_scoring_on_rows_learnt_from(make, markdown):
    results = make(CLEAR)
    assert "learnt from" not in answer(markdown(results))
    results["suite"]["tracks"]["transfer"]["same_rows"] = True
    assert "learnt from" in answer(markdown(results))
