"""How a suspect was asked, as far as that may be shown."""

from pydantic import BaseModel


class RequestForm(BaseModel):
    """A suspect without its credentials, as audits and certificates show it."""

    url: str
    protocol: str
    header_names: list[str]
    options: dict[str, str]
