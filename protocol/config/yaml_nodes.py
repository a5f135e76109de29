"""A YAML parser whose nodes know their lines.

Scalars stay text until the caller asks for a type, so `no` and `1.10` mean whatever their key needs.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from protocol.config import files
from protocol.errors import ConfigError, did_you_mean

_MAX_DEPTH = 8
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# YAML reads an unquoted {CWD}/x as a broken mapping, so such braces are swapped for private-use characters meanwhile.
_PLACEHOLDER = re.compile(r"\{([A-Za-z_]+)\}")
_MASKED_PLACEHOLDER = "\ue000\\1\ue001"
_UNMASK = str.maketrans("\ue000\ue001", "{}")
_COMMENT_OR_BLANK = re.compile(r"(?m)^[ \t]*#.*$|^[ \t]+$")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffd-\uffff]")
_SYNTAX_REMEDY = "indent with spaces, and quote any value that starts with * or holds `: `"


class YamlNode(NamedTuple):
    """A scalar, a list, a mapping or nothing. An alias shares its anchor's node, so an alias bomb never grows."""

    path: str
    line: int
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"

    def error(self, cause: str) -> ConfigError:
        """Return an error about this node's line."""
        return files.error_at(self.path, self.line, cause)

    def text(self) -> str:
        """Return the node as a string."""
        if not isinstance(self.value, str) or "\0" in self.value:
            raise self.error("expected one value here; quote it if it holds `: `, `[` or `{`")
        return self.value

    def boolean(self) -> bool:
        """Return the node as true or false."""
        word = self.text().lower()
        if word not in _BOOLEANS:
            raise self.error(f"expected true or false, not {word[:40]!r}")
        return _BOOLEANS[word]

    def items(self) -> "list[YamlNode]":
        """Return the node as a list, without its empty items. A lone scalar is a list of one."""
        if isinstance(self.value, dict):
            raise self.error("expected a list here, with `- ` before each item")
        if isinstance(self.value, list):
            return [item for item in self.value if item.value is not None]
        return [] if self.value is None else [self]

    def fields(self, *known: str) -> "dict[str, YamlNode]":
        """Return the node as a mapping, without its empty values. Given `known`, any other key is an error."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            example = known[0] if known else "NAME"
            raise self.error(f"expected lines like `{example}: ...` here")
        for key, node in self.value.items():
            if known and key not in known:
                raise node.error(f"unknown key {key[:40]!r}; {did_you_mean(key, list(known))}")
        return {key: node for key, node in self.value.items() if node.value is not None}


def parse(path: str, text: str) -> YamlNode:
    """Parse a file of at most one YAML document, and return its top node."""
    text = _COMMENT_OR_BLANK.sub("", text)  # Comments may hold anything, such as the bytes of another encoding.
    if unprintable := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, unprintable.start()) + 1
        raise files.error_at(path, line, "a byte that is not text; save the file as UTF-8")

    try:
        documents = list(_read_documents(path, text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise files.error_at(path, line, f"{error.problem} ({_SYNTAX_REMEDY})") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise files.error_at(path, 1, f"this is not YAML ({_SYNTAX_REMEDY})") from None

    if len(documents) > 1:
        raise documents[1].error("a second document begins here; remove the `---` above it")
    return documents[0] if documents else YamlNode(path, 1, None)


def _read_documents(path: str, text: str) -> Iterator[YamlNode]:
    """Yield the top node of each document that is not empty."""
    events = yaml.parse(_PLACEHOLDER.sub(_MASKED_PLACEHOLDER, text), _LOADER)
    for event in events:
        if isinstance(event, yaml.DocumentStartEvent):
            node = _read_node(path, next(events), events, anchors={}, depth=0)
            if node.value is not None:
                yield node


def _read_node(path: str, event: Any, events: Iterator[Any], anchors: dict[str, YamlNode], depth: int) -> YamlNode:
    """Build the node that starts with `event`, taking its children from `events`."""
    node = YamlNode(path, event.start_mark.line + 1, None)
    if depth > _MAX_DEPTH:
        raise node.error("the nesting is too deep; no setting needs that")
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise node.error(f"*{event.anchor} names no anchor; quote a value that starts with *")
        return anchors[event.anchor]

    if isinstance(event, yaml.ScalarEvent):
        is_null = not event.style and event.value in ("", "null")
        if not is_null:
            node = node._replace(value=event.value.translate(_UNMASK))
    else:
        children = []
        for child_event in events:
            if isinstance(child_event, yaml.CollectionEndEvent):
                break
            children.append(_read_node(path, child_event, events, anchors, depth + 1))
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        node = node._replace(value=_to_mapping(children) if is_mapping else children)

    if event.anchor:
        anchors[event.anchor] = node
    return node


def _to_mapping(children: list[YamlNode]) -> dict[str, YamlNode]:
    """Pair up alternating keys and values. Each value takes its key's line."""
    mapping = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if key.text() in mapping:
            raise key.error(f"{key.text()[:40]!r} is given twice; join the two")
        mapping[key.text()] = value._replace(line=key.line)
    return mapping
