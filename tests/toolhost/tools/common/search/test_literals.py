import random
import re

import pytest

from toolhost.tools.common.call import ToolError
from toolhost.tools.common.search.literals import required_literals
from toolhost.tools.common.search.pattern import LinePattern

# Pieces of syntax, joined at random. Most results are not valid, and the others are often odd.
TOKENS = r"""
    ab ba ) ) *? ++ {0} {2} {,1} {1,} {} [ab] [^a] []a] [^]] [(|] [\]] \. \( \| \\ \é \b \w \d \1 \0 \141 \x61 \x{62}
    \u0061 (?: (?P<n> (?P=n) (?= (?! (?<= (?<! (?> (?i: (?-i: (?x: (?# (?(1) (a|b) (ab)
"""
SYNTAX = [*"aabbkKsiÉé1 -,#.^$|*+?(){}[]\n", *TOKENS.split(), r"\N{DIGIT ONE}"]
LETTERS = "aaaabbbbABkK\u212as\u017fi\u0130\u0131Éé1 -,#.(|{}]\\"


@pytest.mark.parametrize(
    ("pattern", "literals"),
    [
        ("ThreadPool", ["ThreadPool"]),
        (r"class \w+Error\(", ["class "]),
        (r"^\s*os\.path\b", ["os.path"]),
        ("TODO|FIXME", ["TODO", "FIXME"]),
        (r"\b(?:read|write)+_\w", ["read", "write"]),
        ("colou?r", ["colo"]),
        ("(?i)café", ["caf"]),
        ("(?!longer)ab", ["ab"]),
        (r"word|\d", []),
        ("(word)*", []),
        ("(?x) a b", []),
    ],
)
def test_ordinary_patterns_have_literals(pattern, literals):
    assert required_literals(re.compile(pattern)) == literals


def test_the_filter_never_rejects_a_line_that_matches():
    rng = random.Random(1)
    lines = ["".join(rng.choices(LETTERS, k=rng.randrange(7))) for _ in range(400)]
    filtered = 0
    for _ in range(20_000):
        flags = rng.choice(["", "", "", "(?i)", "(?x)"])
        source = flags + "".join(rng.choices(SYNTAX, k=rng.randrange(1, 7)))
        try:
            pattern = LinePattern(source)
        except ToolError:
            continue
        if not required_literals(pattern.regex):
            continue
        matching = list(filter(pattern.regex.search, lines))
        filtered += bool(matching)
        assert all(pattern.count_lines(f"{line}\n".encode()) == 1 for line in matching), source
    assert filtered > 500
