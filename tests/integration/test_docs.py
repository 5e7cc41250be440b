"""Run the manual's examples with short budgets. A block whose first line is `# name.ext` is saved under that name."""

import importlib
import inspect
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch

from arena.agents import load_policy
from arena.tournaments import match

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def list_code_blocks(page):
    """Return each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run_examples(page, run_command, run_script):
    for language, text in list_code_blocks(page):
        if header := re.match(r"(?:#|//) (\w+\.(py|toml|c|csv))\n", text):
            Path(header[1]).write_text(text)
        elif language == "python":
            run_script(text)
        elif language == "sh":
            for line in text.splitlines():
                program, *arguments = shlex.split(re.sub(r"--minutes \S+", "--steps 8192", line), comments=True)
                if arguments[0] == "exploit":
                    arguments.append("--rounds=5")
                if program == "cc":
                    subprocess.run([program, *arguments], check=True)
                else:
                    assert program == "arena"
                    run_command(*arguments)


def run_process(*command):
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_with_documented_results(page, run_cli):
    run_examples(page, run_cli, lambda text: exec(text, {}))
    if page.name == "players.md":
        assert match("hunter.py", "pursuit", rounds=500)["pairs"][0]["score_low"] > 0.55
    if page.name == "games.md":
        report = match("expert", "pursuit", game="ceiling.py", set={"ceiling": 7000}, rounds=10)
        assert "ceiling" in report["pairs"][0]["reasons"]
    if page.name == "competition.md":
        players = match("exec:./first", "random", game="classic/tictactoe-v3")["players"]
        assert [player["forfeits"] for player in players] == [0, 0]
    if page.name == "custom-training.md":
        values = onnxruntime.InferenceSession("noughts.onnx").run(None, {"observations": [[1.0] * 18] * 3})[0]
        assert values == pytest.approx(load_policy("runs/noughts")(torch.ones(3, 18)).numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("page_name", "header", "source_path"),
    [
        ("players.md", "", "tournaments/bench/hunter.py.txt"),
        ("games.md", "", "tournaments/bench/race.py.txt"),
        ("search.md", "# my_planner.py\n", "opponents/builtin/rollout_planner.py"),
    ],
)
def test_page_listing_equals_shipped_source(page_name, header, source_path):
    assert ("python", header + (ROOT / source_path).read_text()) in list_code_blocks(ROOT / "docs" / page_name)


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_page_links_resolve(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_public_names_exist_and_document_their_parameters():
    rows = re.findall(r"^\| (`[\w.]+` )?\| (`.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    assert len(rows) > 15
    for module_name, names in rows:
        if module_name:
            module = importlib.import_module(module_name.strip("` "))
        for function in filter(inspect.isfunction, (getattr(module, name) for name in re.findall(r"\w+", names))):
            parameters = inspect.signature(function).parameters
            undocumented = [name for name in parameters if not re.search(rf"\b{name}[:`]", function.__doc__)]
            assert not undocumented, function


@pytest.mark.slow
def test_readme_examples_run_from_built_wheel(tmp_path):
    source_directory = tmp_path / "source"
    venv = tmp_path / "venv"
    shutil.copytree(
        ROOT, source_directory, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs")
    )
    run_process(sys.executable, "-m", "build", "--wheel", source_directory, "--outdir", "dist")
    run_process(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    run_process(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *Path("dist").iterdir())
    site_packages = next(venv.glob("lib/*/site-packages"))
    # Share this environment's dependencies. A plain path runs none of their .pth files, so the checkout is not visible.
    (site_packages / "dependencies.pth").write_text(os.linesep.join(site.getsitepackages()))
    for cache_file in (ROOT / "arena").rglob("*.nbc"):  # Saves compiling the kernels again.
        destination = site_packages / cache_file.relative_to(ROOT)
        if destination.parent.parent.exists():
            destination.parent.mkdir(exist_ok=True)
            shutil.copy(cache_file, destination)
    assert str(venv) in run_process(python, "-c", "import arena.agents; print(arena.agents.__file__)")
    run_examples(
        ROOT / "README.md",
        lambda *arguments: run_process(venv / "bin/arena", *arguments),
        lambda text: run_process(python, "-c", text),
    )
    assert Path("loss.html").exists()
    assert "Cross-table" in run_process(venv / "bin/arena", "leaderboard", "ladder")
    assert (site_packages / "arena/tournaments/studies/duel.toml").exists()
