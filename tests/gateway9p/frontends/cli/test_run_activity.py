"""What `ollie run` prints on stderr for the blocks of a turn."""

from gateway9p.frontends.cli.run_activity import ActivityPrinter


def test_a_failed_call_has_another_mark_and_a_log_gets_no_live_output(capsys):
    activity = ActivityPrinter()
    for command, failed in (("true", False), ("false", True)):
        activity.show_block({"role": "call", "id": command, "name": "shell", "content": f'{{"cmd": "{command}"}}'})
        activity.show_block({"role": "output", "id": "o", "call": command, "content": "so far", "partial": True})
        result = {"role": "tool", "id": "r", "name": "shell", "call": command, "content": "said", "isError": failed}
        activity.show_block(result)
    assert capsys.readouterr().err == "● shell true\n    said\n● shell false\n✗ shell false\n    said\n"
