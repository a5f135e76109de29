"""A place in the tree as one client sees it, which is what a fid points to. Permissions are checked here."""

import hashlib
import os
import time
from dataclasses import dataclass

from gateway9p import codec
from gateway9p.codec import Qid, Stat
from gateway9p.server.handles import (
    CtlHandle,
    DirectoryHandle,
    FileHandle,
    InputHandle,
    PlainHandle,
    RdwrHandle,
    StreamHandle,
)
from gateway9p.tree.nodes import (
    FILE_NOT_FOUND,
    Collection,
    CtlFile,
    Directory,
    InputFile,
    Node,
    PlainFile,
    RdwrFile,
    RequestContext,
    StreamFile,
    ToolAccess,
)
from protocol.errors import NotFound, OllieError

_USER = os.environ.get("USER") or str(os.getuid())
"""The owner and the group of every file."""

_READ = 0o400
_WRITE = 0o200
_EXECUTE = 0o100
_REQUIRED_PERMISSIONS = {
    codec.OREAD: _READ,
    codec.OWRITE: _WRITE,
    codec.ORDWR: _READ | _WRITE,
    codec.OEXEC: _READ | _EXECUTE,
}


@dataclass(frozen=True, slots=True)
class Location:
    """A node of the tree, with the client and the ids that were collected on the way to it."""

    declared: Node
    """The entry in the tree's table. For a member of a collection, that is the collection."""
    context: RequestContext
    parent: "Location | None" = None

    @property
    def node(self) -> Node:
        """The file or directory that is here."""
        return self.declared.template if isinstance(self.declared, Collection) else self.declared

    @property
    def path(self) -> str:
        """The path from the root. It has ids in place of names, so a rename does not change it."""
        if not self.parent:
            return ""
        name = self.context.member if isinstance(self.declared, Collection) else self.declared.name
        return f"{self.parent.path}/{name}"

    @property
    def mode(self) -> int:
        """The permission bits for this client. A tool is shown only what its agent may do."""
        mode = self._owner_mode()
        caller = self.context.caller
        access = self.node.tools
        if not caller or access is ToolAccess.WRITE:
            return mode
        if access is ToolAccess.WRITE_OWN and caller.agent == self.context.agent:
            return mode
        if access is ToolAccess.NONE:
            return mode & ~(_READ | _WRITE | _EXECUTE)
        return mode & ~_WRITE

    def qid(self, version: int = 0) -> Qid:
        """Return the qid. Its type is the top byte of the mode, and its number is a hash of the path."""
        digest = hashlib.blake2b(self.path.encode(), digest_size=8).digest()
        return Qid(type=self.mode >> 24, version=version & 0xFFFFFFFF, path=int.from_bytes(digest, "little"))

    async def walk(self, name: str) -> "Location":
        """Return the location of a name in this directory."""
        if not isinstance(self.node, Directory):
            raise OllieError("Not a directory")
        if name == "..":
            return self.parent or self
        if not self.mode & _EXECUTE:
            raise OllieError("permission denied")

        for child in self.node.children:
            if isinstance(child, Collection):
                try:
                    return Location(child, await child.find(self.context, name), parent=self)
                except NotFound:
                    break
            if child.name == name:
                return Location(child, self.context, parent=self)
        raise NotFound(FILE_NOT_FOUND)

    async def open(self, mode: int) -> tuple[FileHandle, Qid]:
        """Check that the client may open the node in this mode, and open it."""
        node = self.node
        required = _REQUIRED_PERMISSIONS[mode & codec.ACCESS_MASK]
        if mode & codec.OTRUNC:
            required |= _WRITE
        writing = bool(required & _WRITE)
        if required & ~self.mode or mode & codec.ORCLOSE:
            raise OllieError("Is a directory" if writing and isinstance(node, Directory) else "permission denied")

        handle = await self._make_handle(writing)
        version = 0
        if isinstance(node, PlainFile) and node.read_versioned:
            _, version = await node.read_versioned(self.context)
        return handle, self.qid(version)

    async def stat(self) -> Stat:
        """Return the metadata. Only a verbatim or a versioned file has a length."""
        node = self.node
        text = ""
        version = 0
        if isinstance(node, PlainFile) and node.read_versioned:
            text, version = await node.read_versioned(self.context)
        elif isinstance(node, PlainFile) and node.verbatim and self.mode & _READ:
            text = await node.read(self.context)

        name = await self.declared.name_of(self.context) if isinstance(self.declared, Collection) else node.name
        return self._build_stat(name, length=len(text.encode()), version=version)

    async def wstat(self, changes: Stat) -> None:
        """Rename a member of a collection.

        Shells truncate and touch the files that they write, so those changes are accepted and do nothing.
        """
        if changes.mode not in (codec.UNCHANGED_STAT.mode, self.mode) or changes.length not in (
            codec.UNCHANGED_STAT.length,
            0,
        ):
            raise OllieError("permission denied")
        if changes.uid not in ("", _USER) or changes.gid not in ("", _USER):
            raise OllieError("permission denied")
        if not changes.name:
            return

        if isinstance(self.declared, Collection) and self.declared.rename and not self.context.caller:
            await self.declared.rename(self.context, changes.name)
        elif changes.name != self.declared.name:
            raise OllieError("permission denied")

    async def remove(self) -> None:
        """Remove a member of a collection. Only the owner may."""
        if not isinstance(self.declared, Collection) or not self.declared.remove or self.context.caller:
            raise OllieError("permission denied")
        await self.declared.remove(self.context)

    def _owner_mode(self) -> int:
        match self.node:
            case Directory():
                return codec.DMDIR | _READ | _EXECUTE
            case PlainFile(write=None) | StreamFile(writable=False):
                return _READ
            case RdwrFile(write_only=True) | InputFile():
                return _WRITE
        return _READ | _WRITE

    async def _make_handle(self, writing: bool) -> FileHandle:
        node = self.node
        match node:
            case PlainFile():
                return PlainHandle(node, self.context)
            case RdwrFile() if node.read and not writing:
                return PlainHandle(PlainFile(node.name, node.help, node.read), self.context)
            case RdwrFile():
                return RdwrHandle(node, self.context)
            case CtlFile():
                return CtlHandle(node, self.context)
            case InputFile():
                return InputHandle(node, self.context)
            case StreamFile():
                position = await node.position(self.context) if node.position else 0
                return StreamHandle(node, self.context, position)
        return DirectoryHandle(self.context, self._list_entries)

    async def _list_entries(self) -> list[bytes]:
        """Return this directory's encoded entries. Lengths and versions are 0: finding them would wake the agents."""
        assert isinstance(self.node, Directory)
        stats = []
        for child in self.node.children:
            if isinstance(child, Collection):
                members = await child.list_members(self.context)
            else:
                members = [(child.name, self.context)]
            stats += [Location(child, context, parent=self)._build_stat(name) for name, context in members]
        return [codec.encode_entry(stat) for stat in stats]

    def _build_stat(self, name: str, length: int = 0, version: int = 0) -> Stat:
        now = int(time.time())
        return Stat(
            type=0,
            dev=0,
            qid=self.qid(version),
            mode=self.mode,
            atime=now,
            mtime=now,
            length=length,
            name=name,
            uid=_USER,
            gid=_USER,
            muid=_USER,
        )
