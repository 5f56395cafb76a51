"""Safe printing of names, which come from the model and may hold any character."""

import os
import shlex


def printable(text: str) -> str:
    """Return the text as one line, with control characters spelled out as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_word(text: str) -> str:
    """Quote the text as one printable word of a shell command. Control characters need bash's `$'...'`."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\x{byte:02x}" for byte in os.fsencode(c))
        for c in text
    )
    return f"$'{''.join(escaped)}'"
