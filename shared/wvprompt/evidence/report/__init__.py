"""An audit's report. The browser fills it in from the signed findings, so the two cannot differ.

`findings.html` has the words and `findings.js` fills in the figures, both on the verifier's page
and in a pack. A pack's page, `packed.html`, first checks the certificate with `checking.js`.
"""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from wvprompt.evidence import renamed_labels

# The SHA-256 of `packed(b"", b"")` in each earlier release.
_RELEASED_PAGES = {"ecb7e081ac02eaea136bfeaed15c73e8a4ca38bbefdf40c0066444583aba27b5"}


def _text(path: str) -> str:
    return files("wvprompt").joinpath(path).read_text(encoding="utf-8")


def template() -> str:
    return _text("evidence/report/findings.html")


def script() -> str:
    return _text("evidence/report/findings.js")


def packed(certificate: bytes, public_key: bytes) -> bytes:
    """A pack's report as one HTML file, whose content security policy forbids any request."""
    code = script() + _text("evidence/report/checking.js")
    style = _text("server/web/static/style.css")
    templates = Environment(autoescape=True, undefined=StrictUndefined)
    page = templates.from_string(_text("evidence/report/packed.html")).render(
        policy=f"default-src 'none'; script-src {_source(code)}; style-src {_source(style)}",
        script=code,
        style=style,
        template=template(),
        possible=renamed_labels.POSSIBLE,
        seen=renamed_labels.SEEN,
        certificate=base64.b64encode(certificate).decode(),
        public_key=base64.b64encode(public_key).decode(),
    )
    return page.encode()


def is_genuine(page: bytes, certificate: bytes, public_key: bytes) -> bool:
    """Whether this or an earlier release writes that very page for the certificate."""
    held, blank = (
        b'data-certificate="%s" data-public-key="%s"' % tuple(map(base64.b64encode, pair))
        for pair in ((certificate, public_key), (b"", b""))
    )
    emptied = hashlib.sha256(page.replace(held, blank, 1)).hexdigest()
    return (held in page and emptied in _RELEASED_PAGES) or page == packed(certificate, public_key)


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
