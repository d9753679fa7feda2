"""Names that a benchmark compares exactly: classes, colours, relations and categories."""

import unicodedata

from reground.spec.scene import tidy_text


def keyword(text: str) -> str:
    """Without the case, spacing, width and full stop that typing adds, since a name that differs would score 0."""
    return tidy_text(unicodedata.normalize("NFKC", text)).lower().removesuffix(".")
