"""The manual's pages, and the examples in them."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.S | re.M)


def command_lines(page):
    """Each call of papermill or of our two commands, up to any pipe."""
    script = "".join(snippets(page, "(?:sh|bat)")).replace("\\", "/")
    return re.findall(r"(?:^|&& |Scripts/)((?:papermill|igneum-lab|igneum-bench) [^|\n]*)", script, re.M)
