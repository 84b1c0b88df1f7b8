import re
from pathlib import Path

import pytest

from sage_bench.registry import Registry
from sage_bench.suite import load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_plugin_pages_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, code in enumerate(blocks("docs/plugins.md", "python")):
        if offered := re.search(r'return \{"(.+?)": ', code):
            Path(f"{number}.py").write_text(code)
            done = cli("check", offered[1], "--plugin", f"{number}.py")
            assert done.status == 0, done
        exec(code, names)
    assert {"jitter", "wide-jitter"} < set(names["records"].system)
    assert 0 < (names["x_adv"] - names["x"]).abs().max() <= 0.1 + 1e-6


def test_the_suite_pages_first_example_is_a_valid_suite(tmp_path):
    (tmp_path / "plant.toml").write_text(blocks("docs/suites.md", "toml")[0])
    assert load(tmp_path / "plant.toml", Registry()).name == "plant"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
