"""Reads YAML into nodes that know their lines. Values stay text: `no` and `1.10` mean what a key wants."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean

_DEPTH = 8
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# To YAML an unquoted {CWD}/x is a broken mapping, so such braces go through it in disguise.
_PLACEHOLDER = re.compile(r"\{([A-Za-z_]+)\}")
_UNMASK = str.maketrans("\ue000\ue001", "{}")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffd-\uffff]")
_CURE = "indent with spaces, and quote any value that starts with * or holds `: `"


class YamlNode(NamedTuple):
    """An alias shares the node of its anchor, so an alias bomb never grows."""

    path: str
    line: int
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"

    def error(self, cause: str) -> ConfigError:
        return files.error_at(self.path, self.line, cause)

    def text(self) -> str:
        if not isinstance(self.value, str) or "\0" in self.value:
            raise self.error("expected one value here; quote it if it holds `: `, `[` or `{`")
        return self.value

    def boolean(self) -> bool:
        if (word := self.text().lower()) not in _TRUTH:
            raise self.error(f"expected true or false, not {word[:40]!r}")
        return _TRUTH[word]

    def items(self) -> "list[YamlNode]":
        if isinstance(self.value, dict):
            raise self.error("expected a list here, with `- ` before each item")
        if isinstance(self.value, list):
            return [item for item in self.value if item.value is not None]
        return [] if self.value is None else [self]

    def fields(self, *known: str) -> "dict[str, YamlNode]":
        """The keys that have a value. Given `known`, any other key is an error."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"expected lines like `{known[0] if known else 'NAME'}: ...` here")
        for key, node in self.value.items():
            if known and key not in known:
                raise node.fault(f"unknown key {key[:40]!r}; {did_you_mean(key, list(known))}")
        return {key: node for key, node in self.value.items() if node.value is not None}


def parse(path: str, text: str) -> YamlNode:
    # Comments may hold anything, such as the bytes of another encoding.
    text = re.sub(r"(?m)^[ \t]*#.*$|^[ \t]+$", "", text)
    if odd := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise files.error_at(path, line, "a byte that is not text; save the file as UTF-8")
    try:
        events = yaml.parse(_PLACEHOLDER.sub("\ue000\\1\ue001", text), _LOADER)
        documents = [
            _read(path, next(events), events, {}, 0) for event in events if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise files.error_at(path, line, f"{error.problem} ({_CURE})") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise files.error_at(path, 1, f"this is not YAML ({_CURE})") from None
    first, *others = [node for node in documents if node.value is not None] or [YamlNode(path, 1, None)]
    if others:
        raise others[0].error("a second document begins here; remove the `---` above it")
    return first


def _read(path: str, event: Any, events: Iterator[Any], anchors: dict[str, YamlNode], depth: int) -> YamlNode:
    node = YamlNode(path, event.start_mark.line + 1, None)
    if depth > _DEPTH:
        raise node.error("the nesting is too deep; no setting needs that")
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise node.error(f"*{event.anchor} names no anchor; quote a value that starts with *")
        return anchors[event.anchor]
    if isinstance(event, yaml.ScalarEvent):
        if event.style or event.value not in ("", "null"):
            node = node._replace(value=event.value.translate(_UNMASK))
    else:
        children = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            children.append(_read(path, inner, events, anchors, depth + 1))
        node = node._replace(value=_pair(children) if isinstance(event, yaml.MappingStartEvent) else children)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _pair(children: list[YamlNode]) -> dict[str, YamlNode]:
    pairs = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if key.text() in pairs:
            raise key.error(f"{key.text()[:40]!r} is given twice; join the two")
        pairs[key.text()] = value._replace(line=key.line)
    return pairs
