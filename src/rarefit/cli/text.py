"""Text from a sheet, made safe to show in a terminal."""

import re
import sys

# Escape sequences can redraw the screen, and direction overrides can reorder it.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """`text`, with control characters, and whatever the terminal's encoding lacks, spelt out."""
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
