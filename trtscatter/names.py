"""Names come from the model, so they may hold anything."""


def printable(text: str) -> str:
    """One line, with control characters spelled out as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
