"""Anchorscope keeps what nobody asked it to write in the user's own folders."""

import os
from pathlib import Path

import platformdirs

HOME_VARIABLE = "ANCHORSCOPE_HOME"  # one folder in place of both


def data_folder() -> Path:
    """Return the folder of settings, logs, unfinished runs and copies of recent results."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("anchorscope", appauthor=False))


def cache_folder() -> Path:
    """Return the folder of whatever can be made again."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_cache_path("anchorscope", appauthor=False))
