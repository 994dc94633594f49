"""What the bare command does where no window can open."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import resources
from engine.cli.main import main
from engine.cli.terminal import Terminal


def run_without_display(paths: Sequence[Path]) -> int:
    """Print each path. With none, run the example comparison and write its report in the working folder."""
    terminal = Terminal(as_json=False)
    if paths:
        terminal.note("There is no display, so results are printed instead.")
        return max(main(["show", "--", str(path)]) for path in paths)
    terminal.note(
        "There is no display, so this runs the example comparison instead. See `anchorscope --help` for more."
    )
    names = (Path(f"example-report{f'-{number}' if number > 1 else ''}.html") for number in count(1))
    report = next(name for name in names if not name.exists())
    return main(["compare", str(resources.EXAMPLE_EVIDENCE), "--report", str(report)])
