import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def copy_games_file(use_empty_directory):
    shutil.copy(Path(__file__).with_name("games.py"), ".")
