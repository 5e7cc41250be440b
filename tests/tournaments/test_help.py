"""The command's help and version."""

import re
from importlib import metadata

import pytest

from arena.agents.settings import TrainSettings
from arena.tournaments.settings import TournamentSettings


def parse_sections(help_text):
    """Return the flags under each heading of `help_text`."""
    sections = re.findall(r"^(\w[^\n]*):\n((?:  .*\n)+)", help_text, re.MULTILINE)
    return {heading: re.findall(r"^  --([\w-]+)", body, re.MULTILINE) for heading, body in sections}


def test_version_prints_installed_version(run_cli):
    assert run_cli("--version").out == f"arena {metadata.version('selfplay-arena')}\n"


@pytest.mark.parametrize(
    ("command", "model", "heading", "flag"),
    [("train", TrainSettings, "PPO", "gae-lambda"), ("tournament", TournamentSettings, "Ladder", "replace")],
)
def test_help_lists_each_setting_once_in_a_panel(run_cli, command, model, heading, flag):
    help_text = run_cli(command, "--help").out
    sections = parse_sections(help_text)
    assert flag in sections[heading]
    del sections["Options"]
    expected = [
        (field.alias or name).replace("_", "-") for name, field in model.model_fields.items() if name != "players"
    ]
    assert sorted(flag for flags in sections.values() for flag in flags) == sorted(expected)
    assert max(map(len, help_text.splitlines())) <= 80
