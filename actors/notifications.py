"""Asks and tells the owner on the desktop, by freedesktop.org's Desktop Notifications Specification.

jeepney, the D-Bus library, is imported inside the functions, since most actors never show a notification.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from protocol.blocks import Block
from protocol.text import escape_xml, truncate_line

log = logging.getLogger(__name__)

T = TypeVar("T")

SERVICE = "org.freedesktop.Notifications"
OBJECT = "/org/freedesktop/Notifications"

_MAX_SHOWN_CHARS = 120
"""A longer request gets no Approve button: desktops cut long text, and nobody should approve what they cannot see."""
_MAX_BUTTONS = 3
"""GNOME shows no more."""
_CLOSE_TIMEOUT_SECONDS = 2
_SHOW_TIMEOUT_SECONDS = 30
_NEVER_EXPIRES = 0
_DEFAULT_EXPIRY = -1


class _Notification(NamedTuple):
    """What is shown. All its text is plain."""

    icon: str
    summary: str
    body: str
    buttons: dict[str, str]
    """The label of each, by its key."""
    expiry: int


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


async def announce(environment: dict[str, str], summary: str, body: str, is_problem: bool) -> None:
    """Show a notification with no buttons, if there is a desktop. One about a problem stays until it is dismissed."""

    async def show(router: Any) -> None:
        icon = "dialog-error" if is_problem else "dialog-information"
        expiry = _NEVER_EXPIRES if is_problem else _DEFAULT_EXPIRY
        async with asyncio.timeout(_SHOW_TIMEOUT_SECONDS):
            await _show(router, _Notification(icon=icon, summary=summary, body=body, buttons={}, expiry=expiry))

    await _use_desktop(environment, show)


async def _ask(environment: dict[str, str], icon: str, summary: str, body: str, buttons: dict[str, str]) -> str | None:
    """Return the key of the button that is pressed, or None if no notification can be shown."""
    notification = _Notification(icon=icon, summary=summary, body=body, buttons=buttons, expiry=_NEVER_EXPIRES)
    return await _use_desktop(environment, lambda router: _show_and_wait(router, notification))


async def _use_desktop(environment: dict[str, str], use: Callable[[Any], Awaitable[T]]) -> T | None:
    """Return what `use` makes of a connection to the session bus, or None if there is none or it fails."""
    address = _find_session_bus(environment)
    if not address:
        return None
    from jeepney.io.asyncio import DBusRouter, open_dbus_connection

    try:
        async with await open_dbus_connection(address) as connection, DBusRouter(connection) as router:
            return await use(router)
    except Exception as error:  # Whatever is wrong with the desktop, the other front ends still show the same.
        log.info("no desktop notification: %r", error)
        return None


def _find_session_bus(environment: dict[str, str]) -> str | None:
    """Return the address of the owner's D-Bus session bus, if there is one."""
    if address := environment.get("DBUS_SESSION_BUS_ADDRESS"):
        return address
    default_path = os.path.join(environment.get("XDG_RUNTIME_DIR", "/nonexistent"), "bus")
    return f"unix:path={default_path}" if os.path.exists(default_path) else None


async def _show_and_wait(router: Any, notification: _Notification) -> str:
    """Show a notification, and return the key of the button that is pressed."""
    from jeepney import HeaderFields, MatchRule, message_bus

    rule = MatchRule(type="signal", interface=SERVICE, member="ActionInvoked")
    with router.filter(rule, queue=asyncio.Queue()) as presses:
        await router.send_and_get_reply(message_bus.AddMatch(rule))
        server, notification_id = await _show(router, notification)
        try:
            while True:
                press = await presses.get()
                is_ours = press.header.fields[HeaderFields.sender] == server and press.body[0] == notification_id
                if is_ours and press.body[1] in notification.buttons:
                    return str(press.body[1])
        finally:
            await asyncio.wait_for(_call(router, "CloseNotification", "u", (notification_id,)), _CLOSE_TIMEOUT_SECONDS)


async def _show(router: Any, notification: _Notification) -> tuple[str, int]:
    """Show a notification, and return the bus name of the server that has it, and its id there."""
    from jeepney import HeaderFields
    from jeepney.wrappers import unwrap_msg

    (capabilities,) = unwrap_msg(await _call(router, "GetCapabilities"))
    arguments: tuple[object, ...] = (
        "Ollie",  # app_name
        0,  # replaces_id: none
        notification.icon,
        notification.summary,
        escape_xml(notification.body) if "body-markup" in capabilities else notification.body,
        [text for key_and_label in notification.buttons.items() for text in key_and_label],  # actions
        {},  # hints
        notification.expiry,
    )
    reply = await _call(router, "Notify", "susssasa{sv}i", arguments)
    (notification_id,) = unwrap_msg(reply)
    return reply.header.fields[HeaderFields.sender], notification_id


async def _call(router: Any, method: str, *arguments: Any) -> Any:
    from jeepney import DBusAddress, new_method_call

    return await router.send_and_get_reply(new_method_call(DBusAddress(OBJECT, SERVICE, SERVICE), method, *arguments))
