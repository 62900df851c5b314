"""The read-me of an evidence pack: the finding, and what to do next, for a lawyer."""

import textwrap

from wvprompt.evidence.certificate import Checked
from wvprompt.evidence.headline import headline
from wvprompt.evidence.standing import moment

_TEXT = """\
EVIDENCE OF ONE AUDIT

An API is an online service: here, one that names what is in an image. A prompt
is a trained component that does that work, and each of its licensees gets a
copy with its own hidden watermark. In this audit, a program called the verifier
sent secret images to an API, and compared its answers with those watermarks.

THE FINDING

{facts}

A verdict of "copy" means that the API's answers derive from the owner's prompt.
It does not show who put the copy there, nor that a contract was broken.
"No evidence" and "inconclusive" are no finding against anyone.

WHAT TO DO

1. Unzip this pack, and open report.html in a browser. It needs no network. It
   gives the finding in full, what it assumes, and the meaning of each term.
2. Ask whoever ran the verifier for the fingerprint of their signing key, by
   another route than this pack. Anyone can make a key. It must be:
   {fingerprint}
3. This read-me is not signed. To confirm that nothing was altered, have an
   expert install wvprompt and run: wvprompt check evidence.zip

THE OTHER FILES

certificate.json  The findings, as the verifier signed them.
verifier.pem      The public key with which that signature is checked.
transcript.jsonl  Each reply of the API. The oldest audits kept none.
"""


def write(checked: Checked) -> bytes:
    findings, claim = checked.findings, checked.findings.claim
    operator = findings.verifier and findings.verifier.operator
    runs_it = ", which also runs the verifier" if claim.owner_is_operator else ""
    facts = {
        "WARNING": checked.warning,
        "Verdict": headline(checked, checked.licensee is not None).replace("_", " "),
        "The prompt": f'"{claim.name}"' if claim.name else f"The one with the id {claim.id}",
        "Its owner": f'The account "{claim.owner}"{runs_it}',
        "Whose copy": checked.licensee and f'The one licensed to "{checked.licensee}"',
        "Found at" if checked.verdict == "copy" else "API audited": findings.suspect.url,
        "When": moment(findings.finished_at),
        "Verifier": operator and f'Run by "{operator}", in its own words',
    }
    lines = "\n".join(_line(name, value) for name, value in facts.items() if value)
    return _TEXT.format(facts=lines, fingerprint=checked.key_fingerprint).encode("utf-8-sig")


def _line(name: str, value: str) -> str:
    """Format one fact. Users choose the names in it, so it must not pass for another line."""
    return textwrap.fill(
        "".join(sign if sign.isprintable() else " " for sign in value),
        80,
        initial_indent=f"{name:<13}",
        subsequent_indent=" " * 13,
        break_long_words=False,
        break_on_hyphens=False,
    )
