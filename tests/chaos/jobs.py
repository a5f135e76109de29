"""A job is one scripted prompt, with the checks that its turn must pass afterwards."""

import itertools
import json
import time

from support.model import call

EFFECT_TOOL = {
    "scope": "read",  # So that the calls of one message run side by side.
    "args": {"type": "object", "properties": {"token": {"type": "string"}}},
    "cmd": 'token=$(cat); echo "$token" >> effects; sleep 0.1; echo "did $token"',
}
"""A tool that appends a line to the file `effects` each time it runs."""
_job_numbers = itertools.count()


class Job:
    """Up to two rounds of calls to the effect tool, and then a streamed answer."""

    def __init__(self, model, rng, reached_steps, min_rounds=0):
        """The set `reached_steps` gains the job's name and a step's number when the model is asked for that step."""
        self.name = f"job{next(_job_numbers)}"
        self.answer = f"this is the answer to {self.name}"
        self.acknowledged = False
        self._model = model
        self._rng = rng
        self._reached_steps = reached_steps

        rounds = [self._make_round(f"{self.name}.{number}") for number in range(rng.randint(min_rounds, 2))]
        self._calls = [tool_call for calls in rounds for tool_call in calls]
        steps = [*rounds, self._stream_answer]
        self.prompt = model.script(*(self._tracked(number, step) for number, step in enumerate(steps)))

    def _tracked(self, number, step):
        def play(exchange):
            self._reached_steps.add((self.name, number))
            exchange.play(step)

        return play

    def _make_round(self, name):
        return [call("effect", token=f"{name}.{number}") for number in range(self._rng.randint(1, 3))]

    def _stream_answer(self, exchange):
        for word in self.answer.split()[:-1]:
            exchange.delta({"content": f"{word} "})
            time.sleep(0.02)
        exchange.play(self.name)

    def check(self, turn, effects, loss_times):
        """Check a turn's blocks. `effects` counts each token's runs, and at `loss_times` results could be lost."""
        by_role = {role: [b for b in turn if b["role"] == role] for role in ("assistant", "call", "tool")}
        assert [block["content"] for block in by_role["assistant"]] == [self.answer], turn
        assert not [block for block in turn if block["role"] == "error"], turn
        expected = [tool_call.arguments for tool_call in self._calls]
        assert [json.loads(block["content"]) for block in by_role["call"]] == expected, turn
        assert [block["call"] for block in by_role["tool"]] == [block["id"] for block in by_role["call"]], turn
        for arguments, made, result in zip(expected, by_role["call"], by_role["tool"], strict=True):
            if result["content"].startswith("interrupted"):
                # Allow a second before the call, which can go to a host that is dead but not yet known to be.
                assert any(made["time"] - 1 < when < result["time"] + 0.01 for when in loss_times), (turn, loss_times)
            assert self._is_valid_result(arguments, result["content"], effects), turn

    def _is_valid_result(self, arguments, result, effects):
        token = arguments["token"]
        return result.startswith("interrupted") or (f'"{token}"' in result and effects[token] == 1)


class QuestionJob(Job):
    """A job whose rounds each begin with a question. Its right answer is its own text."""

    def _make_round(self, name):
        return [call("ask_user", question=name, options=["wrong", name]), *super()._make_round(name)]

    def check(self, turn, effects, loss_times):
        super().check(turn, effects, loss_times)
        questions = [tool_call.arguments["question"] for tool_call in self._calls if tool_call.name == "ask_user"]
        assert [block["content"].split("\n")[0] for block in turn if block["role"] == "question"] == questions, turn
        assert [block["content"] for block in turn if block["role"] == "answer"] == questions, turn

    def _is_valid_result(self, arguments, result, effects):
        if "question" in arguments:
            return result == f"The user answered: {arguments['question']}"
        return super()._is_valid_result(arguments, result, effects)


class SubagentJob(Job):
    """A job whose calls spawn sub-agents. Each of those has an effect, so one that is spawned twice is noticed."""

    def __init__(self, *arguments):
        self._children = {}
        super().__init__(*arguments)

    def _make_round(self, name):
        count = self._rng.randint(1, 2)
        children = [Job(self._model, self._rng, self._reached_steps, min_rounds=1) for _ in range(count)]
        self._children |= {child.prompt: child for child in children}
        return [call("subagent_spawn", prompt=child.prompt, inherit=self._rng.random() < 0.5) for child in children]

    def _is_valid_result(self, arguments, result, effects):
        """Once a sub-agent has begun, no crash may lose its reply."""
        child = self._children[arguments["prompt"]]
        has_begun = (child.name, 0) in self._reached_steps
        return child.answer in result if has_begun else result.startswith("interrupted")
