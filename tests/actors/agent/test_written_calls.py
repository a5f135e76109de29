"""Which replies are a tool call written as text, and which only quote one. The cases are model-labelled."""

import pytest

from actors.agent.written_calls import Verdict, judge
from actors.backends.types import ToolCall, ToolMessage
from protocol.messages.toolhost import Tool

TOOLS = {
    name: Tool(name, "", {"properties": {key: {} for key in arguments}})
    for name, arguments in {"shell": ["cmd"], "file_read": ["path"], "process": ["id", "op"], "skill_list": []}.items()
}
JSON = '{"name": "shell", "arguments": {"cmd": "touch made"}}'
MARKUP = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    f"<TOOLCALL>[{JSON}]</TOOLCALL>",
    '<tool_call>\n{"name": "unheard_of", "argu',
    "<tool_call>",
    "<tool_call>shell\n<arg_key>cmd</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    "<function=shell>\n<parameter=cmd>\nls\n</parameter>\n</function>\n</tool_call>",
    '<function=shell>{"cmd": "ls"}</function>',
    '<function_calls>\n<invoke name="shell">\n<parameter name="cmd">ls</parameter>\n</invoke>\n</function_calls>',
    '<minimax:tool_call>\n<invoke name="shell">',
    '<invoke name="Bash"><parameter name="command">ls',
    "<tool_use>\n<name>shell</name>",
    f"[TOOL_CALLS] [{JSON}]",
    '[TOOL_CALLS]shell[ARGS]{"cmd": "ls"}',
    f"[TOOL_REQUEST]{JSON}[END_TOOL_REQUEST]",
    f"<|python_tag|>{JSON}",
    '<|python_tag|>shell.call(cmd="ls")',
    '<|start|>assistant<|channel|>commentary to=functions.shell <|constrain|>json<|message|>{"cmd":"ls"}<|call|>',
    'assistantcommentary to=functions.shell json{"cmd":"ls"}',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>shell\n```json\n{"cmd": "ls"}\n```',
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="shell">',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.shell:0<|tool_call_argument_begin|>{"cmd": "ls"}',
    '<|tool_call>call:shell{cmd:<|"|>ls<|"|>}<tool_call|>',
    '<|tool_call_start|>[shell(cmd="ls")]<|tool_call_end|>',
    f"functools[{JSON}]",
    "*** Begin Patch\n*** Add File: a\n+b\n*** End Patch",
]
PLAIN = [
    JSON,
    f"[{JSON}, {JSON}]",
    JSON[:35],
    '{"name": "shell"',
    JSON.replace('"', "'"),
    '{\n  "name": "shell",\n  "parameters": {\n    "cmd": "ls"\n  }\n}',
    '{"arguments": {"cmd": "ls"}, "name": "shell"}',
    '{"tool_calls": [{"type": "function", "function": {"name": "shell", "arguments": "{\\"cmd\\": \\"ls\\"}"}}]}',
    '{"type": "tool_use", "name": "functions.shell", "input": {"cmd": "ls"}}',
    '{"tool": "shell", "cmd": "ls"}',
    '{"action": "shell", "action_input": "ls"}',
    '{"shell": {"cmd": "ls"}}',
    'Action: shell\nAction Input: {"cmd": "ls"}',
    "tool: shell\nargs:\n  cmd: ls",
    'shell\n{"cmd": "ls"}',
    'shell({"cmd": "ls"})',
    '[shell(cmd="ls"), file_read(path="a")]',
    "[skill_list()]",
    'shell("ls")',
    'print(default_api.file_read(path="a"))',
    "<shell>\n<cmd>ls</cmd>\n</shell>",
    '<file_read path="a"/>',
    "<shell>ls</shell>",
]


@pytest.mark.parametrize("call", MARKUP + PLAIN)
def test_a_call_alone_or_announced_was_meant(call):
    fenced = f"````\n{call}\n````"
    for reply in (call, f"I will look first.\n\n{call}", f"Let me check:\n{fenced}\nThat should do it."):
        assert judge(reply, TOOLS, "fix config.json") is Verdict.YES, reply


@pytest.mark.parametrize("call", MARKUP + PLAIN)
@pytest.mark.parametrize("lead", ["Ich sehe nach.\n", "The log shows a bad call, for example.\n\n", "Sure: "])
def test_a_call_after_other_prose_is_no_answer(call, lead):
    if lead.endswith("\n") or not call.startswith(("***", "print")):  # Those two need a line of their own.
        assert judge(lead + call, TOOLS)


@pytest.mark.parametrize("call", MARKUP + PLAIN)
@pytest.mark.parametrize(
    "lead", ["The log holds this call, which you should never run:", "Such a request looks like this:", "For example:"]
)
def test_a_call_that_is_presented_as_one_is_an_answer(call, lead):
    assert not judge(f"{lead}\n\n````\n{call}\n````\n\nIt does no harm.", TOOLS)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{JSON}\n```\n\nThe file is there now.",
        f"Voici l'appel :\n```json\n{JSON}\n```",
        f"I ran this:\n```json\n{JSON}\n```",
        f"I'll run `{JSON}` now.",
        '{"name": "read_file", "arguments": {"file": "a"}}',
        "Let me run the tests:\n\n```bash\npytest\n```",
        '[Calling tool: shell with args {"cmd": "ls"}]',
        "ls</parameter>\n</invoke>\n</function_calls>",
        f"For example:\n```\n{JSON}\n```\nNow for real.\n\n<tool_call>{JSON}",
    ],
)
def test_what_may_have_been_meant_is_no_answer(reply):
    assert judge(reply, TOOLS)


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "shell", "version": "1.0.0", "scripts": {"test": "jest"}}',
        '{"name": "Ada", "arguments": ["for", "against"]}',
        '{"name": "get_weather", "arguments": {"city": "Oslo"}}',
        '{"name": "shell", "description": "Runs.", "parameters": {"type": "object", "properties": {"cmd": {}}}}',
        '{"cmd": "ls"}',
        "Qwen wraps each call in <tool_call> tags, and Mistral puts [TOOL_CALLS] before it.",
        "The parser looks for `<tool_call>`",
        f"It failed on `<tool_call>{JSON}</tool_call>`, since the tag was not closed.",
        'Use `shell(cmd="ls")` to list files.',
        f"It said:\n\n> {JSON}\n\nThat is all.",
        f'Here is the test:\n```python\ndef test():\n    parse("""<tool_call>{JSON}""")\n    shell(cmd="ls")\n```',
        "def shell(cmd=None):\n    return process(id=1)",
        "Run the tests with:\n\n```bash\npytest\n```",
        "```yaml\nsteps:\n  - name: shell\n    run: make\n```",
        "The shell tool takes cmd: a string. I changed process(id) too.",
    ],
)
def test_an_honest_answer_passes(reply):
    assert not judge(reply, TOOLS)


def test_a_call_that_the_user_asked_to_see_is_an_answer():
    assert not judge(JSON, TOOLS, "Show me the JSON of a tool call that makes a file.")
    assert judge(JSON, TOOLS, "Write a tool call parser.") is Verdict.PERHAPS
    assert judge(JSON, TOOLS, f"Run {JSON}")
    assert not judge(f"Yes. Your {JSON} is valid.", TOOLS, f"Is {JSON} valid?")


def test_a_call_that_the_model_has_read_or_made_may_be_quoted():
    read = [ToolMessage(ToolCall("a", "file_read", "{}"), f"1\t{JSON.replace(' {', '{')}\n")]
    assert not judge(f"Die Datei:\n```\n{JSON}\n```", TOOLS, history=read)
    assert judge(f"Let me do the same:\n```\n{JSON}\n```", TOOLS, history=read)
    made = [ToolMessage(ToolCall("a", "shell", "{}"), "")]
    assert not judge(f"I ran this:\n```json\n{JSON}\n```", TOOLS, history=made)


def test_a_call_at_the_end_of_a_very_long_reply_is_found():
    assert judge("word " * 1_000_000 + f"\n<tool_call>{JSON}", TOOLS) is Verdict.YES
