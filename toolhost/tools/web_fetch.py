"""The tool `web_fetch`: downloads a page and returns it as readable text, within limits of size and time."""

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
from protocol.encoding import BOM, read_bom
from protocol.errors import ConfigError
from protocol.system import proxy
from toolhost.tools.common.call import Arguments, ToolError
from toolhost.tools.common.display import printable

_MAX_BODY_BYTES = 5 << 20
_MAX_REDIRECTS = 10
_DEFAULT_TIMEOUT = 30
_TIMEOUT_FRACTION = 0.95  # Time out just before the tool host would, so that the error can say what was slow.
_SNIFF_BYTES = 8192
# trafilatura takes a result with fewer characters for a failure, and returns the page's bare words instead.
_MIN_EXTRACTED_LENGTH = 250
_NO_TEXT = "[The page has no text. It may need JavaScript.]"
_REFRESH_XPATH = "string(//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content)"
_REFRESH_URL = re.compile(r"""\s*\d+\s*[;,]\s*url\s*=\s*['"]?([^'"\s]+)""", re.IGNORECASE)
_HEADERS = {
    "User-Agent": f"ollie/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class _WebPage(NamedTuple):
    """A response, and as much of its decompressed body as was read."""

    response: httpx.Response
    body: bytes
    is_truncated: bool


class _FetchTimeoutError(BaseException):
    """The time is up. This is not an Exception, because trafilatura catches those and carries on."""


class _ProxyAwareTransport(httpx.BaseTransport):
    """Chooses the proxy and the trusted certificates by the same rules as for a model's requests.

    httpx's own rules use neither the system's certificate authorities nor the networks in NO_PROXY.
    """

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Send one request. The proxy is chosen for each, because a redirect can lead to another host."""
        env = dict(os.environ)
        ssl_context = proxy.ssl_context(env)
        via = None
        if proxy_url := proxy.proxy_for(request.url, env):
            via = httpx.Proxy(proxy_url, ssl_context=ssl_context if proxy_url.scheme == "https" else None)
        return httpx.HTTPTransport(ssl_context, trust_env=False, proxy=via).handle_request(request)


def run(arguments: Arguments) -> str:
    """Return the page's final address and its text. HTML is converted to Markdown."""
    url = arguments.nonempty_text("url").strip()
    timeout = max(arguments.integer("timeout", _DEFAULT_TIMEOUT), 1) * _TIMEOUT_FRACTION
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        page = _fetch(url if "://" in url else f"https://{url}")
        return _format_page(page)
    except _FetchTimeoutError:
        raise ToolError(f"{url:.200} timed out after {timeout:.0f} s; try again, or raise `timeout`") from None
    except ConfigError as error:
        raise ToolError(str(error)) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, zlib.error) as error:
        cause = printable(str(error) or type(error).__name__)
        raise ToolError(f"cannot fetch {url:.200}: {cause:.300}; check the address") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _raise_timeout(*_: object) -> Never:
    raise _FetchTimeoutError


def _fetch(url: str) -> _WebPage:
    """Download a page. Redirects are followed here, because httpx would read each one's body without a limit."""
    with httpx.Client(headers=_HEADERS, timeout=None, transport=_ProxyAwareTransport(), trust_env=False) as client:
        request = client.build_request("GET", url)
        for _ in range(_MAX_REDIRECTS + 1):
            if request.url.scheme not in ("http", "https") or not request.url.host:
                raise ToolError(f"{request.url!s:.200} is not an http or https address; use file_read for files")
            response = client.send(request, stream=True)
            if not response.next_request:
                return _read_body(response)
            response.close()
            request = response.next_request
    raise ToolError(f"{url:.200} redirects more than {_MAX_REDIRECTS} times; it may need a browser or a sign-in")


def _read_body(response: httpx.Response) -> _WebPage:
    """Read a body up to the size limit. It is decompressed here, because httpx would do that without a limit."""
    compression = response.headers.get("Content-Encoding", "").lower()
    if compression in ("br", "zstd"):  # Object stores send a file as it was uploaded, whatever was asked for.
        raise ToolError(f"the answer is packed with {compression}; fetch it with the shell (curl --compressed)")
    is_compressed = compression in ("gzip", "x-gzip", "deflate")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Accepts a gzip or a zlib header.

    body = bytearray()
    for chunk in response.iter_raw():
        body += decompressor.decompress(chunk, _MAX_BODY_BYTES + 1 - len(body)) if is_compressed else chunk
        if max(len(body), response.num_bytes_downloaded) > _MAX_BODY_BYTES:
            return _WebPage(response, bytes(body[:_MAX_BODY_BYTES]), is_truncated=True)
    return _WebPage(response, bytes(body), is_truncated=False)


def _format_page(page: _WebPage) -> str:
    """Return the tool's result. Raise ToolError if the status is an error, or the body is not text."""
    response = page.response
    url = str(response.url.copy_with(userinfo=b""))
    if not response.is_success:
        excerpt = "" if _is_binary(page) else _extract_text(page, url)[:500]
        raise ToolError(f"{url:.200} answered {response.status_code} {response.reason_phrase:.60}\n{excerpt}")
    if _is_binary(page):
        content_type = response.headers.get("Content-Type", "binary data")
        raise ToolError(f"{url:.200} is not text but {content_type:.60}; download it with the shell (curl -O)")

    text = _extract_text(page, url).strip() or _NO_TEXT
    if page.is_truncated:
        text += f"\n[Only the first {_MAX_BODY_BYTES >> 20} MiB were read.]"
    return f"[{url:.2000}]\n{text}"


def _is_binary(page: _WebPage) -> bool:
    return page.body.startswith(b"%PDF-") or "\0" in _decode(page, page.body[:_SNIFF_BYTES])


def _is_html(page: _WebPage) -> bool:
    media_type = page.response.headers.get("Content-Type", "").partition(";")[0].lower()
    if media_type:
        return "html" in media_type
    return page.body.lstrip()[:14].lower().startswith((b"<!doctype", b"<html"))


def _decode(page: _WebPage, data: bytes) -> str:
    """Decode a page's body, or the start of it, by its BOM or else by the charset in its headers."""
    bom, codec = read_bom(data)
    try:
        if not bom:
            codec = codecs.lookup(page.response.charset_encoding or "utf-8").name
        # On the web these two labels mean Windows-1252, which has the curly quotes, the dashes and the euro sign.
        if codec in ("iso8859-1", "ascii"):
            codec = "cp1252"
        return data.decode(codec, "replace").lstrip(BOM)  # A page that is built from several files can have several.
    except (LookupError, ValueError):
        return data.decode("utf-8", "replace")


def _extract_text(page: _WebPage, url: str) -> str:
    """Return the main content of an HTML page as Markdown, or any other text as it is."""
    if not _is_html(page):
        return _decode(page, page.body)

    logging.disable()  # The model would read trafilatura's log messages as part of the page.
    with warnings.catch_warnings(action="ignore"):
        import trafilatura  # Slow to import, and needed only for HTML.

    # Given bytes, trafilatura detects the encoding itself.
    tree = trafilatura.load_html(_decode(page, page.body) if page.response.charset_encoding else page.body)
    if tree is None:  # It does not recognise a fragment as HTML.
        return trafilatura.html2txt(f"<html><body>{_decode(page, page.body)}</body></html>")
    titles = dict.fromkeys(" ".join(tree.xpath(f"string(//{tag})").split()) for tag in ("title", "h1"))

    text = _to_markdown(tree, url, _MIN_EXTRACTED_LENGTH) or trafilatura.html2txt(tree)
    if len(text) < _MIN_EXTRACTED_LENGTH:
        # The page may just be short. Prefer its Markdown to its bare words, unless that loses half of them.
        markdown = _to_markdown(tree, url, min_length=1)
        if len(markdown) > len(text) / 2:
            text = markdown

    refresh = _REFRESH_URL.match(tree.xpath(_REFRESH_XPATH))
    if refresh and len(text) < _MIN_EXTRACTED_LENGTH:
        text += f"\n[The page leads on to {httpx.URL(url).join(refresh[1])!s:.2000}]"
    elif text.strip() in ("", *titles):
        text = _NO_TEXT
    headings = [f"# {title:.300}\n\n" for title in titles if title not in text[:500]]
    return "".join(headings) + text


def _to_markdown(tree: Any, url: str, min_length: int) -> str:
    import trafilatura.settings

    options = trafilatura.settings.Extractor(output_format="markdown", links=True, recall=True, url=url)
    options.min_extracted_size = min_length
    return trafilatura.extract(copy.deepcopy(tree), options=options) or ""
