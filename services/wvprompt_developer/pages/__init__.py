"""The developer's pages: from a dataset, through a job, to licensed and published copies."""

from wvprompt_developer.pages import all_copies, connections, datasets, jobs, licences, prompts

ROUTERS = [each.router for each in (prompts, licences, all_copies, datasets, jobs, connections)]
