"""Asks for an approval or an answer on the desktop, by freedesktop.org's Desktop Notifications Specification.

jeepney, the D-Bus library, is imported inside the functions, since most agents never show a notification.
"""

import asyncio
import logging
import os
from typing import Any

from protocol.blocks import Block
from protocol.text import escape_xml, truncate_line

log = logging.getLogger(__name__)

SERVICE = "org.freedesktop.Notifications"
OBJECT = "/org/freedesktop/Notifications"

_MAX_SHOWN_CHARS = 120
"""A longer request gets no Approve button: desktops cut long text, and nobody should approve what they cannot see."""
_MAX_BUTTONS = 3
"""GNOME shows no more."""
_CLOSE_TIMEOUT_SECONDS = 2


async def ask_approval(environment: dict[str, str], approval_id: str, description: str, cwd: str) -> bool | None:
    """Return whether the owner pressed Approve or Deny, or None with no desktop. Cancelling closes the notification."""
    if len(description) <= _MAX_SHOWN_CHARS and "\n" not in description:
        body = f"{description}\nin {cwd}"
        buttons = {"approve": "Approve", "deny": "Deny"}
    else:
        body = f"It is too long to show here. Read it with `o bypass` (id {approval_id})."
        buttons = {"deny": "Deny"}
    pressed = await _ask(environment, "dialog-warning", "Run this outside the sandbox?", body, buttons)
    return pressed == "approve" if pressed else None


async def ask_question(environment: dict[str, str], job: str, question: Block, options: list[str]) -> str | None:
    """Return the option that the owner pressed, or None with no desktop. Cancelling closes the notification."""
    buttons = {}
    if len(question.content) > _MAX_SHOWN_CHARS:
        body = f"{truncate_line(question.content, _MAX_SHOWN_CHARS)}\nRead it with `o questions` (id {question.id})."
    else:
        body = f"{question.content}\nAnswer with `o answer {question.id} TEXT`."
        if len(options) <= _MAX_BUTTONS:
            buttons = {f"option-{index}": option for index, option in enumerate(options)}
    pressed = await _ask(environment, "dialog-question", f"{job} has a question", body, buttons)
    return buttons[pressed] if pressed else None


async def _ask(environment: dict[str, str], icon: str, summary: str, body: str, buttons: dict[str, str]) -> str | None:
    """Return the key of the button that is pressed, or None if no notification can be shown."""
    address = _find_session_bus(environment)
    if not address:
        return None
    from jeepney.io.asyncio import DBusRouter, open_dbus_connection

    try:
        async with await open_dbus_connection(address) as connection, DBusRouter(connection) as router:
            return await _show_and_wait(router, icon, summary, body, buttons)
    except Exception as error:  # Whatever is wrong with the desktop, the request can still be answered elsewhere.
        log.info("no desktop notification: %r", error)
        return None


def _find_session_bus(environment: dict[str, str]) -> str | None:
    """Return the address of the owner's D-Bus session bus, if there is one."""
    if address := environment.get("DBUS_SESSION_BUS_ADDRESS"):
        return address
    default_path = os.path.join(environment.get("XDG_RUNTIME_DIR", "/nonexistent"), "bus")
    return f"unix:path={default_path}" if os.path.exists(default_path) else None


async def _show_and_wait(router: Any, icon: str, summary: str, body: str, buttons: dict[str, str]) -> str:
    """Show a notification, and return the key of the button that is pressed. `buttons` maps keys to labels."""
    from jeepney import DBusAddress, HeaderFields, MatchRule, message_bus, new_method_call
    from jeepney.wrappers import unwrap_msg

    def call(method: str, *arguments: Any) -> Any:
        return router.send_and_get_reply(new_method_call(DBusAddress(OBJECT, SERVICE, SERVICE), method, *arguments))

    capabilities = unwrap_msg(await call("GetCapabilities"))[0]
    if "body-markup" in capabilities:
        body = escape_xml(body)
    notify_arguments: tuple[object, ...] = (
        "Ollie",  # app_name
        0,  # replaces_id: none
        icon,
        summary,
        body,
        [text for key_and_label in buttons.items() for text in key_and_label],  # actions
        {},  # hints
        0,  # expire_timeout: never
    )

    rule = MatchRule(type="signal", interface=SERVICE, member="ActionInvoked")
    with router.filter(rule, queue=asyncio.Queue()) as presses:
        await router.send_and_get_reply(message_bus.AddMatch(rule))
        reply = await call("Notify", "susssasa{sv}i", notify_arguments)
        (notification_id,) = unwrap_msg(reply)
        server = reply.header.fields[HeaderFields.sender]
        try:
            while True:
                press = await presses.get()
                is_ours = press.header.fields[HeaderFields.sender] == server and press.body[0] == notification_id
                if is_ours and press.body[1] in buttons:
                    return str(press.body[1])
        finally:
            await asyncio.wait_for(call("CloseNotification", "u", (notification_id,)), _CLOSE_TIMEOUT_SECONDS)
