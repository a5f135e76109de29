"""A desktop notification with buttons, by freedesktop.org's Desktop Notifications Specification."""

import asyncio
import logging
import os
from typing import Any

from protocol.text import escape_xml

log = logging.getLogger(__name__)
SERVICE, OBJECT = "org.freedesktop.Notifications", "/org/freedesktop/Notifications"
SHOWN_WHOLE = 120
"""Desktops cut long bodies short, and nobody should approve what they have not seen."""


async def ask(environment: dict[str, str], id: str, command: str, cwd: str) -> bool | None:
    """The button that was pressed, or None. Cancelling takes the notification down."""
    usual = os.path.join(environment.get("XDG_RUNTIME_DIR", "/nonexistent"), "bus")
    address = environment.get("DBUS_SESSION_BUS_ADDRESS") or (f"unix:path={usual}" if os.path.exists(usual) else "")
    if not address:
        return None
    from jeepney.io.asyncio import DBusRouter, open_dbus_connection

    try:
        async with await open_dbus_connection(address) as connection, DBusRouter(connection) as router:
            return await _converse(router, id, command, cwd)
    except Exception as error:  # Whatever is wrong with the desktop, the request still waits in the tree.
        log.info("no desktop notification: %r", error)
        return None


async def _converse(router: Any, id: str, command: str, cwd: str) -> bool | None:
    from jeepney import DBusAddress, HeaderFields, MatchRule, message_bus, new_method_call
    from jeepney.wrappers import unwrap_msg

    def call(method: str, *arguments: Any) -> Any:
        return router.send_and_get_reply(new_method_call(DBusAddress(OBJECT, SERVICE, SERVICE), method, *arguments))

    whole = len(command) <= SHOWN_WHOLE and "\n" not in command
    body = f"{command}\nin {cwd}" if whole else f"It is too long to show here. Read it with `o bypass` (id {id})."
    if "body-markup" in unwrap_msg(await call("GetCapabilities"))[0]:
        body = escape_xml(body)
    buttons = ["approve", "Approve"] * whole + ["deny", "Deny"]
    rule = MatchRule(type="signal", interface=SERVICE, member="ActionInvoked")
    with router.filter(rule, queue=asyncio.Queue()) as presses:
        await router.send_and_get_reply(message_bus.AddMatch(rule))
        notice: tuple[object, ...] = (
            "Ollie",
            0,
            "dialog-warning",
            "Run this outside the sandbox?",
            body,
            buttons,
            {},
            0,
        )
        reply = await call("Notify", "susssasa{sv}i", notice)
        (number,), server = unwrap_msg(reply), reply.header.fields[HeaderFields.sender]
        try:
            while True:
                press = await presses.get()
                ours = press.header.fields[HeaderFields.sender] == server and press.body[0] == number
                if ours and press.body[1] in buttons[::2]:
                    return bool(press.body[1] == "approve")
        finally:
            await asyncio.wait_for(call("CloseNotification", "u", (number,)), 2)
