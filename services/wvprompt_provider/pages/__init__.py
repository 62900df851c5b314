"""The provider's pages: browse the library, upload a prompt, and label an image."""

from wvprompt_provider.pages import library

ROUTERS = [library.router]
