"""Jobs that run attacks on a prompt. Each result is stored at once, and acts as the checkpoint."""

from collections.abc import Generator
from dataclasses import replace

from wvprompt.attacks.row import Row
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.progress import Update
from wvprompt.schemas.developer import UNFINISHED, AttackRequest, Job
from wvprompt_developer import datasets
from wvprompt_developer.jobs import end_job, job_view, queue_job
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.reporting import JobEndedError
from wvprompt_developer.running import Run
from wvprompt_developer.tables import DatasetRow, JobRow
from wvprompt_developer.training import check_classes


def start_attacks(prompt: StoredPrompt, job_id: str, request: AttackRequest) -> Job:
    from wvprompt.attacks.catalogue import choose  # It loads torch.

    if not (prompt.facts.report and prompt.facts.report.code):
        raise ConflictError("This prompt has no licence code to attack. Embed one first.")
    if not (dataset_id := request.dataset or prompt.row.dataset_id):
        raise InvalidInputError("This prompt was uploaded, so name a `dataset` of its classes.")
    prompt.context.settings.check_backbone(prompt.facts.backbone)
    dataset = datasets.dataset_view(prompt.account.get(DatasetRow, dataset_id))
    check_classes(dataset, prompt.facts.classes)
    row = JobRow(
        id=job_id,
        kind="attack",
        name=prompt.row.name,
        dataset_id=dataset.id,
        source_id=prompt.id,
        warnings=dataset.warnings,
        attacks=choose(request.attacks, bundle=prompt.bundle),
    )
    return queue_job(prompt.account, row, prompt.bundle.recipe)


def measured_attacks(prompt: StoredPrompt) -> tuple[Job | None, list[Row]]:
    """The latest job, and each attack's worst result ever, so that no rerun hides a weakness."""
    jobs = prompt.account.rows(JobRow, JobRow.source_id == prompt.id, JobRow.kind == "attack")
    worst: dict[str, Row] = {}
    for row in (Row(**stored) for job in jobs for stored in job.table):
        worst[row.attack] = max(row, worst.get(row.attack, row), key=_harm)  # The later, if equal.
    return job_view(prompt.context, jobs[-1]) if jobs else None, list(worst.values())


def _harm(row: Row) -> tuple[bool, ...]:
    return row.named == "innocent", row.matters, row.verdict != "copy", row.named == "nobody"


def run_attacks(run: Run) -> Generator[None]:
    from wvprompt.attacks.table import attack_table  # It loads torch.

    assert run.source
    job, bundle, done = run.job, run.source.bundle, len(run.job.table)
    left = job.attacks[done:]
    # A job that an earlier release began has a baseline accuracy, which its later rows must reuse.
    baseline = job.table[0].from_nothing if done else None

    def report(update: Update) -> None:
        overall = (done + (update.overall or 0) * len(left)) / len(job.attacks)
        run.progress(replace(update, overall=overall))

    with datasets.opened(run.account, job.dataset, run.progress) as dataset:
        for row, _ in attack_table(bundle, dataset, left, baseline=baseline, progress=report):
            _keep(run, row)
            yield


def _keep(run: Run, measured: Row) -> None:
    """Add a row to the job's table. The last row ends the job, in the same transaction."""
    with run.context.db.write() as session:
        row = session.get_one(JobRow, run.job.id, with_for_update=True)
        if row.status not in UNFINISHED:
            raise JobEndedError
        # A worker that lost this job to another may still be running, and measure an attack twice.
        if row.attacks[len(row.table)] == measured.attack:
            row.table = [*row.table, measured.model_dump()]
        if len(row.table) == len(row.attacks):
            end_job(session, row, "done")
