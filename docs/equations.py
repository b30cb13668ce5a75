"""A MkDocs hook that renders each `math` block as MathML, so that the manual needs no script from another site."""

import re

from latex2mathml.converter import convert

MATH_BLOCK = re.compile(r"^```math\n(.*?)^```", re.DOTALL | re.MULTILINE)


def on_page_markdown(markdown: str, **_: object) -> str:
    return MATH_BLOCK.sub(lambda block: f"<div>{convert(block[1], display='block')}</div>", markdown)
