"""Links each case to the text in `docs` that states its limit, so that a case can only try the documented value."""

import re
from collections.abc import Callable
from dataclasses import dataclass

CaseFunction = Callable[..., None]

KIB = 1024
MIB = 1024 * KIB
DAY_SECONDS = 86_400
UNIT_FACTORS = {
    "": 1,
    "million": 1_000_000,
    "byte": 1,
    "KiB": KIB,
    "MiB": MIB,
    "GiB": 1024 * MIB,
    "s": 1,
    "minute": 60,
    "hour": 3_600,
    "day": DAY_SECONDS,
}


def parse_quantity(text: str) -> int:
    """Converts a size to bytes, and a duration to seconds."""
    number, _, unit = text.partition(" ")
    return int(number.replace(",", "")) * UNIT_FACTORS[unit if unit in UNIT_FACTORS else unit.removesuffix("s")]


@dataclass(frozen=True)
class Citation:
    page: str
    template: str
    """A fragment of the page without link targets. Braces mark the quantities that are passed to the case."""

    def get_text(self) -> str:
        return re.sub("[{}]", "", self.template)

    def parse_quantities(self) -> list[int]:
        return [parse_quantity(text) for text in re.findall("{(.*?)}", self.template)]


@dataclass(frozen=True)
class Case:
    name: str
    function: CaseFunction
    """Receives a `Cluster`, and then the quantities of `citations`."""
    citations: list[Citation]
    is_concurrent: bool
    """Whether the case runs concurrently with the others, because it mostly waits or it uses no server."""


@dataclass(frozen=True)
class UntriedLimit:
    citation: Citation
    reason: str
    test_name: str
    """The Rust test that covers the limit."""


CASES: list[Case] = []
UNTRIED_LIMITS: list[UntriedLimit] = []


def register_case(page: str, *templates: str, is_concurrent: bool = False) -> Callable[[CaseFunction], CaseFunction]:
    """A case that cites several pages has one decorator for each."""

    def register_function(function: CaseFunction) -> CaseFunction:
        name = f"{function.__module__.rpartition('.')[2]}::{function.__name__}"
        citations = [Citation(page, template) for template in templates]
        if CASES and CASES[-1].function is function:
            citations += CASES.pop().citations
        CASES.append(Case(name, function, citations, is_concurrent))
        return function

    return register_function


def register_untried_limit(page: str, text: str, reason: str, test_name: str) -> None:
    UNTRIED_LIMITS.append(UntriedLimit(Citation(page, text), reason, test_name))
