"""The signals the slow and obvious way, for any script but Thai and its like."""

import re
from collections import Counter

from tests.support.words import is_sign, units, words_of
from tokenmill_worker.text.characters import fold


def terms(text: str) -> list[str]:
    found = []
    for chunk in fold(text).split():
        pieces = units(chunk)
        core = [at for at, unit in enumerate(pieces) if not is_sign(unit) or unit in "-+~^|/\\@"]
        start, stop = (core[0], core[-1] + 1) if core else (len(pieces), len(pieces))
        before, after = (re.findall(r"\.+|.", "".join(each)) for each in (pieces[:start], pieces[stop:]))
        middle: list[str] = []
        for at in range(start, stop):
            # Two words touch only in Chinese or Japanese.
            if at == start or not (is_sign(pieces[at - 1]) or is_sign(pieces[at])):
                middle.append("")
            middle[-1] += pieces[at]
        found += [*before, *middle, *after]
    return found


def slow_signals(text: str) -> dict:
    def share(part, whole):
        return part / whole if whole else 0

    def line_share(test):
        return share(sum(map(test, lines)), len(lines))

    words, own_terms = words_of(text), terms(text)
    trimmed = [line.rstrip() for line in text.split("\n")]
    lines = list(filter(None, trimmed))
    paragraphs = [each for each in re.split(r"\n\n+", "\n".join(trimmed).strip("\n")) if each]
    found = {
        "_words": len(words),
        "_word_length": share(len("".join(words)), len(words)),
        "_letter_word_share": share(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "_stop_words": len({"the", "be", "to", "of", "and", "that", "have", "with"} & {*words}),
        "_hashes_per_term": share(text.count("#"), len(own_terms)),
        "_ellipses_per_term": share(fold(text).count("..."), len(own_terms)),
        "_newlines_per_term": share(text.count("\n"), len(own_terms)),
        "_lines": len(lines),
        "_bullet_line_share": line_share(lambda line: line.lstrip()[0] in "-•"),
        "_ellipsis_line_share": line_share(lambda line: line.endswith(("...", "…"))),
        "_punctuated_line_share": line_share(lambda line: line[-1] in ".!?。！？"),
        "_short_line_share": line_share(lambda line: len(line) <= 30),
    }
    for name, pieces in (("line", lines), ("paragraph", paragraphs)):
        later = [piece for at, piece in enumerate(pieces) if piece in pieces[:at]]
        found[f"_repeated_{name}_share"] = share(len(later), len(pieces))
        found[f"_repeated_{name}_characters"] = share(len("".join(later)), len(text))
    for n in range(2, 11):
        ngrams = [" ".join(own_terms[at : at + n]) for at in range(len(own_terms) - n + 1)]
        if n < 5:
            [(commonest, times)] = Counter(ngrams).most_common(1) or [("", 0)]
            found[f"_top_{n}gram_characters"] = min(share(len(commonest) * times * (times > 1), len(text)), 1)
            continue
        covered, run = set(), 0
        for at, ngram in enumerate(ngrams):
            run = run + 1 if ngram in ngrams[:at] else 0
            if run % n == 1:
                covered.update(range(at, at + n))
        found[f"_repeated_{n}gram_characters"] = min(share(sum(len(own_terms[at]) for at in covered), len(text)), 1)
    return found
