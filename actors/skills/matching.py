"""Chooses the skills and the tool that a prompt calls for.

The choice is made from a score for each one's similarity to the prompt. The embedding actor gives those scores when
its model is installed. Otherwise they come from keywords, by the function at the end of this module.
"""

import collections
import math
import re
from collections.abc import Sequence
from typing import TypeVar

from protocol.config.embedding import THRESHOLD
from protocol.messages.instructions import Skill
from protocol.messages.toolhost import Tool

T = TypeVar("T")

MAX_SKILLS = 3
MAX_PROMPT_CHARS = 1000
"""How much of a prompt is compared. The request comes first, and the rest of a long prompt is a log or a diff."""

# How far above the skills' threshold a tool must score to be hinted at. The model knows its tools already, so a missing
# hint costs little and a wrong one misleads. tests/bench/tool_hints.py measures them.
HINT_MARGIN_BY_MEANING = 0.2
HINT_MARGIN_BY_KEYWORDS = 0.04
"""Enough that one word of a tool's name, such as `rename`, does not earn a hint."""

_GREETING = re.compile(r"^\W*(?:(?:hey|hi|hello|thanks|ok)\W+ollie\b\W*|ollie[,:!]\s*)|, ollie\b(?=[.,!?]|$)", re.I)
_SKILL_MENTION = re.compile(r"\$([\w-]+)|\b(?=([\w-]+)[`'\"]? skill\b)|\bskill:? [`'\"]?([\w-]+)")
_ABOUT_OLLIE = re.compile(r"ollie|\b9p\b|\.meta\b|autoload|goalstatus", re.IGNORECASE)
_OLLIE_SKILL_PENALTY = 0.2
"""Taken off the scores of the `ollie-` skills, unless the prompt is about Ollie.

They are offered in every project, and a prompt about a tool, a profile or a workflow usually means the project's own.
"""

# Keyword scoring weighs the evidence for a match. One rare word that the prompt shares with a description weighs 1.
_THRESHOLD_EVIDENCE = 1.65
"""The evidence that gives a score of THRESHOLD."""
_NAME_WEIGHT = 1.75
_COMMON_WORD_WEIGHT = 0.3
_TYPICAL_PROMPT_WORDS = 12
"""A longer prompt has more chances to share a word by accident, so it needs more evidence."""

_WORD = re.compile(r"[^\W_]{2,}")
_SUFFIXES = ("", "e", "s", "es", "ed", "ing", "er", "ers", "y", "ies", "ied", "ion", "ions")
_SUFFIX = re.compile(f"(?<=...)(?:{'|'.join(_SUFFIXES)})$")
_STOP_WORD_LIST = """about after all also an and any are as at be because been before both but by can could did do does
    each else for from get give go had has have how if in into is it its just let like may me more most must
    my need no not now of off on once one only or other our out over own please same should so some such than
    that the their them then there these they this those to too two under up us use used uses using very want
    was way we were what when where whether which while who why will with without would you your"""
# These occur in every kind of programming job, so they say little about any one.
_COMMON_WORD_LIST = """add agent app argument bug build call change check class code command config create data default
    directory edit error fail file find first fix folder function help line list load look make method missing
    model module name new number output path program project prompt read remove replace result return run
    script set show start string system task test text time tool type update user value version work write"""


def prompt_excerpt(prompt: str) -> str:
    """Return the part of a prompt that is compared: its start, without a greeting such as "hey Ollie"."""
    return _GREETING.sub("", prompt[:MAX_PROMPT_CHARS])


def describe(item: Skill | Tool) -> str:
    """Return the text that a skill or a tool is compared by, in the form `name: description`."""
    name = item.title if isinstance(item, Skill) and item.title else item.name
    return f"{name.replace('-', ' ').replace('_', ' ')}: {item.description}"


def select_skills(prompt: str, known: Sequence[Skill], scores: Sequence[float], threshold: float) -> list[Skill]:
    """Return the skills to load: first those that the prompt names, as `the pdf skill` or `$pdf`, then by score."""
    mentioned = {"".join(groups) for groups in _SKILL_MENTION.findall(prompt.lower())} - {""}
    penalty = 0 if _ABOUT_OLLIE.search(prompt) else _OLLIE_SKILL_PENALTY

    def adjust_score(skill: Skill, score: float) -> float:
        if skill.name.lower() in mentioned or skill.title.lower() in mentioned:
            return math.inf
        if skill.manual:
            return -1
        return score - penalty if skill.name.startswith("ollie-") else score

    adjusted = list(map(adjust_score, known, scores))
    return _rank(known, adjusted, threshold)[:MAX_SKILLS]


def select_tool_hint(tools: Sequence[Tool], scores: Sequence[float], threshold: float) -> Tool | None:
    """Return the tool to point out to the model: the best one, if it reaches the threshold.

    A tool that asks the owner is never named, since a prompt's words do not say whether the model should ask.
    """
    return next((tool for tool in _rank(tools, scores, threshold) if not tool.asks_owner), None)


def _rank(items: Sequence[T], scores: Sequence[float], threshold: float) -> list[T]:
    """Return the items whose scores reach the threshold, best first."""
    indexes = [index for index, score in enumerate(scores) if score >= threshold]
    indexes.sort(key=lambda index: -scores[index])
    return [items[index] for index in indexes]


def _stem(word: str) -> str:
    """Strip a word's suffix, and then one of a doubled last letter."""
    stem = word if word.endswith("ss") else _SUFFIX.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


_STOP_WORDS = frozenset(_STOP_WORD_LIST.split())
_COMMON_STEMS = frozenset(map(_stem, _COMMON_WORD_LIST.split()))


def score_by_keywords(prompt: str, texts: Sequence[str]) -> list[float]:
    """Score each text from 0 to 1, by the words that it shares with the prompt. Rare words count most.

    A text has the form `name: description`.
    """
    words = set(_WORD.findall(prompt.lower())) - _STOP_WORDS
    stem_by_word = {word: _stem(word) for word in words if not word.isdigit()}
    stem_by_form = _inflect(stem_by_word)

    def shared_stems(text: str) -> set[str]:
        return {stem_by_form[word] for word in stem_by_form.keys() & _WORD.findall(text.lower())}

    matches = [shared_stems(text) for text in texts]
    text_counts = collections.Counter(stem for stems in matches for stem in stems)
    weights = {stem: _weigh_stem(stem, count) for stem, count in text_counts.items()}

    # The score rises from 0 towards 1 with the evidence, and is one half at `midpoint`.
    length_factor = max(len(stem_by_word) / _TYPICAL_PROMPT_WORDS, 1) ** 0.5
    midpoint = _THRESHOLD_EVIDENCE * (1 - THRESHOLD) / THRESHOLD * length_factor
    scores = []
    for text, stems in zip(texts, matches, strict=True):
        in_name = shared_stems(text.partition(":")[0]) if stems else ()
        evidence = sum(weights[stem] * (_NAME_WEIGHT if stem in in_name else 1) for stem in stems)
        scores.append(evidence / (evidence + midpoint))
    return scores


def _inflect(stem_by_word: dict[str, str]) -> dict[str, str]:
    """Return the stem of every form that these words can take.

    Inflecting the prompt's few words is far quicker than stemming every description.
    """
    stem_by_form = {}
    for stem in stem_by_word.values():
        for root in (stem, stem + stem[-1]):
            for suffix in _SUFFIXES:
                stem_by_form[root + suffix] = stem
    stem_by_form.update(stem_by_word)
    return {form: stem for form, stem in stem_by_form.items() if form not in _STOP_WORDS}


def _weigh_stem(stem: str, text_count: int) -> float:
    """Return the evidence in a stem that `text_count` of the texts have."""
    weight = _COMMON_WORD_WEIGHT if stem in _COMMON_STEMS else 1
    return weight / (1 + math.log(text_count) / 4)
