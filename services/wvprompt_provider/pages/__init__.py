"""The provider's pages: browse the tasks, upload a prompt, and label an image."""

from wvprompt_provider.pages import tasks

ROUTERS = [tasks.router]
