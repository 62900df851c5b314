"""Resumable jobs: training a prompt (`stages`), and making a copy (`copying`).

`local` and `protecting` run a job on this machine, and `planning` checks it first. These three load
no torch before the work starts, so a job that cannot succeed is refused at once. `assessing`,
`rehearsal` and `strength` measure and tune the marks. `checkpoints` and `workload` serve `stages`.
"""
