"""Rows as a journal sets them: with &, ±, errors in brackets or as indices, and bins such as 0.1–0.2."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from mpihod.core.arrays import FloatArray
from mpihod.core.errors import InputError

_UNSIGNED = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DECIMAL = rf"[-+]?{_UNSIGNED}"
_CELL = re.compile(
    rf"\(?({_DECIMAL})(?:\s*±\s*({_DECIMAL})|(?:\s+\(|\((?=\d*\.))\s*({_DECIMAL})\s*\)"
    rf"|\s*\^\s*\+({_DECIMAL})\s*_\s*-({_DECIMAL})|\s*_\s*-({_DECIMAL})\s*\^\s*\+({_DECIMAL}))?"
    rf"(?:\)\s*[eE]([-+]?\d+))?|[<>]\s*{_DECIMAL}|(?:\.\.\.|-+|…|nan)(?=\s|$)"
)
_MARKUP = re.compile(r"[&±^]|\\pm|\+/?-|\d\s*\(\s*[\d.]")
_BIN = re.compile(rf"^[\s$]*({_UNSIGNED})(?:\$?--?\$?|\s*–\s*)({_UNSIGNED})(?![\d.-])")
_FOOTNOTE = re.compile(
    r"\\(?:tablenotemark|tablefootmark|tnote|textsuperscript)\{[^{}]*\}|\\footnotemark(?:\[\w*\])?"
    r"|\^(?:\{(?:\\(?:math|text)?rm\b|\\text\b)?[ {(]*(?:(?:[a-z*]|\\d?dag(?:ger)?|\\ast|\\star),? ?)+[)}]*\}"
    r"|[a-z*](?![a-z])|\\(?:d?dag(?:ger)?|ast|star))|[†‡§ᵃᵇᶜᵈᵉ]|(?<=[\d)$}])\*+(?=[\s&,;]*$|\s*[&,;]|\s)"
)
_COMMENT = re.compile(r"\s*[#%!]")
_RULES = re.compile(
    r"\\(?:[hc]line|tableline|(?:top|c?mid|bottom)rule|addlinespace|(?:start|end)data|noalign|[vh]space\*?)"
    r"(?:\(\w+\))?(?:\[[^]]*\])?(?:\{[^{}]*\})?"
)
_COMMAND = re.compile(r"\\(?!pm|times|nodata|[lc]?dots)[A-Za-z]+")
_SUBTITLE = re.compile(r"\s*\\(?:cutinhead|sidehead|multicolumn)[^&]*")
_REWRITES = [
    ("−", "-"),
    (r"\\(?:leq?|lt|lesssim)(?![a-z])|[≤≲]|<=", "<"),
    (r"\\multi(?:column|row)\{\d+\}\{[^{}]*\}", ""),
    (r"\\pm|\+/?-", "±"),
    (r"\\phantom\{[^{}]*\}|[${}]|\\[,;]|\\ph[nsd]|\\(?:text|math)?(?:bf|it)(?![a-z])", ""),
    (r"\\(?:nodata|[lc]?dots)", "..."),
    (r"\s*(?:\\times|×)\s*10\^", "e"),
]
_OTHER_SEPARATOR = re.compile(r"[&|;\t]|[\d)],? +[-+]?\.?\d")  # than a bare comma
_IN_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SPACED_THOUSANDS = re.compile(
    r"(?:^|(?<=[&|;\t])) *[1-9]\d{0,2}(?:[^\S\t]\d{3})+(?:\.\d+)?(?= *(?:[&|;\t±(^_]|$))"
)
_INNER_COMMA = re.compile(r"(?<=\d),(?=\d)")


class Typeset(NamedTuple):
    cells: list[FloatArray]  # for each printed column, its values and then its errors, the lower first
    comments: list[str]
    headings: list[str]  # of the printed columns, if the rows above the data are ruled like them
    has_bins: bool  # if so, the first two cells stand under one heading
    upper_limits: FloatArray  # (printed column, row): the number after a <, and else NaN


def _without_markup(line: str) -> str:
    line = _FOOTNOTE.sub("", line)
    for pattern, replacement in _REWRITES:
        line = re.sub(pattern, replacement, line)
    return re.sub("[&|;,]", " ", _with_whole_numbers(line.replace("~", " ")))


def _with_whole_numbers(line: str) -> str:
    """Where something else parts the cells, a comma or a space among digits must not part a number.

    One that could be read in two ways becomes a ?, so that the line is no row of numbers.
    """
    if re.search(r"[&|;\t]", line.strip()):
        glue = "" if re.search("[&|;]", line) else "?"  # tabs and spaces are often mixed
        line = _SPACED_THOUSANDS.sub(lambda number: " " + glue.join(number[0].split()), line)
    if not _OTHER_SEPARATOR.search(line.strip()):
        return line
    joined = _IN_THOUSANDS.sub(lambda number: number[0].replace(",", ""), line)
    if re.search(r"\d\.\d", line):
        return _INNER_COMMA.sub("?", joined)
    return _INNER_COMMA.sub("." if _INNER_COMMA.search(joined) else "?", line)


def _numbers(line: str) -> list[list[float]] | None:
    """Those of each cell. A limit is NaN, like a blank. None if the line holds anything else."""
    line = _without_markup(line)
    if not re.search(r"\d", line) or _CELL.sub("", line).strip():
        return None
    cells = []
    for value, error, bracketed, upper, lower, lower_first, upper_last, power in _CELL.findall(line):
        parts = (value or "nan", error, bracketed, lower, upper, lower_first, upper_last)
        cells.append([float(part) * 10.0 ** int(power or 0) for part in parts if part])
    return cells


def _upper_limits(line: str) -> list[float]:
    cells = (match[0] for match in _CELL.finditer(_without_markup(line)))
    return [float(cell[1:]) if cell[0] == "<" else np.nan for cell in cells]


def _printed_rows(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """With the number of each one's line, which LaTeX lets several share."""
    for number, line in enumerate(lines, start=1):
        rows = re.split(r"\\\\(?:\[[^]]*\])?(?:\s*%.*)?", _RULES.sub("", line))
        yield from ((number, row) for row in ([line] if _COMMENT.match(line) else rows) if row.strip())


def _is_like_a_row(row: str, width: int) -> bool:
    """Whether a line above or below the others is data, however damaged, and no heading or note."""
    if re.match(r"\s*\\multicolumn\{[2-9]", row):  # no scale spans columns
        return False
    words = _COMMAND.sub(" ", _without_markup(row))
    cells = _CELL.findall(words)
    if re.match(r"[\s<>]*[-+]?\.?\d", words) and not re.match(r"\s*&|\t", row) and " to " not in words:
        return "&" in row or 2 * len(cells) > width
    has_errors = any(any(cell[1:]) for cell in cells)
    is_ruled = row.count("&") == width - 1
    is_of_numbers = sum(bool(_numbers(cell)) for cell in row.split("&")) == width - 1 > 0
    if is_ruled and is_of_numbers and re.search(r"\d", row.partition("&")[0]):
        return True
    return has_errors and (is_ruled or len(cells) >= width > len(re.findall("[A-Za-z]{2,}", words)))


def _stacked_headings(rows: Sequence[str], width: int) -> list[str]:
    """Each column's words, through all the rows that & or tabs divide into as many cells."""
    stack = []
    for row in rows:
        cells = []
        row = re.sub(r"^[#%! ]+|\\(?:table|col)head", "", _FOOTNOTE.sub("", row))
        for cell in row.split("&") if "&" in row else row.rstrip().split("\t"):
            wide = re.search(r"\\multicolumn\{(\d+)\}\{[^{}]*\}(.*)", cell)
            words = (wide[2] if wide else cell).strip().lstrip("{").rstrip("} ")
            cells += [words + "}" * (words.count("{") - words.count("}"))] * (int(wide[1]) if wide else 1)
        if len(cells) == width and cells[:2] != ["(1)", "(2)"]:
            stack.append(cells)
    return [" ".join(words).strip() for words in zip(*stack, strict=True)]


def read_typeset(path: Path, lines: Sequence[str]) -> Typeset | None:
    """None for a table of plain numbers. From its first row to its last, a line is read or refused."""
    printed = list(_printed_rows(lines))
    rows = [row for _, row in printed]
    bins = {match.groups() for row in rows if (match := _BIN.match(row))}
    has_bins = len(bins) > 2 and all(float(lo) < float(hi) for lo, hi in bins)
    rows = [_BIN.sub(r"\1 & \2", row) for row in rows] if has_bins else rows
    parsed = {place: cells for place, row in enumerate(rows) if (cells := _numbers(row))}
    # The reader of plain numbers takes a line that starts with a backslash for a comment.
    has_latex = any(
        len(_numbers(_COMMAND.sub(" ", _without_markup(row))) or ()) > 1
        for row in rows
        if "\\" in row or _FOOTNOTE.search(row)
    )
    if sum(bool(has_latex or _MARKUP.search(rows[place])) for place in parsed) < 2:
        return None
    width = mode(len(cells) for cells in parsed.values())
    uncommented = [place for place, row in enumerate(rows) if not _COMMENT.match(row)]
    data = [
        place
        for place in uncommented
        if len(parsed.get(place, ())) == width or _is_like_a_row(rows[place], width)
    ]
    above = rows[: data[0]]
    for place in (place for place in uncommented if data[0] <= place <= data[-1]):
        number, row = printed[place]
        is_heading = row in above or _SUBTITLE.fullmatch(row) or not re.search(r"[\d&]", row)
        if len(parsed.get(place, ())) != width and not is_heading:
            raise InputError(
                f"{path}: line {number} is not {width} numbers with or without errors: "
                f"{row.strip()[:60]!r}. Mend it, write nan in a blank cell, or start the line with #."
            )
    columns = []
    for column in zip(*(cells for cells in parsed.values() if len(cells) == width), strict=True):
        depth = max(map(len, column))
        padded = [cell + [cell[-1] if cell[1:] else np.nan] * (depth - len(cell)) for cell in column]
        columns.append(np.transpose(padded))
    comments = [row for place, row in enumerate(rows) if place not in parsed]
    limits = [_upper_limits(rows[place]) for place, cells in parsed.items() if len(cells) == width]
    return Typeset(
        columns, comments, _stacked_headings(above, width - has_bins), has_bins, np.transpose(limits)
    )
