"""GAL, INLA and BayesX files. Each gives a count of regions, then each region's label and neighbours."""

import re
from collections import Counter
from collections.abc import Iterator

from jaxsurv.data.graph import Graph
from jaxsurv.data.labels import join, region_label
from jaxsurv.errors import InputError, quoted
from jaxsurv.spec.expression import clean_name

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# The count alone, which BayesX may put after "map"; or GeoDa's "0 count layer column".
_HEADER = re.compile(r"\s*(?:(?:map\s+)?([0-9]{1,9})|0[ \t]+([0-9]{1,9})[ \t]+[^\W\d].*?)[ \t]*\n")

Line = tuple[int, str]
Record = tuple[str, list[str]]


def is_neighbour_file(text: str, suffix: str) -> bool:
    return suffix.lower() in (".gal", ".gra") or bool(_HEADER.match(_COMMENT.sub("", text[:65536])))


def from_text(text: str) -> Graph:
    text = _COMMENT.sub("", text)
    header = _HEADER.match(text) or re.match(r"\s*(0)[ \t]+([0-9]{1,9})\b.*\n", text)
    if header is None:
        raise InputError("The first line must be the number of regions.")
    numbered = enumerate(text[header.end() :].split("\n"), header[0].count("\n") + 1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    # Only BayesX gives the number of neighbours a line of its own. Its neighbours are positions, from 0.
    by_position = len(lines) > 1 and lines[1][1].isdecimal() and not re.fullmatch(r"\S+\s+1", lines[0][1])
    records = list(_bayesx_records(iter(lines)) if by_position else _token_records(lines))
    if len(records) != (count := int(header[2] or header[1])):
        raise InputError(f"The file announces {count:,} regions and lists {len(records):,}. Is it complete?")
    labels = [region_label(name) for name, _ in records]
    if repeated := [name for name, times in Counter(labels).items() if times > 1]:
        raise InputError(f"The region {quoted(repeated)} is listed twice.")
    known = [str(position) for position in range(count)] if by_position else labels
    owners = [k for k, (_, others) in enumerate(records) for _ in others]
    others = [other for _, others in records for other in others]
    positions = join(others, known, "the neighbours")
    if (positions < 0).any():
        first = positions.argmin()
        meaning = f"a position from 0 to {count - 1}" if by_position else "listed as a region"
        raise InputError(
            f"{quoted([labels[owners[first]]])} has the neighbour {quoted([others[first]])}, "
            f"which is not {meaning}."
        )
    return Graph.of(labels, list(zip(owners, positions, strict=True)))


def _count(line: Line | None, region: str) -> int:
    if line is None:
        raise InputError(f"The file ends within the region {quoted([region])}. Is it complete?")
    if not re.fullmatch("[0-9]{1,9}", line[1]):
        raise InputError(
            f"Line {line[0]} has {quoted([line[1]])} where the number of neighbours "
            f"of {quoted([region])} should be."
        )
    return int(line[1])


def _token_records(lines: list[Line]) -> Iterator[Record]:
    """GAL and INLA differ only in where the lines break."""
    tokens, place = [(number, token) for number, line in lines for token in line.split()], 0
    while place < len(tokens):
        region = tokens[place][1]
        end = place + 2 + _count(tokens[place + 1] if place + 1 < len(tokens) else None, region)
        if end > len(tokens) or (end < len(tokens) and tokens[end][0] == tokens[end - 1][0] != tokens[-1][0]):
            raise InputError(
                f"Line {tokens[place][0]} gives {quoted([region])} {end - place - 2:,} neighbours, "
                "and lists another number of them."
            )
        yield region, [token for _, token in tokens[place + 2 : end]]
        place = end


def _bayesx_records(lines: Iterator[Line]) -> Iterator[Record]:
    for _, region in lines:
        count = _count(next(lines, None), region)
        number, line = next(lines, (0, "")) if count else (0, "")
        others = line.split()
        if len(others) != count:
            where = f"Line {number} lists" if number else "The file ends with"
            raise InputError(
                f"{where} {len(others):,} numbers for the {count:,} neighbours of {quoted([region])}. "
                "Weights are not read."
            )
        yield clean_name(region.strip('"')), others
