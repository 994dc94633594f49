"""Reading the manual, and running its commands as they are written."""

import re
import shlex

from engine.cli.parsing import COMMANDS
from tests.support import ROOT, Outcome, run_program

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands_on(page):
    """Each line of the page's `sh` blocks, as words."""
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(page, cli, stand_ins=None, others=None):
    """Run every command of a page, in order, and give the outcome of each.

    `stand_ins` replaces whole words, such as a pretrained model's name by a tiny model's folder. `others` has, for each
    program but `anchorscope` that the page starts, a function that runs it from its words.
    """
    outcomes = []
    for shown in commands_on(page):
        program, *words = (str((stand_ins or {}).get(word, word)) for word in shown)
        if program != "anchorscope":
            outcomes.append(others[program](words))
        elif words[0] in COMMANDS or words[0].startswith("-"):
            outcomes.append(cli(*words))
        else:  # a path, for the window
            outcomes.append(open_in_a_window(words))
    return outcomes


def open_in_a_window(words):
    ran = run_program(*words, "--screenshot", "window.png", "--force", env={"QT_QPA_PLATFORM": "offscreen"})
    return Outcome(ran.returncode, ran.stdout, ran.stderr)


def statuses(outcomes):
    """The exit statuses of commands that could all run."""
    assert not [outcome.err for outcome in outcomes if outcome.status == 2]
    return [outcome.status for outcome in outcomes]
