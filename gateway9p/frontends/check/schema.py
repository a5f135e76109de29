"""Judges a model's answer by a JSON Schema. A `$ref` can only point into the schema itself, so nothing is fetched."""

import itertools
import json
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from protocol import json_answer
from protocol.config import files
from protocol.errors import ConfigError
from protocol.text import replace_surrogates, truncate_line

_MAX_PROBLEMS = 10
_MAX_MESSAGE_CHARS = 300


class AnswerSchema:
    """A valid JSON Schema, of the draft that its `$schema` names, or else of 2020-12."""

    def __init__(self, path: str, text: str) -> None:
        """Parse a schema. Raise ConfigError, which names `path`, if it cannot be used."""
        self._path = path
        self._schema = files.parse_json(path, text, dict[str, Any])
        if not isinstance(self._schema.get("$schema", ""), str):
            raise ConfigError(f"{path}: `$schema` must be the address of a draft of JSON Schema; fix it, or remove it")
        validator_class = jsonschema.validators.validator_for(self._schema, default=jsonschema.Draft202012Validator)
        try:
            validator_class.check_schema(self._schema)
            self._check_references(validator_class.ID_OF(validator_class.META_SCHEMA))
        except jsonschema.SchemaError as error:
            raise ConfigError(f"{path} is not a valid JSON Schema: {_describe(error)}") from None
        except RecursionError:
            raise ConfigError(f"{path}: the schema is nested too deeply; flatten it with `$defs`") from None
        # Without a registry of its own, the library would download what a `$ref` names.
        self._validator = validator_class(self._schema, registry=referencing.Registry())

    def to_line(self) -> str:
        """Return the schema as one line of JSON."""
        return json.dumps(self._schema, ensure_ascii=False)

    def find_problem(self, answer: str) -> str:
        """Return what is wrong with an answer, in words for the model, or "" if it fits."""
        try:
            value = json.loads(json_answer.extract(answer), object_pairs_hook=_build_object, parse_constant=_refuse)
        except (ValueError, RecursionError) as error:
            return f"it is not JSON ({truncate_line(replace_surrogates(str(error)))})"
        try:
            errors = list(itertools.islice(self._validator.iter_errors(value), _MAX_PROBLEMS))
        except referencing.exceptions.Unresolvable as error:
            raise self._reference_error(error.ref) from None
        except (RecursionError, OverflowError):
            return "it is nested too deeply or has a huge number, or the schema refers to itself without end"
        return "\n".join(map(_describe, errors))

    def _check_references(self, draft: str) -> None:
        """Raise ConfigError for a `$ref` that leads nowhere. The library would notice only once an answer meets it."""
        root = referencing.jsonschema.specification_with(draft).create_resource(self._schema)
        pending = [(root, referencing.Registry().resolver_with_root(root))]
        while pending:
            resource, resolver = pending.pop()
            reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
            if isinstance(reference, str):
                try:
                    resolver.lookup(reference)
                except (referencing.exceptions.Unresolvable, ValueError):
                    raise self._reference_error(reference) from None
            pending += [(child, resolver.in_subresource(child)) for child in resource.subresources()]

    def _reference_error(self, reference: str) -> ConfigError:
        return ConfigError(
            f"{self._path}: the $ref {truncate_line(reference)!r} is not in this schema, and no other is ever loaded; "
            "put what it means under `$defs`"
        )


def _describe(error: jsonschema.ValidationError | jsonschema.SchemaError) -> str:
    """Return an error's place and message. That starts with the value, which may be long, so its middle is cut."""
    message = error.message
    if len(message) > _MAX_MESSAGE_CHARS:
        message = f"{message[: _MAX_MESSAGE_CHARS // 2]}…{message[-_MAX_MESSAGE_CHARS // 2 :]}"
    return replace_surrogates(f"at {truncate_line(error.json_path)}, {message}")


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuse a repeated key, since the answer's reader might take another of its values than the one judged here."""
    built = dict(pairs)
    if len(built) < len(pairs):
        raise ValueError("an object has a key twice")
    return built


def _refuse(constant: str) -> None:
    raise ValueError(f"it has {constant}")
