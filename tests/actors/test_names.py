"""The names that are made from prompts."""

import subprocess

import pytest

from actors.names import check_name, derive_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Please fix the flaky login test, and commit", "fix-flaky-login-test"),
        ("move the settings to pydantic 2", "move-settings-pydantic-2"),
        ("don\N{RIGHT SINGLE QUOTATION MARK}t touch ../HEAD.lock@{1}", "dont-touch-head-lock"),
        ("--force: Réparer la façade", "force-reparer-la-facade"),
        ("Исправь мой тест", "исправь-мой-тест"),
        ("टेस्ट ठीक करो", "टेस्ट-ठीक-करो"),
        ("로그인 테스트 수정", "로그인-테스트-수정"),
        ("ログインのテストが不安定なので直してください", "ログインのテストが不安定"),
        ("x" * 10**6, "x" * 24),
        ("is it?", "is-it"),
        ("New", "new-2"),
        ("🔥❤️ ?! \x1b\u202e", "job"),
        ("", "job"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_name_is_short_and_valid_as_a_file_and_as_a_branch(text, name):
    assert derive_name(text, taken=()) == name
    check_name(name, taken=(), own_id="")
    subprocess.run(["git", "check-ref-format", f"refs/heads/ollie/{name}"], check=True)


def test_a_name_that_is_taken_gets_a_number():
    assert derive_name("fix it", taken={"fix", "fix-2"}) == "fix-3"
