"""Auditing a live API: `wvprompt verify` through a verifier, and `recheck` without one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

from typer import Argument, BadParameter, Exit, Option

import wvprompt
from wvprompt.errors import ConflictError, InvalidInputError, WvpromptError
from wvprompt.files import require_new, save
from wvprompt_cli.commands.evidence import read_disclosure
from wvprompt_cli.connecting import Provider, Verifier
from wvprompt_cli.options import AsJson, ByLicence, Claim, validated
from wvprompt_cli.output import note, p_text, print_json, print_table, progress_bar, say, show
from wvprompt_cli.suspects import SuspectOptions
from wvprompt_cli.verdicts import EXIT_CODES, exit_code_by_licence, show_audit

if TYPE_CHECKING:
    from wvprompt.audit.preview import Preview
    from wvprompt.evidence.request import RequestForm
    from wvprompt.schemas.verifier import Audit, TaskAudit

_URL = Argument(envvar="WVPROMPT_SUSPECT_URL", help="The suspect's full URL.")
_WIDTH = 60  # The most characters of a reply that a preview shows.
PreviewOnly = Annotated[
    bool, Option("--preview", help="Only send a few images, and show the labels that were read.")
]


@dataclass
class Pace:
    """The fields of `Limits` that both commands take."""

    budget: Annotated[int | None, Option(help="The most requests to send for each claim.")] = None
    rate: Annotated[float | None, Option(help="The most requests to send in a second.")] = None
    deadline: Annotated[float | None, Option(help="The most seconds that it may take.")] = None


@dataclass
class AuditLimits(Pace):
    method: Annotated[
        Literal["marks", "paper"],
        Option(help="What to test. paper runs only the paper's t-test, which never gives copy."),
    ] = "marks"
    m: Annotated[int | None, Option("--samples", help="How many triggered images to send.")] = None
    until: Annotated[
        str | None, Option(metavar="P", help="The p-value at which to stop: 1e-12, or like 2^-100.")
    ] = None
    partial: Annotated[
        bool, Option("--partial", help="Run even if the limits are too low to decide.")
    ] = False


def verify(
    claim: Claim,
    api: SuspectOptions,
    asked: AuditLimits,
    verifier: Verifier,
    provider: Provider,
    url: Annotated[str | None, _URL] = None,
    task: Annotated[str | None, Option(help="Audit this task at your provider, not a URL.")] = None,
    all_claims: Annotated[
        bool, Option("--all-claims", help="Also use the owner's other claims with these classes.")
    ] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Only count the queries that the audit may take.")
    ] = False,
    preview: PreviewOnly = False,
    every: Annotated[
        str | None, Option(metavar="TIME", help="Repeat the audit this often, as in 6h, 1d or 2w.")
    ] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", help="With --every, call this when the verdict changes.")
    ] = None,
    certificate: Annotated[Path | None, Option(help="Save the audit's certificate here.")] = None,
    public_key: Annotated[Path | None, Option(help="Save the verifier's public key here.")] = None,
    by_licence: ByLicence = False,
    as_json: AsJson = False,
) -> None:
    """Audit an API for a copy of a prompt, from its labels alone.

    The exit code is 0 for no_evidence, 3 for copy, and 4 for inconclusive. A copy may be licensed
    use, and may name no licensee. The paper's verdict never sets the exit code. Ctrl-C cancels the
    audit.
    """
    from wvprompt.schemas.verifier import Limits

    if sum(map(bool, [estimate, preview, every, certificate])) > 1:
        raise BadParameter("Give only one of --estimate, --preview, --every, --certificate.")
    if by_licence and (estimate or preview or every):
        raise BadParameter("--exit-by-licence is for an audit that runs now.")
    if webhook and not every:
        raise BadParameter("--webhook goes with --every.")
    if task and not url:
        url = provider.client.classify_url(provider.client.task(task).name)
    elif task or not (url or estimate):
        raise BadParameter("Give either the suspect's URL or --task NAME.")
    suspect, limits = api.suspect(url) if url else None, validated(Limits, **vars(asked))
    sent = limits.model_dump(exclude_defaults=True)
    if certificate:
        require_new(certificate)
    client, owner = verifier.client, verifier.licensor(claim)
    if public_key:
        save(public_key, client.public_key())

    if owner and estimate and owner.registered is None:
        # Estimate locally, since registering would upload secrets and count as an attempt.
        from wvprompt.audit.cost import Sizes
        from wvprompt_verifier.estimates import estimate_for

        assert owner.bundle.claim
        cost = estimate_for([(Sizes.of(owner.bundle.claim), False)], limits, suspect)
    else:
        if owner:
            claim = (owner.require_registered() if estimate else owner.claim).id
        cost = client.estimate(claim, suspect, all_claims=all_claims, **sent)
    if cost.refusal and not preview:
        raise InvalidInputError(cost.refusal)
    if estimate or suspect is None:
        return show(cost, cost.summary + _as_shown(cost.suspect), as_json)

    if task and not suspect.headers:
        if every:
            raise InvalidInputError("A schedule needs a key that lasts. Add --bearer-from.")
        # Each deadline runs from its audit's start, so allow for the queue too.
        loan = _lent_key(provider.client, task, (cost.claims + 1) * limits.deadline)
        headers = {"Authorization": f"Bearer {provider.context.with_resource(loan)}"}
        suspect = suspect.model_copy(update={"headers": headers})
    if preview:
        _exit_with_preview(client.preview(claim, suspect), as_json)
    note(f"{cost.summary}\n{suspect.form().in_words()}")
    if every:
        repeat = {"webhook": webhook, "all_claims": all_claims, **sent}
        schedule = client.add_schedule(claim, suspect, every, **repeat)
        if as_json:
            return print_json(schedule)
        say(f"Schedule {schedule.id} audits it now, and {schedule.how_often}.")
        if schedule.webhook_secret:
            say(f"The webhook's events are signed with {schedule.webhook_secret}")
        return say("`wvprompt schedules list` shows its last verdict.")

    audit, certified = _audit(client, claim, suspect, all_claims, sent)
    if audit.verdict is None or certified is None:
        raise WvpromptError(f"{'The audit failed. ' * (audit.status == 'failed')}{audit.summary}")
    if certificate:
        save(certificate, client.certificate(certified))
    show_audit(audit, as_json)
    raise Exit(exit_code_by_licence(audit) if by_licence else EXIT_CODES[audit.verdict])


def recheck(
    disclosure: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="The zip that `wvprompt disclose` wrote.")
    ],
    url: Annotated[str, _URL],
    api: SuspectOptions,
    pace: Pace,
    preview: PreviewOnly = False,
    roots: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="A PEM file of more HTTPS authorities to trust."),
    ] = None,
    transcript: Annotated[
        Path | None, Option(dir_okay=False, help="Save each request and its reply here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Repeat an audit yourself, trusting no verifier or owner.

    The exit code is 0 for no_evidence, 3 for copy, and 4 for inconclusive. It gives copy only for a
    draw that it can derive from the disclosure, and only at p <= 2^-100.
    """
    from wvprompt.audit import preview as previewing
    from wvprompt.audit import recheck as rechecking
    from wvprompt.audit.transport import direct_client
    from wvprompt.schemas.verifier import Limits

    suspect = api.suspect(url)
    limits = validated(Limits, **vars(pace)).model_dump(include={*vars(pace)})
    if transcript:
        require_new(transcript)
    disclosed = read_disclosure(disclosure)
    if preview:
        with direct_client(roots) as http:
            _exit_with_preview(previewing.preview(disclosed.claim, suspect, http), as_json)
    with progress_bar() as progress:
        found = rechecking.recheck(disclosed, suspect, roots=roots, progress=progress, **limits)
    if transcript:
        save(transcript, found.written)
    if as_json:
        print_json(found)
    else:
        say(f"Verdict: {found.verdict}, p = {p_text(found.p_value)}\n\n{found.summary}\n")
        say(f"The recheck sent {found.queries:,} queries to {found.suspect.url}.")
        say(f"Compare the claim's SHA-256 with the certificate's: {found.claim_sha256}")
    raise Exit(EXIT_CODES[found.verdict])


def _audit(
    verifier: "wvprompt.VerifierClient",
    claim_id: str,
    suspect: "wvprompt.Suspect",
    all_claims: bool,
    limits: dict[str, Any],
) -> "tuple[Audit | TaskAudit, str | None]":
    """Run an audit or task audit. Return it, and the id of the audit that its verdict rests on."""
    start = verifier.start_task_audit if all_claims else verifier.start_audit
    started = start(claim_id, suspect, **limits).id
    try:
        note(f"{'Task audit' if all_claims else 'Audit'} {started} runs. Ctrl-C cancels it.")
        with progress_bar() as progress:
            if all_claims:
                return (whole := verifier.wait_for_task(started, progress)), whole.leading
            return verifier.wait(started, progress), started
    except KeyboardInterrupt:
        try:
            (verifier.cancel_task_audit if all_claims else verifier.cancel)(started)
            note("Cancelled. It has no verdict, and still counts as an attempt.")
        except ConflictError as error:
            note(str(error))
        raise


@contextmanager
def _lent_key(provider: "wvprompt.ProviderClient", task: str, seconds: float) -> Iterator[str]:
    """Yield a key that can only classify with `task`, then revoke it. It also expires by itself."""
    from wvprompt.schemas.common import LONGEST_LOAN

    lent = provider.lend_key(["client"], min(seconds, LONGEST_LOAN), tasks=[task])
    try:
        yield lent.key
    finally:
        with suppress(WvpromptError):
            provider.revoke_key(lent.id)


def _exit_with_preview(preview: "Preview", as_json: bool) -> NoReturn:
    if as_json:
        print_json(preview)
    else:
        rows = [(r.expected, r.label, " ".join(r.reply.split())[:_WIDTH]) for r in preview.rows]
        print_table(["image of", "read as the label", "reply"], rows)
        found = preview.warning or "A label was read from every reply. Check that it is the class."
        say(f"\n{found}{_as_shown(preview.suspect)}")
    raise Exit(1 if preview.warning else 0)


def _as_shown(request: "RequestForm | None") -> str:
    hint = "To hide more of it, add --secret. To show it all, add --show-url."
    return f"\n{request.in_words()}\n{hint}" if request else ""
