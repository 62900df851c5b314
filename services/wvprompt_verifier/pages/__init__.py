"""The verifier's pages: pick a claim, describe a suspect, watch the audit and read its report."""

from wvprompt_verifier.pages import audits, claims, new_audit, record, schedules

ROUTERS = [each.router for each in (new_audit, audits, claims, record, schedules)]
