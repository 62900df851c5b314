"""The developer's pages: from a dataset, through a job, to licensed and published copies."""

from wvprompt_developer.pages import connections, datasets, jobs, prompts

ROUTERS = [prompts.router, datasets.router, jobs.router, connections.router]
