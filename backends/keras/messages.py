"""The point of an error that Keras raised."""

import re


def summary_of(error: BaseException) -> str:
    """Its type and first line, without the colours and the preamble that Keras wraps it in."""
    lines = re.sub(r"\x1b\[\d+m|\{\{.*?\}\}", "", str(error)).strip().splitlines() or [""]
    reason = next((x for x in lines if x and not x.startswith("Exception enc")), lines[0])
    return f"{type(error).__name__}: {reason.strip():.300}"
