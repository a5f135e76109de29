"""Following an agent's blocks."""

from gateway9p.client.follow import TextDeltas


def test_a_second_attempt_shows_only_what_is_new():
    deltas = TextDeltas()
    steps = [("ab", True), ("a", True), ("abc", True), ("xy", True), ("xyz", False), ("xyz", False)]
    appended = [deltas.feed({"content": text, "partial": partial}) for text, partial in steps]
    assert appended == ["ab", "", "c", "\n\nxy", "z", "xyz"]
