"""Every link in the manual leads somewhere, and every page can be found."""

import re

import pytest

from support.docs import PAGES, prose
from support.jobs import ROOT


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.name), link


def test_the_readme_leads_to_every_page():
    assert {ROOT / link for link in links("README.md")} >= set(PAGES.values()) - {PAGES["README.md"]}
