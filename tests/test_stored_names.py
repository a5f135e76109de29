"""The tags and field names of the stored formats. A class or a field may be renamed, but its stored name may not."""

from pathlib import Path

import msgspec
import pytest

from actors.backends.part_order import StoredPartOrder
from actors.backends.providers.openai_chat import ChatProviderState
from actors.journal.records import AnyRecord
from actors.session.store import StoredSession
from actors.usage.log import UsageEntry

FORMATS = {
    "journal": AnyRecord,
    "session": StoredSession,
    "usage": UsageEntry,
    "outline": StoredPartOrder,
    "reasoning": ChatProviderState,
}


def stored_names(info, path):
    """The dotted path of every tag and field under a type, as it is encoded."""
    match info:
        case msgspec.inspect.StructType():
            if info.tag:
                path = f"{path}[{info.tag_field}={info.tag}]"
                yield path
            for field in info.fields:
                yield f"{path}.{field.encode_name}"
                yield from stored_names(field.type, f"{path}.{field.encode_name}")
        case msgspec.inspect.UnionType():
            for member in info.types:
                yield from stored_names(member, path)
        case msgspec.inspect.CollectionType():
            yield from stored_names(info.item_type, path)


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_released_name_is_still_read(format_name):
    lines = (Path(__file__).parent / "stored_names-1.txt").read_text().split()
    released = {line for line in lines if line.startswith(format_name)}
    current = set(stored_names(msgspec.inspect.type_info(FORMATS[format_name]), format_name))
    assert released
    assert released - current == set()
