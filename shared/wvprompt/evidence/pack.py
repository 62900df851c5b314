"""The evidence pack: one zip that a lawyer can open, and that anyone can check offline."""

from pydantic import Field

from wvprompt.errors import InvalidInputError
from wvprompt.evidence import archive, certificate, readme, renamed_labels, report, transcript
from wvprompt.evidence.certificate import Checked
from wvprompt.evidence.transcript import TranscriptFacts

README = "README.txt"
REPORT = "report.html"
CERTIFICATE = "certificate.json"
KEY = "verifier.pem"
TRANSCRIPT = "transcript.jsonl"
_LIMITS = {
    README: 2**20,
    REPORT: 2 * certificate.MAX_BYTES,
    CERTIFICATE: certificate.MAX_BYTES,
    KEY: 2**20,
    TRANSCRIPT: transcript.MAX_BYTES,
}
MAX_BYTES = transcript.MAX_BYTES


class CheckedPack(Checked):
    own_key: bool = Field(description="The key was the pack's own, so compare its fingerprint.")
    known_report: bool = Field(
        description="The report and any read-me are what a release writes for the certificate."
    )
    transcript: bytes | None = Field(repr=False, exclude=True)


def build(signed: bytes, public_key: bytes, written: bytes | None) -> bytes:
    """Zip a version 2 certificate and its transcript, `written`. The first release kept none."""
    checked = certificate.check(signed, public_key)
    _settle_warning(checked, written)
    files = {
        README: readme.write(checked),
        REPORT: report.packed(signed, public_key),
        CERTIFICATE: signed,
        KEY: public_key,
    }
    return archive.write(files if written is None else files | {TRANSCRIPT: written})


def check(
    pack: bytes, public_key: bytes | None = None, time_stamp_roots: bytes | None = None
) -> CheckedPack:
    """Checks the certificate, and that it covers the transcript. Raises `InvalidInputError`."""
    files = archive.read(pack, _LIMITS, "pack")
    if missing := sorted({CERTIFICATE, KEY} - files.keys()):
        raise InvalidInputError(f"This is not a whole evidence pack: it holds no {missing[0]}.")
    key = files[KEY] if public_key is None else public_key
    checked = certificate.check(files[CERTIFICATE], key, time_stamp_roots)
    if certificate.fingerprint_of(files[KEY]) != checked.key_fingerprint:
        raise InvalidInputError(f"The pack's {KEY} is not the key that signed its certificate.")

    written = files.get(TRANSCRIPT)
    if written is None and checked.findings.transcript:
        raise InvalidInputError(f"This is not a whole evidence pack: it holds no {TRANSCRIPT}.")
    if written is not None and TranscriptFacts.of(written) != checked.findings.transcript:
        raise InvalidInputError(
            f"The pack was altered: {TRANSCRIPT} is not the one that its certificate covers."
        )
    _settle_warning(checked, written)
    is_known = report.is_genuine(files.get(REPORT, b""), files[CERTIFICATE], files[KEY])
    if README in files:  # Packs of earlier releases have none.
        is_known = is_known and files[README] == readme.write(checked)
    return CheckedPack(
        **dict(checked),
        own_key=public_key is None,
        known_report=is_known,
        transcript=written,
    )


def _settle_warning(checked: Checked, written: bytes | None) -> None:
    """Confirm or clear an old certificate's warning of renamed labels, from its transcript."""
    if checked.warning and written is not None:
        checked.warning = renamed_labels.SEEN if renamed_labels.are_in(written) else None
