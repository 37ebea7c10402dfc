"""The Python examples in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, heading=None, *, without=None):
    """As one program: those under `heading`, or all but those under `without`."""
    _, *parts = re.split(r"^#+ (.*)\n", (DOCS / page).read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if without:
        del sections[without]
    text = sections[heading] if heading else "".join(sections.values())
    found = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return "\n".join(found)
