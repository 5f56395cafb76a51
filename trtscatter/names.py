"""Safe printing of names, which come from the model and may hold any character."""


def printable(text: str) -> str:
    """Return the text as one line, with control characters spelled out as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
