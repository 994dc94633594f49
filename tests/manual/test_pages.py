"""What holds for every page of the manual."""

import re
from pathlib import Path

import pytest

from tests.manual.pages import PAGES, blocks


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_that_shows_commands_or_code_has_a_test_that_runs_them(page):
    name = page.removesuffix(".md").replace("-", "_").lower()
    assert Path(__file__).with_name(f"test_{name}_page.py").exists() or not blocks(page, "sh") + blocks(page, "python")
    unrun = re.findall(r"^(?:anchorscope|torchrun|python|pip) .*", "".join(blocks(page, "text")), re.MULTILINE)
    assert not unrun or page == "cli.md"  # its synopsis is held against the parsers


def test_the_readme_leads_to_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == ["README.md"]
