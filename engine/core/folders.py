"""The user's own folders, where Anchorscope keeps what nobody asked it to write."""

import os
from pathlib import Path

import platformdirs

HOME_VARIABLE = "ANCHORSCOPE_HOME"  # one folder in place of both


def data_folder() -> Path:
    """For settings, logs, unfinished runs and copies of recent results."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("anchorscope", appauthor=False))


def cache_folder() -> Path:
    """For what can be made again."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_cache_path("anchorscope", appauthor=False))
