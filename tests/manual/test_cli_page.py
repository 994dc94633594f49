import re

import pytest

from tests.manual.pages import PAGES, blocks
from tests.public.surface import parsers


def flags_in(text):
    return set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize(("command", "parser"), parsers().items(), ids=parsers())
def test_the_synopsis_has_exactly_the_flags_of_each_command(command, parser):
    [synopsis] = blocks("cli.md", "text")
    entries = re.split(r"\n+(?=\S)", synopsis)
    shown = " ".join(entry for entry in entries if re.match(rf"{command}( [^a-z]|$)", entry))
    shown += "".join(entry for entry in entries if (name := entry.split()[0]).isupper() and f"[{name}]" in shown)
    page = PAGES["cli.md"].read_text(encoding="utf-8")
    common = flags_in(page[page.index("## Common options") : page.index("## Exit status")])
    taken = {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}
    assert shown.startswith(command)
    assert taken - common <= flags_in(shown) <= taken
