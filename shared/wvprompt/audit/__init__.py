"""Asks a suspect's API for labels. `wvprompt.evidence` then judges them.

The API: `suspect` describes it, and one of the `protocols` speaks to it. `redaction`, `bodies`,
`credentials` and `masking` keep the request's secrets out of reports. `urls` says whether a licence
or a grant covers the API's URL.

The audit: `rounds` decides what to send next, and `cost` predicts how many queries that takes.
`asking` is the main loop. It uses a `sender`, which relies on `pacing`, `aws` and `transport`, and
it records progress in a `journal`.

Other uses: `preview` tries a few clean images, `paper` runs only the paper's test, and `local`
audits a Python function. An expert confirms a verdict by `rescoring` or a `recheck`.
"""
