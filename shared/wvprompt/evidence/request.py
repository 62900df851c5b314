"""How an audit's requests were made, without the suspect's credentials."""

from pydantic import BaseModel


class RequestForm(BaseModel):
    """A suspect without its credentials, as audits and certificates show it."""

    url: str
    protocol: str
    header_names: list[str]
    options: dict[str, str]

    def in_words(self) -> str:
        """Say what the report will show, so that an auditor can still mark a secret in it."""
        body = f", with the fixed fields {self.options['body']}" if "body" in self.options else ""
        return f"The report will show this API as {self.url}{body}"
