"""Web pages with menus and footers, and `strip` the slow and obvious way: a line at a time, as strings."""

import random
import unicodedata
from collections import Counter

from tests.support.words import units
from tokenmill_worker.steps.strip.lines import CLOSERS, PAUSES, SENTENCE_ENDS

Line = tuple[str, ...]

_WORDS = ("the", "mill", "River", "grinds", "Größe", "42", "世界", "wheat", "🦙", "slowly")
_ENDINGS = (".", ".", ".", "!”", "。", ",", ":", "", "", " (see)")
_COMMON = (
    *("Home", "HOME", " About  us", "About us", "Contact | Jobs", "* * *", "首页", "© 2024 The Mill."),
    *("We use cookies.", "and so on.", "United States.", "}", '"', "Tags:", "Read More"),
)
_BLANKS = ("", "", " \t", "\u00a0", "\u200b")


def pages(count: int, *, seed: int = 0) -> list[str]:
    """Common, blank and rare lines in any order, and some copies of earlier pages."""
    chance, found = random.Random(seed), list[str]()

    def line() -> str:
        own = " ".join(chance.choices(_WORDS, k=chance.randint(1, 6))) + chance.choice(_ENDINGS)
        return chance.choices([own, chance.choice(_COMMON), chance.choice(_BLANKS)], [3, 5, 2])[0]

    while len(found) < count:
        if found and chance.random() < 0.2:
            earlier = chance.choice(found)
            found.append(chance.choice([earlier, earlier.upper(), earlier.replace(" ", "\n", 1)]))
        else:
            found.append(chance.choice(["\n", "\n", "\r\n"]).join(line() for _ in range(chance.randrange(12))))
    return found


def count_documents(texts: list[str]) -> Counter[Line]:
    """For each line's words and signs, the documents that hold it. Only the first of some copies counts."""
    seen, counts = set[Line](), Counter[Line]()
    for text in texts:
        if (whole := tuple(units(text))) not in seen:
            seen.add(whole)
            counts.update({tuple(units(line)) for line in text.split("\n")} - {()})
    return counts


def strip(texts: list[str], repeats: int = 10) -> list[str | None]:
    """What is left of each text, or None for one that goes."""
    repeated = {line for line, count in count_documents(texts).items() if count >= repeats}
    return [_cut(text.split("\n"), gone_lines(text.split("\n"), repeated)) for text in texts]


def gone_lines(lines: list[str], repeated: set[Line]) -> list[int]:
    filled = [number for number, line in enumerate(lines) if units(line)]
    own = [number for number in filled if tuple(units(lines[number])) not in repeated]
    gone: list[int] = []
    for before, number in zip([None, *filled], filled, strict=False):
        start = stop = number
        while start - 1 in filled:
            start -= 1
        while stop in filled:
            stop += 1
        reaches_start = not own or number < own[0]
        reaches_end = not own or number > own[-1]
        fills_paragraph = not any(start <= other < stop for other in own) and (number == start or start in gone)
        is_held = before is not None and before not in gone and _goes_on(lines, filled, before, number)
        if (reaches_start or reaches_end or fills_paragraph) and not is_held:
            gone.append(number)
    return gone


def _goes_on(lines: list[str], filled: list[int], before: int, number: int) -> bool:
    ending = _last_character(lines[before])
    if ending in SENTENCE_ENDS:
        return False
    if ending in PAUSES or _starts_inside(lines[number]):
        return True
    is_prose = _last_character(lines[number]) in SENTENCE_ENDS or (
        number + 1 in filled and _starts_inside(lines[number + 1])
    )
    return is_prose and before + 1 == number and unicodedata.category(ending) in ("Ll", "Lo", "Lm", "Mn", "Mc")


def _last_character(line: str) -> str:
    return line.strip().rstrip(CLOSERS)[-1:] or " "


def _starts_inside(line: str) -> bool:
    first = line.strip()[0]
    return first.islower() or first in ",;.、，。" or unicodedata.category(first) == "Pe"


def _cut(lines: list[str], gone: list[int]) -> str | None:
    staying = [number for number, line in enumerate(lines) if units(line) and number not in gone]
    if not gone:
        return "\n".join(lines)
    if not staying:
        return None
    start = staying[0] if gone[0] < staying[0] else 0
    stop = staying[-1] + 1 if gone[-1] > staying[-1] else len(lines)
    left, cutting = [], False
    for number in range(start, stop):
        # Blank lines go with the line before them.
        cutting = number in gone or (cutting and number not in staying)
        if not cutting:
            left.append(lines[number])
    text = "\n".join(left)
    return text.removesuffix("\r") if stop < len(lines) else text
