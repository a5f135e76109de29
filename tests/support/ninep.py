"""Drives the gateway with python-9p, an independent implementation of 9P."""

import itertools
import socket

import py9p
import pytest

from gateway9p import codec

IOUNIT = 8192 - 24


def refused(text):
    """Expect an Rerror that matches `text`."""
    return pytest.raises(py9p.RemoteError, match=text)


def changing(**fields):
    """Return a stat for Twstat that changes only `fields`. python-9p cannot encode the length that means "keep"."""
    return codec.encode_entry(codec.UNCHANGED_STAT._replace(**fields))


class Py9pClient(py9p.Client):
    """A raw 9P connection whose fid 0 is the root. `send` and `reply` are for requests that overlap."""

    def __init__(self, address, aname="", msize=8192, attach=True):
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(address)
        sock.settimeout(60)
        super().__init__(sock, msize=msize)
        self._numbers, self._tags = itertools.count(1), itertools.count(30_000)
        if attach:
            self.negotiate()
            self.attach(0, uname="anyone", aname=aname)

    def at(self, path):
        """Return a new fid for a path."""
        fid = next(self._numbers)
        assert len(self.walk(0, fid, path)) == len(self._path_names(path))
        return fid

    def opened(self, path, mode=py9p.ORDWR):
        """Return a new, open fid for a path."""
        self.open(fid := self.at(path), mode)
        return fid

    def reading(self, path):
        """Return a new fid that is open for reading only."""
        return self.opened(path, py9p.OREAD)

    def send(self, *requests):
        """Send requests in one write, and return their tags. Each is a message type and its fields."""
        messages = [kind(*fields, tag=next(self._tags)) for kind, *fields in requests]
        self.transport.sendall(b"".join(message.to_bytes() for message in messages))
        return [message.tag for message in messages]

    def reply(self):
        """Return the next reply."""
        return py9p.read_message(self.transport, self.msize)

    def replies(self, tags):
        """Return the replies to `tags` in that order, however they arrive."""
        found = {reply.tag: reply for reply in (self.reply() for _ in tags)}
        return [found[tag] for tag in tags]

    def blocked(self, fid, offset=0):
        """Send a read, check that the server has started it and not answered it, and return its tag."""
        tag, later = self.send((py9p.Tread, fid, offset, IOUNIT), (py9p.Tstat, 0))
        assert self.reply().tag == later
        return tag

    def flush(self, tag):
        """Flush a request, and check that the next reply is the Rflush."""
        assert isinstance(self.replies(self.send((py9p.Tflush, tag)))[0], py9p.Rflush)

    def lines(self, fid):
        """Yield a file's lines as they arrive."""
        offset, rest = 0, b""
        while data := self.read(fid, offset=offset):
            offset += len(data)
            *whole, rest = (rest + data).split(b"\n")
            yield from map(bytes.decode, whole)
