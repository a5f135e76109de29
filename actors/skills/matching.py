"""Which skills and tools a prompt calls for, given how near each one is to it."""

import collections
import math
import re
from collections.abc import Sequence
from typing import TypeVar

from protocol.config.embedding import THRESHOLD
from protocol.messages.instructions import Skill
from protocol.messages.toolhost import Tool

T = TypeVar("T")
MOST_SKILLS = 3
MOST_HINTS = 5
PROMPT_CHARS = 1000
"""What is asked for comes first. The rest of a long prompt is a log or a diff."""
_ADDRESS = re.compile(r"^\W*(?:(?:hey|hi|hello|thanks|ok)\W+ollie\b\W*|ollie[,:!]\s*)|, ollie\b(?=[.,!?]|$)", re.I)
_ABOUT_OLLIE = re.compile(r"ollie|\b9p\b|\.meta\b|autoload|goalstatus", re.IGNORECASE)
_OLLIE_HANDICAP = 0.2
"""Ollie's own skills are in every project, and every project has its own tools, profiles and workflows."""
_NAMED = re.compile(r"\$([\w-]+)|\b(?=([\w-]+)[`'\"]? skill\b)|\bskill:? [`'\"]?([\w-]+)")


def request(prompt: str) -> str:
    """The part of a prompt that is compared. To call Ollie by name is not to ask about it."""
    return _ADDRESS.sub("", prompt[:PROMPT_CHARS])


def gist(item: Skill | Tool) -> str:
    """The text that stands for it in a comparison."""
    name = (item.title if isinstance(item, Skill) else "") or item.name
    return f"{name.replace('-', ' ').replace('_', ' ')}: {item.description}"


def skills(prompt: str, known: Sequence[Skill], scores: Sequence[float], threshold: float) -> list[Skill]:
    """Those that the prompt names, as `the pdf skill` or `$pdf`, and then the nearest."""
    named = {"".join(groups) for groups in _NAMED.findall(prompt.lower())} - {""}
    handicap = 0 if _ABOUT_OLLIE.search(prompt) else _OLLIE_HANDICAP

    def rank(skill: Skill, score: float) -> float:
        if skill.name.lower() in named or skill.title.lower() in named:
            return math.inf
        return -1 if skill.manual else score - handicap * skill.name.startswith("ollie-")

    return _best(known, [*map(rank, known, scores)], threshold)[:MOST_SKILLS]


def hints(loaded: Sequence[Tool], scores: Sequence[float], threshold: float) -> list[Tool]:
    return _best(loaded, scores, threshold)[:MOST_HINTS]


def _best(items: Sequence[T], scores: Sequence[float], threshold: float) -> list[T]:
    passed = [index for index, score in enumerate(scores) if score >= threshold]
    return [items[index] for index in sorted(passed, key=lambda index: -scores[index])]


# Matching with no model: by the words that a prompt and a description share, the rare ones above all.


ENOUGH = 1.65
"""The evidence that scores THRESHOLD. One rare word of a description is 1."""
_NAME_WEIGHT = 1.75
_COMMON_WEIGHT = 0.3
_USUAL_WORDS = 12
"""A longer prompt has more chances to share a word by accident, so each counts for less."""

_WORD = re.compile(r"[^\W_]{2,}")
_ENDINGS = ("", "e", "s", "es", "ed", "ing", "er", "ers", "y", "ies", "ied", "ion", "ions")
_ENDING = re.compile(f"(?<=...)(?:{'|'.join(_ENDINGS)})$")
_EMPTY = """about after all also an and any are as at be because been before both but by can could did do does
    each else for from get give go had has have how if in into is it its just let like may me more most must
    my need no not now of off on once one only or other our out over own please same should so some such than
    that the their them then there these they this those to too two under up us use used uses using very want
    was way we were what when where whether which while who why will with without would you your"""
# Found in every kind of programming job, so they say little about this one.
_COMMON = """add agent app argument bug build call change check class code command config create data default
    directory edit error fail file find first fix folder function help line list load look make method missing
    model module name new number output path program project prompt read remove replace result return run
    script set show start string system task test text time tool type update user value version work write"""


def _stem(word: str) -> str:
    stem = word if word.endswith("ss") else _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


_IGNORED = frozenset(_EMPTY.split())
_WEAK = frozenset(map(_stem, _COMMON.split()))


def compare(prompt: str, texts: Sequence[str]) -> list[float]:
    """A score from 0 to 1 for each text, which is a name, a colon and a description."""
    words = set(_WORD.findall(prompt.lower())) - _IGNORED
    stems = {word: _stem(word) for word in words if not word.isdigit()}
    # Spelling the prompt's few words out is far quicker than stemming every description.
    forms = {
        root + ending: stem for stem in stems.values() for root in (stem, stem + stem[-1]) for ending in _ENDINGS
    } | stems
    forms = {form: stem for form, stem in forms.items() if form not in _IGNORED}

    def shared(text: str) -> set[str]:
        return {forms[word] for word in forms.keys() & _WORD.findall(text.lower())}

    found = [shared(text) for text in texts]
    weights = {
        stem: (_COMMON_WEIGHT if stem in _WEAK else 1) / (1 + math.log(count) / 4)
        for stem, count in collections.Counter(stem for each in found for stem in each).items()
    }
    half = ENOUGH * (1 - THRESHOLD) / THRESHOLD * max(len(stems) / _USUAL_WORDS, 1) ** 0.5
    scores = []
    for text, common in zip(texts, found, strict=True):
        named = shared(text.partition(":")[0]) if common else ()
        evidence = sum(weights[stem] * (_NAME_WEIGHT if stem in named else 1) for stem in common)
        scores.append(evidence / (evidence + half))
    return scores
