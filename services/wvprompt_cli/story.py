"""The demo. An owner sells two licences, one copy leaks, and pirates and a rival are audited."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from wvprompt.audit.suspect import Suspect
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import WvpromptError
from wvprompt.evidence import report
from wvprompt.evidence.certificate import check
from wvprompt.files import overwrite
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe, make_recipe
from wvprompt.images import decode, encode_png
from wvprompt.progress import Progress, Update
from wvprompt.prompting.datasets import Dataset
from wvprompt.schemas.developer import UNFINISHED, Job, PromptInfo
from wvprompt.schemas.verifier import Audit
from wvprompt_cli.datasets import Reader
from wvprompt_cli.output import note, progress_bar, watching
from wvprompt_cli.pictures import draw
from wvprompt_cli.stack import running

StoryName = Literal["default", "quick"]
HONEST, LEAKED = "Aurora Labs", "Borealis Ltd"
Ending = tuple[str, str | None, bool | None]  # A verdict, its licensee and `authorised`.
_CAUGHT, _CLEARED = ("copy", LEAKED, False), ("no_evidence", None, None)


class Story(NamedTuple):
    settings: dict[str, Any]  # Recipe settings that make the job small.
    expected: dict[str, list[Ending]]  # The tasks that are served, and each one's right verdicts.


_EXPECTED: dict[str, list[Ending]] = {
    "licensed": [("copy", HONEST, True)],
    "stolen": [_CAUGHT],
    "new-head": [_CAUGHT],
    "pruned": [_CAUGHT],
    "fine-tuned": [_CAUGHT],
    "retrained": [_CAUGHT],
    "independent": [_CLEARED],
}
STORIES = {
    # Half of the backbone's blocks, on nine patches. Giving a canvas also stops the job adapting.
    "default": Story(
        {"canvas": 42, "blocks": 6, "images": 8000, "code_bits": 256, "code_strength": 1},
        _EXPECTED,
    ),
    # The paper's frame has no head to replace, and a small frame needs a stronger code. Fine-tuning
    # at the full rate may wear the code away, but must never get another licensee named.
    "quick": Story(
        {"canvas": 96, "images": 5760, "code_steps": 30, "code_strength": 1.25},
        {task: endings for task, endings in _EXPECTED.items() if task != "new-head"}
        | {"retrained": [_CAUGHT, ("inconclusive", None, None), _CLEARED]},
    ),
}
_JOB_NAME = "demo: watermarked"
_RIVAL_IMAGES, _RIVAL_EPOCHS = 1280, 2
_PIRATE_IMAGES = 160
_PRUNED = 0.7
# The demo takes free ports. Afterwards `wvprompt up` serves the same task here, still licensed.
_LICENSED_AFTERWARDS = "http://127.0.0.1:8000/classify?task=licensed"


class Result(BaseModel):
    claim: str
    classes: list[str]
    dacc: float
    linear_probe: float | None
    wsr: float | None
    audits: dict[str, Audit]
    wrong: list[str]
    report: Path
    picture: Path
    certificate: Path
    public_key: Path


def tell(home: Path, data: str, reader: Reader, name: StoryName, changes: dict[str, Any]) -> Result:
    if not make_recipe(name, **changes).deep:  # As with `train`, a setting may ask for a frame.
        name = "quick"
    changes, expected = STORIES[name].settings | changes, STORIES[name].expected
    recipe = make_recipe(name, **changes)
    note(f"1. Checking {data}, and starting the provider, the developer service and the verifier.")
    images = reader.read(data)
    images.require_trainable()
    for warning in images.warnings:
        note(f"   Warning: {warning}")
    job: dict[str, Any] = changes | {"backbone": recipe.backbone, "skip_broken": reader.skip_broken}
    with (
        running(home) as stack,
        DeveloperClient(stack.access.developer.url, stack.access.developer.key) as developer,
        ProviderClient(stack.access.provider.url, stack.access.provider.key) as provider,
        VerifierClient(stack.access.verifier.url, stack.access.verifier.key) as verifier,
        _as_account(provider, "demo pirate") as pirate,
        _as_account(provider, "demo rival") as rival,
    ):
        _cancel_leftovers(developer)
        dataset = developer.add_dataset(data, **reader.given).id

        note(f"2. The owner trains and marks a `{recipe.form}` prompt for {recipe.backbone}.")
        prompt = _train(developer, developer.start_job(dataset, name, name=_JOB_NAME, **job))
        assert prompt.report
        # Do not require `protected`: a frame fails under a new head, but its demo never fits one.
        if not (code := prompt.report.code) or code.verdict != "copy":
            raise WvpromptError(" ".join(prompt.report.notes))

        note(f"3. {HONEST} and {LEAKED} each buy a copy. {HONEST} serves its own, as `licensed`.")
        claim = developer.license(prompt.id, HONEST, [_LICENSED_AFTERWARDS]).claim
        developer.license(prompt.id, LEAKED)
        for copying in developer.make_copies(prompt.id):
            with progress_bar(logs=False) as progress:
                developer.wait_for_copy(copying.id, watching(progress))
        # Each task may still serve the prompt of an earlier demo, which may have had other data.
        developer.publish(prompt.id, "licensed", HONEST, change_classes=True, confirm=True)
        leak = PromptFile.from_bytes(developer.download(prompt.id, LEAKED))
        bundle = Bundle.from_bytes(developer.bundle(prompt.id))

        note("4. A rival trains a prompt of its own on the same data, and serves it.")
        own = _independent(leak, images, bundle.recipe)
        rival.publish("independent", own.to_bytes(), change_classes=True)

        note(f"5. {LEAKED}'s copy leaks. A pirate serves it as it is, and in disguise.")
        for task, disguise in _disguises(leak, images, bundle.recipe).items():
            if task in expected:
                with progress_bar(logs=False) as progress:
                    pirate.publish(task, disguise(progress).to_bytes(), change_classes=True)

        note("6. The verifier audits each API as a customer would call it, and sees only labels.")
        customer_key = provider.create_key("demo auditor", ["client"]).key
        urls = {task: provider.classify_url(task) for task in expected}
        audits = _audit(verifier, claim, urls, customer_key)

        note("7. Checking the certificate of `stolen` offline.")
        certificate, key = verifier.certificate(audits["stolen"].id), verifier.public_key()
        check(certificate, key)
        picture = _picture(bundle, partial(provider.classify, "stolen"))
    return Result(
        claim=claim,
        classes=prompt.classes,
        dacc=prompt.report.dacc,
        linear_probe=prompt.report.linear_probe,
        wsr=prompt.report.wsr,
        audits=audits,
        wrong=_wrong_verdicts(audits, expected),
        report=_write(home / "report.html", report.packed(certificate, key)),
        picture=_write(home / "demo.png", picture),
        certificate=_write(home / "certificate.json", certificate),
        public_key=_write(home / "verifier.pem", key),
    )


def _wrong_verdicts(audits: Mapping[str, Audit], expected: Mapping[str, list[Ending]]) -> list[str]:
    return [
        f"`{task}` should be {' or '.join(map(str, expected[task]))}, and is {found}. "
        f"{audit.summary}"
        for task, audit in audits.items()
        if (found := (audit.verdict, audit.licensee, audit.authorised)) not in expected[task]
    ]


def _as_account(provider: ProviderClient, account: str) -> ProviderClient:
    return ProviderClient(provider.url, provider.create_key(account, ["developer"]).key)


def _cancel_leftovers(developer: DeveloperClient) -> None:
    """Cancel an interrupted demo's job, which would otherwise resume and delay this one."""
    for job in developer.jobs():
        if job.name == _JOB_NAME and job.status in UNFINISHED:
            developer.cancel(job.id)


def _train(developer: DeveloperClient, job: Job) -> PromptInfo:
    with progress_bar(logs=False) as progress:
        prompt = developer.wait(job.id, watching(progress))
    found = prompt.report
    assert found
    note(f"   A marked copy gets {found.dacc:.1%} of {found.images} unseen images right.")
    if found.linear_probe is not None:
        note(f"   A linear probe, with no prompt, gets {found.linear_probe:.1%}.")
    return prompt


def _independent(like: PromptFile, images: Dataset, recipe: Recipe) -> PromptFile:
    """Train a rival's prompt from scratch, with the owner's backbone, form, mapping and seed."""
    # torch comes into this process only now, when the developer service has done its training.
    from wvprompt.attacks.tuning import from_nothing

    with progress_bar(logs=False) as progress:
        taught = images.train.take(slice(_RIVAL_IMAGES))
        return from_nothing(like, taught, recipe, progress, _RIVAL_EPOCHS)


def _disguises(
    leak: PromptFile, images: Dataset, recipe: Recipe
) -> dict[str, Callable[[Progress], PromptFile]]:
    """The pirate's attacks, by task. They use validation images, not the owner's training ones."""
    from wvprompt.attacks.pirate import Pirate
    from wvprompt.attacks.pruning import prune
    from wvprompt.attacks.refitting import with_new_mapping
    from wvprompt.attacks.tuning import fine_tune

    few = images.val.take(slice(_PIRATE_IMAGES))
    return {
        "stolen": lambda _: leak,
        "new-head": partial(with_new_mapping, Pirate(leak), images.val, recipe),
        "pruned": lambda _: prune(leak, _PRUNED, blocks=False),
        "fine-tuned": partial(fine_tune, leak, few, recipe, 1 / 3),
        "retrained": partial(fine_tune, leak, few, recipe, 1),
    }


def _audit(
    verifier: VerifierClient, claim: str, urls: Mapping[str, str], key: str
) -> dict[str, Audit]:
    """Audit every task. Each audit is sequential, so all start at once, the longest first."""
    headers = {"Authorization": f"Bearer {key}"}
    started = {
        task: verifier.start_audit(claim, Suspect(url=urls[task], headers=headers), rate=1000).id
        for task in reversed([*urls])
    }
    audits: dict[str, Audit] = {}
    with progress_bar(logs=False) as progress:
        for task in urls:
            progress(Update(f"auditing {task}", len(audits), len(urls)))
            audits[task] = verifier.wait(started[task])
    return audits


def _picture(bundle: Bundle, classify: Callable[[bytes], str]) -> bytes:
    """Draw the prompt and its trigger, captioned with the answers that `classify` gives."""
    panels = [(["The prompt"], bundle.prompt.picture())]
    if (claim := bundle.claim) and claim.trigger:
        sample = next(image for image in claim.clean if image.triggered_answer is not None)
        clean = np.asarray(decode(sample.png))
        for title, image in ("An image", clean), ("With the trigger", claim.trigger.stamp(clean)):
            panels.append(([title, f"answer: {classify(encode_png(image))}"], image))
    return draw("The prompt, and its trigger at work", panels)


def _write(path: Path, data: bytes) -> Path:
    overwrite(path, data)
    return path
