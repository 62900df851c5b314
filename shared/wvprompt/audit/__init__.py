"""Asks a suspect's API for labels. `wvprompt.evidence` then judges them.

The API: a `suspect` describes it, and one of the `protocols` speaks to it. `redaction`,
`bodies`, `credentials` and `masking` keep its secrets out of reports. `urls` says whether a licence
or a grant covers it.

The audit: `rounds` decides what to send next, and `cost` predicts how much. `asking` is the loop.
It uses a `sender`, with `pacing`, `aws` and `transport`, and writes to a `journal`.

Other uses: `preview` tries a few clean images, `paper` runs only the paper's test, and `local`
audits a Python function. An expert confirms a verdict by `rescoring` or a `recheck`.
"""
