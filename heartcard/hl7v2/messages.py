"""Reading and writing HL7 v2. The library splits a message; its escaping is not used, as it writes wrong hexadecimal,
logs field values, and lets one sequence ask for any amount of memory."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import uuid4

import hl7

from heartcard.engine_settings import CharacterSet

STANDARD = "|^~\\&"
MAX_DELIMITERS = 50_000
CONTROL_ID_LENGTH = 20

_HEADER = re.compile(r"MSH([^\w\s])((?:(?!\1)[^\w\s]){4,5})\1", re.ASCII)
_ENVELOPE = (b"FHS", b"BHS", b"BTS", b"FTS")
# ASCII is part of them all, so to name it does not say what any other byte is.
_CODECS = {"UNICODE UTF-8": "utf-8", "UNICODE": "utf-8", "UTF-8": "utf-8"} | {
    f"8859/{part}": f"iso8859-{part}" for part in (1, 2, 3, 4, 5, 6, 7, 8, 9, 15)
}
_ESCAPED = "FSRET"
_CONTROLS = {code: f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)}
_ERRORS = {
    100: "Segment sequence error",
    101: "Required field missing",
    102: "Data type error",
    202: "Unsupported processing id",
    204: "Unknown key identifier",
    207: "Application internal error",
}


class Fault(Exception):
    """Why a message is not accepted. `code` is from HL7 table 0357; the text holds nothing from the message."""

    def __init__(self, code: int, text: str, try_again: bool = False) -> None:
        super().__init__(text)
        self.code = code
        self.try_again = try_again


class Undecodable(Fault):
    def __init__(self, text: str, header: "Message") -> None:
        """`header` is the MSH segment byte for byte, so that the acknowledgement can repeat its control id."""
        super().__init__(102, text)
        self.header = header


class Segment(NamedTuple):
    parsed: Any
    delimiters: str

    def repeats(self, field: int) -> list[list[list[str]]]:
        """Each repeat, as its components, each as its subcomponents, each as text."""
        repeats = self.parsed[field] if field < len(self.parsed) else []
        return [
            [[self._text(part) for part in _listed(component)] for component in _listed(repeat)] for repeat in repeats
        ]

    def get(self, field: int, component: int = 1) -> str:
        components = next(iter(self.repeats(field)), [])
        return components[component - 1][0] if component <= len(components) else ""

    def copy(self, field: int) -> str:
        """The whole field, written with the standard delimiters."""
        return "~".join("^".join("&".join(map(escaped, parts)) for parts in repeat) for repeat in self.repeats(field))

    def _text(self, written: str) -> str:
        def unescaped(found: re.Match[str]) -> str:
            name = found[1]
            if name[0] == "X":
                return bytes.fromhex(name[1:]).decode("latin-1")
            return self.delimiters[_ESCAPED.index(name)]

        mark = re.escape(self.delimiters[3])
        text = re.sub(f"{mark}([{_ESCAPED}]|X(?:[0-9A-Fa-f]{{2}})+){mark}", unescaped, written).strip()
        # Two quotation marks are HL7's null.
        return "" if text == '""' else text


def _listed(node: Any) -> Any:
    """The library stops splitting where there is no delimiter."""
    return [node] if isinstance(node, str) else node


class Message:
    """Segments are parsed as they are asked for, so a message of no interest costs only its header."""

    def __init__(self, lines: list[str], encoding: str = "utf-8") -> None:
        found = _HEADER.match(lines[0]) if lines else None
        # Some senders double the backslash, and since 2.7 a truncation character may follow.
        self.delimiters = "".join(dict.fromkeys(found[1] + found[2]))[:5] if found else ""
        if not found or len(self.delimiters) < 5:
            raise Fault(100, "A message must begin with an MSH segment and its five delimiters")
        self.encoding = encoding
        self._start = f"MSH{self.delimiters}{self.delimiters[0]}"
        self._lines = lines
        self._delimiters_left = MAX_DELIMITERS
        self.header = self._parsed(self._start + lines[0][found.end() :])

    def segments(self, *names: str) -> Iterator[tuple[str, Segment]]:
        starts = tuple(name + self.delimiters[0] for name in names)
        return ((line[:3], self._parsed(f"{self._start}\r{line}")) for line in self._lines if line.startswith(starts))

    def first(self, name: str) -> Segment:
        """Empty if there is none."""
        return next((segment for _, segment in self.segments(name)), Segment([], self.delimiters))

    def _parsed(self, text: str) -> Segment:
        self._delimiters_left -= sum(map(text.count, self.delimiters))
        if self._delimiters_left < 0:
            raise Fault(102, f"The segments to be read hold more than {MAX_DELIMITERS:,} delimiters")
        return Segment(hl7.parse(text)[-1], self.delimiters)


def messages_in(frame: bytes, character_set: CharacterSet) -> Iterator[Message]:
    """One, unless the frame holds a batch. `character_set` is for those whose MSH-18 names none. Raises Fault."""
    if frame.startswith(BOM_UTF8):
        frame, character_set = frame.removeprefix(BOM_UTF8), "UNICODE UTF-8"
    messages: list[list[bytes]] = [[]]
    for line in filter(None, map(bytes.strip, frame.splitlines())):
        if line.startswith(b"MSH") and messages[-1]:
            messages.append([])
        if not line.startswith(_ENVELOPE):
            messages[-1].append(line)
    for lines in messages:
        yield _decoded(lines, character_set)


def _decoded(lines: list[bytes], default: CharacterSet) -> Message:
    # MSH-18 is read before the character set is known, so with one character for each byte.
    first_line = Message([line.decode("latin-1") for line in lines[:1]], "latin-1")
    declared = first_line.header.get(18).upper()
    codec = _CODECS.get(declared, _CODECS[default])
    try:
        return Message([line.decode(codec) for line in lines], codec)
    except UnicodeDecodeError:
        # Within the 80 characters of MSA-3, which is all the text that versions before 2.5 get.
        if declared in _CODECS:
            cause = f"Not valid {declared}, which MSH-18 names; it overrides hl7.character_set"
        else:
            cause = f"Not valid {default}; name the character set in MSH-18 or hl7.character_set"
        raise Undecodable(cause, first_line) from None


def escaped(text: str) -> str:
    marks = {ord(mark): f"\\{name}\\" for mark, name in zip(STANDARD, _ESCAPED, strict=True)}
    return text.translate(_CONTROLS | marks)


def segment(name: str, fields: dict[int, str]) -> str:
    """`fields` are by number, and escaped already."""
    numbers = range(2 if name == "MSH" else 1, max(number for number, value in fields.items() if value) + 1)
    return "|".join([name, *(fields.get(number, "") for number in numbers)]) + "\r"


def timestamp(moment: float) -> str:
    return time.strftime("%Y%m%d%H%M%S+0000", time.gmtime(moment))


def acknowledgements(message: Message | None, fault: Fault | None, enhanced: bool) -> list[bytes]:
    """One, unless the site has chosen enhanced mode: many senders fill in MSH-15 and -16 and still wait for one AA."""
    header = message.header if message else Segment([], STANDARD)
    # Two systems that acknowledge acknowledgements never stop.
    if header.get(9) == "ACK":
        return []
    levels = ["A"]
    if enhanced and (header.get(15) or header.get(16)):
        wanted = ("AL", "ER" if fault else "SU")
        levels = [level for level, field in (("C", 15), ("A", 16)) if header.get(field) in wanted]
    if fault:
        levels = levels[:1]
    encoding = message.encoding if message else "utf-8"
    return [_acknowledgement(header, level + _verdict(fault), fault).encode(encoding, "replace") for level in levels]


def _verdict(fault: Fault | None) -> str:
    """Engines send again after R, and set the message aside after E."""
    if fault is None:
        return "A"
    return "R" if fault.try_again else "E"


def _acknowledgement(header: Segment, code: str, fault: Fault | None) -> str:
    version = header.get(12) or "2.5.1"
    message_type = f"ACK^{escaped(header.get(9, 2))}"
    if version >= "2.3.1":
        message_type += "^ACK"
    fields = {
        2: STANDARD[1:],
        3: header.copy(5),
        4: header.copy(6),
        5: header.copy(3),
        6: header.copy(4),
        7: timestamp(time.time()),
        9: message_type,
        10: uuid4().hex[:CONTROL_ID_LENGTH],
        11: header.copy(11) or "P",
        12: escaped(version),
        18: header.copy(18),
    }
    text = segment("MSH", fields) + segment("MSA", {1: code, 2: header.copy(10), 3: escaped(str(fault or "")[:80])})
    if fault:
        error = (str(fault.code), _ERRORS[fault.code], "HL70357")
        newer = {3: "^".join(error), 4: "E", 8: escaped(str(fault))}
        text += segment("ERR", newer if version >= "2.5" else {1: "^^^" + "&".join(error)})
    return text
