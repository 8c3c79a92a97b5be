"""Checks that the cases and the limits in `docs` have not diverged."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .registry import CASES, UNTRIED_LIMITS

ROOT_DIRECTORY = Path(__file__).resolve().parents[2]
# Matches the header of a table that lists limits.
LIMIT_HEADER = re.compile(r"^\| limit \||\| (maximum|timeout|one team|shared by all teams|above the limit) \|")


def read_page(path: Path) -> str:
    """Returns the page with each link replaced by its text."""
    return re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", path.read_text())


def iter_limit_rows(page_text: str) -> Iterator[str]:
    for table in re.findall(r"(?:^\|.*\n)+", page_text, re.MULTILINE):
        header, *rows = table.splitlines()
        if LIMIT_HEADER.search(header):
            yield from rows[1:]


def iter_documentation_errors() -> Iterator[str]:
    pages = {path.name: read_page(path) for path in sorted((ROOT_DIRECTORY / "docs").glob("*.md"))}
    citations = [citation for case in CASES for citation in case.citations]
    citations += [limit.citation for limit in UNTRIED_LIMITS]
    for citation in citations:
        # The lookahead prevents a cited 64 from matching a documented 640.
        if not re.search(re.escape(citation.get_text()) + r"(?!,?\d)", pages[citation.page]):
            yield f"docs/{citation.page} does not contain `{citation.get_text()}`: update testing/limits/cases"
    for page, page_text in pages.items():
        cited_texts = [citation.get_text() for citation in citations if citation.page == page]
        for row in iter_limit_rows(page_text):
            uncited_text = row
            for cited_text in sorted(cited_texts, key=len, reverse=True):
                uncited_text = uncited_text.replace(cited_text, "")
            if uncited_text == row or re.search(r"\d", uncited_text):
                yield f"docs/{page} has a limit without a case: `{row}`: add one to testing/limits/cases"
    for test_name in sorted({limit.test_name for limit in UNTRIED_LIMITS}):
        search = ["git", "grep", "--quiet", "--fixed-strings", f"fn {test_name}(", "--", "*.rs"]
        if subprocess.run(search, cwd=ROOT_DIRECTORY, check=False).returncode != 0:
            yield f"the test {test_name} does not exist: update testing/limits/cases/untried.py"
