"""web_fetch: a page as readable text, bounded in size and in time."""

import codecs
import copy
import logging
import os
import re
import signal
import warnings
import zlib
from typing import Any, NamedTuple, Never

import httpx

from protocol import __version__
from protocol.errors import ConfigError
from protocol.system import proxy as routes
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import printable

_BYTES = 5 << 20
_SECONDS = 30
_REDIRECTS = 10
_SHORT = 250
"""The extractor takes a text of fewer characters for a failure, and gives the page's bare words instead."""
_NO_TEXT = "[The page has no text. It may need JavaScript.]"
_ONWARD = re.compile(r"""\s*\d+\s*[;,]\s*url\s*=\s*['"]?([^'"\s]+)""", re.IGNORECASE)
_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; Ollie/{__version__})",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class _Page(NamedTuple):
    response: httpx.Response
    body: bytes
    cut: bool


class _Late(BaseException):
    """Not an Exception, since the extractor catches those and goes on."""


class _Routed(httpx.BaseTransport):
    """By the same rules as a model's requests. httpx's own know neither the system's authorities nor networks."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        env = dict(os.environ)
        trust, via = routes.ssl_context(env), routes.proxy_for(request.url, env)
        proxy = httpx.Proxy(via, ssl_context=trust if via.scheme == "https" else None) if via else None
        return httpx.HTTPTransport(trust, trust_env=False, proxy=proxy).handle_request(request)


def run(arguments: Arguments) -> str:
    url = arguments.word("url").strip()
    # The host's own clock runs a little later, so that this can say what was slow.
    seconds = max(arguments.number("timeout", _SECONDS), 1) * 0.95
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return _describe(_fetch(url if "://" in url else f"https://{url}"))
    except _Late:
        raise ToolError(f"{url:.200} timed out after {seconds:.0f} s; try again, or raise `timeout`") from None
    except ConfigError as error:
        raise ToolError(str(error)) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, zlib.error) as error:
        cause = printable(str(error) or type(error).__name__)
        raise ToolError(f"cannot fetch {url:.200}: {cause:.300}; check the address") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up(*_: object) -> Never:
    raise _Late


def _fetch(url: str) -> _Page:
    """Follows redirects and unpacks by hand, because httpx would do either without a bound."""
    with httpx.Client(headers=_HEADERS, timeout=None, transport=_Routed(), trust_env=False) as client:
        request = client.build_request("GET", url)
        for _ in range(_REDIRECTS + 1):
            if request.url.scheme not in ("http", "https") or not request.url.host:
                raise ToolError(f"{request.url!s:.200} is not an http or https address; use file_read for files")
            response = client.send(request, stream=True)
            if not response.next_request:
                return _read(response)
            response.close()
            request = response.next_request
    raise ToolError(f"{url:.200} redirects more than {_REDIRECTS} times; it may need a browser or a sign-in")


def _read(response: httpx.Response) -> _Page:
    packing = response.headers.get("Content-Encoding", "").lower()
    if packing in ("br", "zstd"):  # Stores of files send them as they were put there, whatever was asked for.
        raise ToolError(f"the answer is packed with {packing}; fetch it with the shell (curl --compressed)")
    packed = packing in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Takes a gzip or a zlib header.
    body = bytearray()
    for piece in response.iter_raw():
        body += inflater.decompress(piece, _BYTES + 1 - len(body)) if packed else piece
        if max(len(body), response.num_bytes_downloaded) > _BYTES:
            return _Page(response, bytes(body[:_BYTES]), True)
    return _Page(response, bytes(body), False)


def _describe(page: _Page) -> str:
    response = page.response
    url = str(response.url.copy_with(userinfo=b""))
    if not response.is_success:
        excerpt = "" if _is_binary(page) else _text(page, url)[:500]
        raise ToolError(f"{url:.200} answered {response.status_code} {response.reason_phrase:.60}\n{excerpt}")
    if _is_binary(page):
        kind = response.headers.get("Content-Type", "binary data")
        raise ToolError(f"{url:.200} is not text but {kind:.60}; download it with the shell (curl -O)")
    text = _text(page, url).strip() or _NO_TEXT
    return f"[{url:.2000}]\n{text}" + f"\n[Only the first {_BYTES >> 20} MiB were read.]" * page.cut


def _is_binary(page: _Page) -> bool:
    return page.body.startswith(b"%PDF-") or "\0" in _decoded(page, page.body[:8192])


def _decoded(page: _Page, data: bytes) -> str:
    marked = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else None
    try:
        codec = codecs.lookup(marked or page.response.charset_encoding or "utf-8").name
        # On the web those two labels mean Windows-1252, which has the quotes, dashes and euro.
        return data.decode("cp1252" if codec in ("iso8859-1", "ascii") else codec, "replace").lstrip("\ufeff")
    except (LookupError, ValueError):
        return data.decode("utf-8", "replace")


def _text(page: _Page, url: str) -> str:
    kind = page.response.headers.get("Content-Type", "").partition(";")[0].lower()
    if "html" not in kind and (kind or not page.body.lstrip()[:14].lower().startswith((b"<!doctype", b"<html"))):
        return _decoded(page, page.body)
    # The model would read the extractor's chatter as part of the page.
    logging.disable()
    with warnings.catch_warnings(action="ignore"):
        import trafilatura

    # Given bytes, the extractor finds the encoding itself.
    tree = trafilatura.load_html(_decoded(page, page.body) if page.response.charset_encoding else page.body)
    if tree is None:  # It takes a fragment for something other than HTML.
        return trafilatura.html2txt(f"<html><body>{_decoded(page, page.body)}</body></html>")
    titles = dict.fromkeys(" ".join(tree.xpath(f"string(//{tag})").split()) for tag in ("title", "h1"))
    text = _markdown(tree, url, _SHORT) or trafilatura.html2txt(tree)
    if len(text) < _SHORT and len(marked := _markdown(tree, url, 1)) > len(text) / 2:
        text = marked
    refresh = tree.xpath("string(//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content)")
    if len(text) < _SHORT and (onward := _ONWARD.match(refresh)):
        text += f"\n[The page leads on to {httpx.URL(url).join(onward[1])!s:.2000}]"
    elif text.strip() in ("", *titles):
        text = _NO_TEXT
    return "".join(f"# {title:.300}\n\n" for title in titles if title not in text[:500]) + text


def _markdown(tree: Any, url: str, least: int) -> str:
    import trafilatura.settings

    options = trafilatura.settings.Extractor(output_format="markdown", links=True, recall=True, url=url)
    options.min_extracted_size = least
    return trafilatura.extract(copy.deepcopy(tree), options=options) or ""
