"""Named conditions over the signals, which a document must meet to stay.

`gopher` has the rules on quality and repetition of Rae et al. (2021), and `fineweb` those of Penedo et al. (2024). The
thresholds are those of datatrove's filters.
"""

from collections.abc import Sequence
from typing import NamedTuple

MIN_LANGUAGE_SCORE = 0.65


class Rule(NamedTuple):
    name: str
    sql: str


def language_rules(codes: Sequence[str]) -> list[Rule]:
    """The codes must be known ones, since they become SQL."""
    listed = ", ".join(f"'{code}'" for code in codes)
    return [
        Rule("language", f"_language IN ({listed})"),
        Rule("language_score", f"_language_score >= {MIN_LANGUAGE_SCORE}"),
    ]


def _if_english(sql: str) -> str:
    return f"{sql} OR _language <> 'en'"


RULES = {
    "gopher": [
        Rule("gopher_words", "_words BETWEEN 50 AND 100000"),
        Rule("gopher_word_length", _if_english("_word_length BETWEEN 3 AND 10")),
        Rule("gopher_hashes", "_hashes_per_term <= 0.1"),
        Rule("gopher_ellipses", "_ellipses_per_term <= 0.1"),
        Rule("gopher_bullet_lines", "_bullet_line_share <= 0.9"),
        Rule("gopher_ellipsis_lines", "_ellipsis_line_share <= 0.3"),
        Rule("gopher_letter_words", "_letter_word_share >= 0.8"),
        Rule("gopher_stop_words", _if_english("_stop_words >= 2")),
        Rule("gopher_repeated_paragraphs", "_repeated_paragraph_share <= 0.3"),
        Rule("gopher_repeated_paragraph_characters", "_repeated_paragraph_characters <= 0.2"),
        Rule("gopher_repeated_lines", "_repeated_line_share <= 0.3"),
        Rule("gopher_repeated_line_characters", "_repeated_line_characters <= 0.2"),
        Rule("gopher_top_2gram", "_top_2gram_characters <= 0.2"),
        Rule("gopher_top_3gram", "_top_3gram_characters <= 0.18"),
        Rule("gopher_top_4gram", "_top_4gram_characters <= 0.16"),
        Rule("gopher_repeated_5grams", "_repeated_5gram_characters <= 0.15"),
        Rule("gopher_repeated_6grams", "_repeated_6gram_characters <= 0.14"),
        Rule("gopher_repeated_7grams", "_repeated_7gram_characters <= 0.13"),
        Rule("gopher_repeated_8grams", "_repeated_8gram_characters <= 0.12"),
        Rule("gopher_repeated_9grams", "_repeated_9gram_characters <= 0.11"),
        Rule("gopher_repeated_10grams", "_repeated_10gram_characters <= 0.1"),
    ],
    "fineweb": [
        Rule("fineweb_empty", "_lines > 0"),
        Rule("fineweb_punctuated_lines", _if_english("_punctuated_line_share >= 0.12")),
        Rule("fineweb_short_lines", "_short_line_share <= 0.67"),
        Rule("fineweb_repeated_line_characters", "_repeated_line_characters <= 0.01"),
        Rule("fineweb_newlines", "_newlines_per_term <= 0.3"),
    ],
}
