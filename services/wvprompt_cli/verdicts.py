"""A verdict as an exit code, and an audit in words."""

from typing import TYPE_CHECKING

from wvprompt_cli.output import p_text, print_json, print_table, say

if TYPE_CHECKING:
    from wvprompt.evidence.certificate import Checked
    from wvprompt.schemas.verifier import Audit, TaskAudit

    Judged = Audit | TaskAudit | Checked

# 1 and 2 are taken, by an error and by a wrong command line.
EXIT_CODES = {"no_evidence": 0, "copy": 3, "inconclusive": 4}
_EXIT_CODES_BY_USE = {"licensed": 5, "unlicensed": 6}


def use_of(found: "Judged") -> str | None:
    """Whether a copy is served where a licence allows it. None if no copy was found."""
    if found.verdict != "copy":
        return None
    allowed = found.authorised if found.licensee is not None else found.listed
    # A certificate that may be forged must not make a script accuse anyone.
    if allowed is None or getattr(found, "warning", None):
        return "unknown"
    return "licensed" if allowed else "unlicensed"


def exit_code_by_licence(found: "Judged") -> int:
    return _EXIT_CODES_BY_USE.get(use_of(found) or "", EXIT_CODES[str(found.verdict)])


def verdict_of(found: "Judged") -> str:
    from wvprompt.evidence.headline import headline

    return headline(found, found.licensee is not None)


def show_audit(audit: "Audit | TaskAudit", as_json: bool) -> None:
    from wvprompt.schemas.verifier import TaskAudit

    if as_json:
        return print_json(audit, use=use_of(audit))
    say(f"Verdict: {verdict_of(audit)}\n\n{audit.summary}\n")
    if audit.paper:
        say(f"The paper's verdict: {audit.paper.verdict}\n\n{audit.paper.summary}\n")
    if isinstance(audit, TaskAudit):
        rows = [(a.claim, a.id, verdict_of(a), a.licensee) for a in audit.audits]
        print_table(["claim", "audit", "verdict", "licensee"], rows)
    elif audit.method != "paper":
        tests = []
        for test in audit.tests:
            counts = ", ".join(f"{name} {count}" for name, count in test.counts.items())
            tests.append((test.name, test.view, p_text(test.p_value), counts))
        print_table(["test", "view", "p-value", "counts"], tests)
    say(f"\nThe audit sent {audit.queries:,} queries.")
