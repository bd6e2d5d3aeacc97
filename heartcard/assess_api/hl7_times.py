"""Times as HL7 v2 writes them."""

import re

_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?([+-]\d{4})?")


def as_iso(text: str) -> str:
    """Empty unless `text` is an HL7 time with at least its day."""
    if not (found := _TIME.fullmatch(text)):
        return ""
    year, month, day, hour, minute, second, offset = found.groups()
    return f"{year}-{month}-{day}" + (f"T{hour}:{minute or '00'}:{second or '00'}{offset or ''}" if hour else "")
