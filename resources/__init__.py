"""These files ship with the program."""

from pathlib import Path

_ROOT = Path(__file__).parent

EXAMPLES = _ROOT / "examples"
ICONS = _ROOT / "icons"
SETS = _ROOT / "sets"
TEMPLATES = _ROOT / "templates"
EXAMPLE_EVIDENCE = EXAMPLES / "synthetic-evidence"
READER = _ROOT / "reader" / "artifact"
EXAMPLE_NOTES = EXAMPLES / "notes"
