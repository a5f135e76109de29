"""A place in the tree, which is what a fid points to."""

import hashlib
import os
import time
from dataclasses import dataclass

from gateway9p import codec
from gateway9p.codec import Qid, Stat
from gateway9p.server import handles
from gateway9p.tree.nodes import Collection, Ctl, Directory, Node, Plain, Rdwr, RequestContext, Stream, Tools
from protocol.errors import NotFound, OllieError

USER = os.environ.get("USER") or str(os.getuid())
_WANTS = {codec.OREAD: 0o400, codec.OWRITE: 0o200, codec.ORDWR: 0o600, codec.OEXEC: 0o500}


@dataclass(frozen=True, slots=True)
class Location:
    declared: Node
    at: RequestContext
    parent: "Location | None" = None

    @property
    def node(self) -> Node:
        return self.declared.shape if isinstance(self.declared, Collection) else self.declared

    @property
    def path(self) -> str:
        """With ids for names, so that it never changes."""
        if not self.parent:
            return ""
        return f"{self.parent.path}/{self.at.member if isinstance(self.declared, Collection) else self.declared.name}"

    @property
    def mode(self) -> int:
        """For this client: a tool is shown its agent's rights."""
        tools, caller = self.node.tools, self.at.caller
        if not caller or tools is Tools.WRITE or (tools is Tools.OWN and caller.agent == self.at.agent):
            return self._owners_mode
        return self._owners_mode & ~(0o700 if tools is Tools.NOTHING else 0o200)

    @property
    def _owners_mode(self) -> int:
        match self.node:
            case Directory():
                return codec.DMDIR | 0o500
            case Plain(write=None) | Stream(writable=False):
                return 0o400
            case Rdwr(write_only=True):
                return 0o200
        return 0o600

    def qid(self, version: int = 0) -> Qid:
        number = int.from_bytes(hashlib.blake2b(self.path.encode(), digest_size=8).digest(), "little")
        return Qid(self.mode >> 24, version & 0xFFFFFFFF, number)

    async def walk(self, name: str) -> "Location":
        if not isinstance(self.node, Directory):
            raise OllieError("Not a directory")
        if name == "..":
            return self.parent or self
        if not self.mode & 0o100:
            raise OllieError("permission denied")
        for child in self.node.children:
            try:
                if isinstance(child, Collection):
                    return Location(child, await child.find(self.at, name), self)
            except NotFound:
                break
            if child.name == name:
                return Location(child, self.at, self)
        raise NotFound("file not found")  # Linux turns only these very words into ENOENT.

    async def stat(self) -> Stat:
        node, text, version = self.node, "", 0
        if isinstance(node, Plain) and node.version:
            text, version = await node.version(self.at)
        elif isinstance(node, Plain) and node.stored and self.mode & 0o400:
            text = await node.read(self.at)
        name = await self.declared.called(self.at) if isinstance(self.declared, Collection) else node.name
        return self._stat(name, len(text.encode()), version)

    def _stat(self, name: str, length: int = 0, version: int = 0) -> Stat:
        now = int(time.time())
        return Stat(0, 0, self.qid(version), self.mode, now, now, length, name, USER, USER, USER)

    async def wstat(self, wanted: Stat) -> None:
        """A rename. Shells truncate and touch what they write, so that is accepted and does nothing."""
        keep, each = codec.KEEP, self.declared
        if wanted.mode not in (keep.mode, self.mode) or wanted.length not in (keep.length, 0):
            raise OllieError("permission denied")
        if {wanted.uid, wanted.gid} - {"", USER}:
            raise OllieError("permission denied")
        if wanted.name and isinstance(each, Collection) and each.rename and not self.at.caller:
            await each.rename(self.at, wanted.name)
        elif wanted.name not in ("", each.name):
            raise OllieError("permission denied")

    async def remove(self) -> None:
        if not isinstance(self.declared, Collection) or not self.declared.remove or self.at.caller:
            raise OllieError("permission denied")
        await self.declared.remove(self.at)

    async def open(self, mode: int) -> tuple[handles.Handle, Qid]:
        node, at, wants = self.node, self.at, _WANTS[mode & 3] | (0o200 if mode & codec.OTRUNC else 0)
        if wants & ~self.mode or mode & codec.ORCLOSE:
            raise OllieError("Is a directory" if isinstance(node, Directory) and wants & 0o200 else "permission denied")
        match node:
            case Plain():
                return handles.PlainHandle(node, at), self.qid((await node.version(at))[1] if node.version else 0)
            case Rdwr() if node.read and not wants & 0o200:
                return handles.PlainHandle(Plain(node.name, node.help, node.read), at), self.qid()
            case Rdwr():
                return handles.RdwrHandle(node, at), self.qid()
            case Ctl():
                return handles.CtlHandle(node, at), self.qid()
            case Stream():
                return handles.StreamHandle(node, at, await node.position(at) if node.position else 0), self.qid()
        return handles.DirectoryHandle(at, self._entries), self.qid()

    async def _entries(self) -> list[bytes]:
        """Lengths and versions are left at 0 here: finding them would wake the agents."""
        stats = []
        for child in self.node.children if isinstance(self.node, Directory) else ():
            members = await child.members(self.at) if isinstance(child, Collection) else [(child.name, self.at)]
            stats += [Location(child, at, self)._stat(name) for name, at in members]
        return [codec.encode_entry(stat) for stat in stats]
