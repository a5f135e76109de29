"""One question to the model, tried again for as long as that can help."""

import asyncio
import contextlib
import itertools
import json
import re

import msgspec

from actors.agent.store import Ledger
from actors.agent.turn_config import Kit
from actors.backends import errors
from actors.backends.types import ModelError, ModelRequest, Reply
from actors.journal import records
from actors.usage import log as usage_log
from actors.usage import prices
from protocol.system.disk import DiskError
from protocol.text import replace_surrogates

EMPTY_RETRIES = 2


async def ask(ledger: Ledger, kit: Kit, query: ModelRequest, retries: int, aloud: bool = True) -> Reply:
    """The reply has text or calls. A failed attempt's partial text is dropped."""

    def listen(role: str, text: str) -> None:
        if role == "progress":
            ledger.show_status(text)
        elif role == "info":
            ledger.drafts.pop("progress", None)
            try:
                ledger.write(records.Noted(blocks=[ledger.block("info", text)]))
            except DiskError:
                ledger.show_status(text)
        elif aloud and text:
            ledger.extend(role, text)

    prices.look_up(kit.backend, query.model)
    for attempt in itertools.count(1):
        try:
            reply = await kit.client.reply(query, listen)
            reply = msgspec.structs.replace(reply, usage=await prices.priced(reply.usage, kit.backend, query.model))
            usage_log.enter(ledger.session, kit.backend.name, query.model, reply.usage)
            if reply.text.strip() or reply.calls:
                return reply
            await ledger.commit(records.Spent(kit.backend.name, query.model, reply.usage))
            retries = min(retries, EMPTY_RETRIES)
            raise errors.empty(query.model, reply, "raise maxTokens")
        except ModelError as error:
            if aloud:
                ledger.drafts.clear()
            delay = errors.delay(error, attempt, retries)
            if delay is None:
                raise
            await ledger.note("retry", f"{error} (trying again in {delay:.1f} s, {attempt} of {retries})")
            await asyncio.sleep(delay)
    raise AssertionError


# Journals a model's reply, in a form whose calls every provider will take back.


MALFORMED = "invalid_arguments"
"""Providers refuse a history with broken JSON in it, so such arguments are stored under this one key."""
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_object = msgspec.json.Decoder(dict[str, object]).decode


async def keep(ledger: Ledger, kit: Kit, reply: Reply, overtaken: bool, held: bool) -> None:
    # A call must be on disk before it can have an effect.
    await ledger.commit(_record_of(ledger, kit, reply, overtaken, None if held else kit.epoch), sync=bool(reply.calls))
    ledger.drafts.clear()
    if kit.profile.max_cost is not None and reply.usage.cost is None and ledger.state.totals.unpriced == 1:
        await ledger.note("info", f"The price of {kit.model} is unknown, so maxCost cannot limit it.")
    if reply.cut_off and not reply.calls:
        await ledger.note("info", "The answer was cut off at the model's output limit; raise maxTokens.")


def _record_of(ledger: Ledger, kit: Kit, reply: Reply, overtaken: bool, epoch: str | None) -> records.Replied:
    said = (("reasoning", reply.reasoning), ("assistant", reply.text))
    blocks = [ledger.block(role, text) for role, text in said if text.strip()]
    ids: dict[str, None] = {}
    for call in reply.calls:
        name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
        blocks.append(ledger.block("call", _arguments(call.arguments), name=name))
        usable = _PORTABLE_ID.fullmatch(call.id) and call.id not in ids and call.id not in ledger.state.context.call_ids
        ids[call.id if usable else f"c{blocks[-1].id}"] = None  # Nine alphanumerics suit every provider.
    return records.Replied(
        kit.backend.name, kit.model, reply.usage, reply.provider_state, list(ids), epoch, overtaken, blocks=blocks
    )


def _arguments(text: str) -> str:
    try:
        _object(text.strip() or "{}")
    except (msgspec.DecodeError, RecursionError):
        return _repaired(text)
    return text.strip() or "{}"


def _repaired(text: str) -> str:
    """Only a lone surrogate's escape is mended. Anything else could change what the call means."""
    with contextlib.suppress(ValueError, RecursionError):
        mended = replace_surrogates(json.dumps(json.loads(text), ensure_ascii=False))
        with contextlib.suppress(msgspec.DecodeError):
            _object(mended)
            return mended
    return msgspec.json.encode({MALFORMED: text[:200]}).decode()
