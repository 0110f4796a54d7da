"""The manual's pages, and the examples on them."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)

NOT_RUN = {
    "python -m pip": "installs; .ci/installs checks a wheel and a clone",
    "python -m uv sync": "installs",
    "python -m uv run pytest": "is these tests",
    "python -m uv run --no-sync python -m benchmarks": "takes half an hour",
}

_EXAMPLE = re.compile(r"^```(\w*)\n(.*?)^```|`(pancrisk [\w-]+ [^`]+)`", re.S | re.M)


def iter_examples(page):
    """In order, each block's language and text, and each command's words with the language sh."""
    for language, block, in_prose in _EXAMPLE.findall(page.read_text(encoding="utf-8")):
        if language not in ("", "sh", "console"):
            yield language, block
            continue
        for line in re.split(r"\n| && ", block.replace("\\\n", " ") or " ".join(in_prose.split())):
            if line and not line.startswith(tuple(NOT_RUN)):
                argv = shlex.split(line.removeprefix("python -m uv run "), comments=True)
                yield "sh", [word.strip("[]") for word in argv]
