"""Handing a finding to others: `wvprompt evidence`, `disclose` and `check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from wvprompt.files import save
from wvprompt_cli.connecting import Verifier
from wvprompt_cli.options import AsJson, ByLicence, Claim
from wvprompt_cli.output import p_text, print_json, say
from wvprompt_cli.reading import read_bytes
from wvprompt_cli.verdicts import exit_code_by_licence, use_of, verdict_of

if TYPE_CHECKING:
    from wvprompt.evidence.certificate import Checked
    from wvprompt.evidence.disclosure import Disclosure

Out = Annotated[Path, Option(dir_okay=False, help="The zip to write.")]

_LEVELS = {
    "honest_verifier": "sound if the verifier is honest",
    "any_verifier": "sound whoever ran it",
}
_MARKS = {"licence_code": "the licence", "seal": "the seal"}


def evidence(
    audit: Annotated[str, Argument(help="A finished audit's id.")],
    out: Out,
    verifier: Verifier,
    as_json: AsJson = False,
) -> None:
    """Save an audit's evidence pack. It has the report, certificate, public key and transcript."""
    from wvprompt.evidence import pack

    data = verifier.client.evidence(audit)
    checked = pack.check(data, verifier.client.public_key())
    save(out, data)
    if as_json:
        shown = {"verdict", "level", "warning", "key_fingerprint"}
        return print_json(file=out, **checked.model_dump(mode="json", include=shown))
    say(f"Wrote {out}. Unzip it and open {pack.REPORT}, or give it to `wvprompt check`.")
    say(f"Tell its readers the key's fingerprint by another route: {checked.key_fingerprint}")
    if checked.warning:
        say(checked.warning)


def disclose(
    claim: Claim,
    out: Out,
    verifier: Verifier,
    licensee: Annotated[
        str | None, Option(help="Whose licence to disclose. Without it, only the seal is tested.")
    ] = None,
    serial: Annotated[int | None, Option(help="Which licence, if the licensee holds two.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the claim and one licence, for an expert's recheck.

    The file cannot make a copy, but it holds every secret image. Hand it over only in confidence.
    """
    from wvprompt.evidence.disclosure import Disclosure

    owner = verifier.licensor(claim)
    claim_id = owner.require_registered().id if owner else claim
    data = verifier.client.disclosure(claim_id, licensee, serial)
    disclosure = Disclosure.from_bytes(data)
    save(out, data)
    name, derived = disclosure.licence and disclosure.licence.licensee, bool(disclosure.derived())
    if as_json:
        digest = disclosure.claim.digest()
        return print_json(file=out, claim_sha256=digest, licensee=name, derived=derived)
    say(f"Wrote {out}, for `wvprompt recheck`. Hand it over only in confidence: whoever holds it")
    say("can hide a copy from audits, or make an API answer as if it were one.")
    if name and not derived:
        say(f'The licence of "{name}" has no nonce, so a recheck cannot name that licensee.')


def _file(text: str) -> Any:
    return Option(exists=True, dir_okay=False, help=text)


def check(
    file: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="An evidence pack, or a certificate.")
    ],
    key: Annotated[Path | None, _file("The verifier's public key. Get it from them.")] = None,
    disclosure: Annotated[Path | None, _file("Score the pack again with this disclosure.")] = None,
    time_stamp_roots: Annotated[Path | None, _file("Check the time stamp by these roots.")] = None,
    by_licence: ByLicence = False,
    as_json: AsJson = False,
) -> None:
    """Check an evidence pack or a certificate, offline.

    The exit code is 0 if it holds, whatever its verdict, and 1 if it does not. With
    --exit-by-licence, one that holds has the exit codes of `verify --exit-by-licence`. Without
    --key, a pack is checked with the key that it contains.
    """
    from wvprompt.evidence import archive, certificate, pack

    if by_licence and not key:
        raise BadParameter("--exit-by-licence needs --key, as anyone can sign a pack of their own.")
    data = read_bytes(file, pack.MAX_BYTES)
    public_key, roots = (read_bytes(path) if path else None for path in (key, time_stamp_roots))
    checked: Checked
    rescored = None
    if archive.is_zip(data):
        checked = packed = pack.check(data, public_key, roots)
        if disclosure:
            from wvprompt.audit.rescoring import rescore

            rescored = rescore(packed, read_disclosure(disclosure))
    elif public_key is None:
        raise BadParameter("A certificate is checked against the verifier's key: give --key.")
    elif disclosure:
        raise BadParameter("--disclosure needs an evidence pack, which has the transcript.")
    else:
        checked = certificate.check(data, public_key, roots)
    if as_json:
        print_json(checked, rescored=rescored, use=use_of(checked))
    else:
        _print_checks(checked, rescored)
        _print_findings(checked)
    raise Exit(exit_code_by_licence(checked) if by_licence else 0)


def read_disclosure(path: Path) -> "Disclosure":
    from wvprompt.evidence.disclosure import MAX_BYTES, Disclosure

    return Disclosure.from_bytes(read_bytes(path, MAX_BYTES))


def _print_checks(checked: "Checked", rescored: list[str] | None) -> None:
    from wvprompt.evidence import pack

    say("The certificate holds: this key signed it, and its figures give its p-value.")
    if isinstance(checked, pack.CheckedPack):
        if checked.transcript is not None:
            say("The transcript is the one that it covers.")
        if checked.own_key:
            say("The key came from the pack itself. Compare its fingerprint with the verifier's.")
        if not checked.known_report:
            files = f"{pack.REPORT} or {pack.README}"
            say(f"Do not rely on {files}: one is missing, altered, or of another version.")
    if rescored:
        marks = " and ".join(_MARKS[name] for name in rescored)
        say(f"With the disclosure, the transcript's labels give the p-value of {marks} again.")


def _print_findings(checked: "Checked") -> None:
    findings = checked.findings
    if checked.warning:
        say(f"\nWARNING  {checked.warning}")
    say(f"\nVerdict  {verdict_of(checked)}, p = {p_text(checked.p_value)}")
    for mark, level in (("Licence", checked.code_level), ("Seal", checked.seal_level)):
        if level:
            say(f"{mark:<9}{_LEVELS[level]}")
    say(f"Suspect  {findings.suspect.url}, on {findings.finished_at:%Y-%m-%d at %H:%M %Z}")
    claim = findings.claim
    if claim.name:
        say(f'Prompt   "{claim.name}", with {claim.classes:,} classes')
    runs_it = ", which also runs the verifier" if claim.owner_is_operator else ""
    say(f'Claim    {claim.id}, of the account "{claim.owner}"{runs_it}')
    if verifier := findings.verifier:
        operator = f'run by "{verifier.operator}"' if verifier.operator else "operator not named"
        say(f"Verifier {operator}, version {verifier.version}")
    say(f"Key      {checked.key_fingerprint}")
    if checked.time_stamped_at:
        say(f"Stamped  {checked.time_stamped_at:%Y-%m-%d at %H:%M %Z}")
    say(f"\n{checked.summary}\n")
    for caveat in findings.caveats:
        say(f"- {caveat}")
