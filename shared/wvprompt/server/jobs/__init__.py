"""Long work that survives a crash.

`runner` runs each job as a DBOS workflow. DBOS queues it, hands it to one worker, resumes it after
a restart, stops a worker that has lost it, and gives up on one that keeps crashing. Noticing a dead
worker and deleting old records are features of DBOS's separate Conductor service, so `heartbeat`,
`recovery` and `runner.prune` do those. `queue` is the operator's view of unfinished jobs.
"""
