"""Jobs that can be resumed: training a prompt (`stages`), and making a copy (`copying`).

`planning` needs no torch, and `local` and `protecting` load it only when the work starts. So a job
that cannot succeed is refused at once.
"""
