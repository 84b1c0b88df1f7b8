import re
import shlex
from pathlib import Path

import pytest
import tomli
import torch
import typer

import sage_bench as sb
from sage_bench.cli import app
from sage_bench.engine.suite import load
from sage_bench.plugins.registry import Registry

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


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


def test_the_api_pages_example_runs_and_its_names_exist():
    names = {}
    exec(blocks("docs/api.md", "python")[0], names)
    assert len(names["adversarial"].x) == names["results"].records[-1].rows
    for page in PAGES:
        assert set(re.findall(r"\bsb\.(\w+)", page.read_text())) <= set(sb.__all__), page


def test_the_method_pages_examples_run(make_task):
    task = make_task(rows=300, epochs=2)
    x, y, threat = task.validation.x, task.validation.y, task.threat(0.1)
    names = {"sb": sb, "__name__": "__main__"}
    exec(blocks("docs/defenses.md", "python")[0] + blocks("docs/attacks.md", "python")[0], names)
    net = names["fit"](None, task)
    right = sb.predict(net, sb.attack(names["MarginPGD"](), net, x, y, threat)) == y
    names |= {"detector": net, "net": net, "threat": threat, "box": threat.box(x), "x": x, "y": y}
    exec(blocks("docs/certified.md", "python")[0], names)
    assert names["proven"].any()
    assert torch.all(right[names["proven"]])


@every_page
def test_toml_examples_are_valid_suites(page, tmp_path):
    for text in blocks(page, "toml"):
        whole = {"datasets", "extend"} & tomli.loads(text).keys()
        if "[report" in text and not whole:  # it names the systems of a suite
            text = f'extend = "paper"\n{text}'
        elif not whole:
            text = f'datasets = ["synthetic"]\n{text}'
        (tmp_path / "example.toml").write_text(text)
        assert load(tmp_path / "example.toml", Registry()).datasets


@every_page
def test_commands_parse(page):
    for line in re.findall(
        r"^(?:\$ )?sage-bench (.*)", "".join(blocks(page, "(?:sh|console)")), re.M
    ):
        words, command = shlex.split(line, comments=True), typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("sage-bench", words)


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
