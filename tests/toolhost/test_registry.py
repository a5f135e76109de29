"""Finding tools by their `.meta` files."""

import json
import os

import pytest

from protocol.messages.toolhost import ListTools


def test_a_meta_file_alone_is_a_tool_and_arguments_are_only_data(host):
    host.tool("shout", cmd="tr a-z A-Z", prompt="Be loud.", outputFormat="json", colour="ignored")
    offered = host.ask(ListTools()).tools["shout"]
    assert offered.prompt == "Be loud." and list(offered.args["properties"]) == ["timeout"]
    result = host.call("shout", {"word": "$(touch pwned) é", "timeout": 60})
    assert (json.loads(result.text), result.format) == ({"WORD": "$(TOUCH PWNED) é"}, "json")
    assert os.listdir(host.project) == []


def test_an_executable_runs_from_the_closed_configuration(anywhere):
    anywhere.tool("hello")
    anywhere.put(anywhere.config / "tools/hello", "#!/bin/sh\nhelper\n", 0o755)
    anywhere.put(anywhere.config / "tools/helper", "echo hi", 0o755)
    assert anywhere.call("hello").text == "hi\n"


def test_scripts_with_no_or_a_wrong_first_line(host):
    host.tool("bare")
    host.put(host.config / "tools/bare", "echo hi", 0o755)
    assert host.call("bare").text == "hi\n"
    host.put(host.config / "tools/bare", "#!/bin/sh\r\necho hi\r\n", 0o755)
    assert "#! line" in host.call("bare").text


def test_the_user_overrides_a_shipped_tool(host):
    host.put(host.config / "tools/shell", "#!/bin/sh\necho executable\n", 0o755)
    assert host.sh("true").text == "executable\n"
    host.tool("shell", cmd="echo meta")
    assert host.sh("true").text == "meta\n"


def test_ollies_commands_are_on_the_path_and_its_other_programs_are_not(anywhere):
    anywhere.put("note", "by hand\n")
    assert "by hand" in anywhere.ok("""echo '{"path": "note"}' | ollie-tool file_read""")
    assert anywhere.possible("command -v ollie-9p", "command -v olliesrv") == ["command -v ollie-9p"]


@pytest.mark.parametrize(
    ("when", "fits"),
    [
        ({}, True),
        ({"binary": "sh", "os": ["darwin", "Linux"], "arch": os.uname().machine, "file": "~/.gitconfig"}, True),
        ({"binary": ["sh", "no-such-program"]}, False),
        ({"file": "/no/such/file"}, False),
        ({"os": "darwin"}, False),
        ({"arch": "vax"}, False),
        ({"env": "MODE", "nenv": "OTHER"}, True),
        ({"env": {"MODE": "fast"}, "nenv": "MODE=slow"}, True),
        ({"env": "MODE=slow"}, False),
        ({"nenv": ["OTHER", "MODE"]}, False),
    ],
)
def test_the_first_variant_that_fits_wins(host, when, fits):
    host.environment["MODE"] = "fast"
    host.tool("pick", cmd="echo first", variants=[{"when": when}, {"cmd": "echo second"}])
    host.tool("only", variants=[{"when": when, "cmd": "true"}])
    assert host.call("pick").text == ("first\n" if fits else "second\n")
    assert ("only" in host.ask(ListTools(host.environment)).tools) == fits


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"cmd": "true"\n"scope": "read"}', "line 3"),
        ('{"cmd": "true",\n"scope": "all"}', "line 2"),
        ('{"cmd": "true",\n"args": {"required": "x"}}', "line 2: `args`"),
        ('{"cmd": "true",\n"grants": {"rw": ["relative"]}}', "line 2: `grants`"),
        ('{"variants": [{"when": {"kernel": "x"}}]}', "kernel"),
        ("{}", "nothing to run"),
    ],
)
def test_a_broken_meta_file_disables_that_tool_alone(host, text, cause):
    host.put(host.config / "tools/bad.meta", text)
    listed, result = host.ask(ListTools()), host.call("bad")
    assert cause in listed.broken["bad"] and "bad.meta" in listed.broken["bad"] and "shell" in listed.tools
    assert result.rejected and result.text == listed.broken["bad"]


@pytest.mark.parametrize("name", ["shel", "../tools/shell", "", "a\0b"])
def test_an_unknown_tool_is_rejected(host, name):
    result = host.call(name)
    assert result.rejected and result.is_error and "file_read" in result.text


def test_a_directory_that_a_shipped_tool_writes_exists_for_any_tool_that_is_granted_it(host):
    host.tool("mine", cmd='touch "$OLLIE_DATA/optmem/x"', grants={"rw": ["{XDG_DATA_HOME}/ollie/optmem"]})
    assert not host.call("mine").is_error
