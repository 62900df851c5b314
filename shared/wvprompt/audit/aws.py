"""AWS Signature Version 4, which SageMaker asks for."""

from typing import NamedTuple

import httpx


class AwsKeys(NamedTuple):
    key_id: str
    secret: str
    token: str | None
    region: str
    service: str


def sign(request: httpx.Request, keys: AwsKeys) -> None:
    """Add the signature's headers. A signature soon expires, so each attempt needs its own."""
    # botocore is slow to import, and few audits need it.
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    signed = {
        name: value
        for name, value in request.headers.items()
        if name in ("host", "content-type") or name.startswith("x-amz")
    }
    url, params = str(request.url.copy_with(query=None)), request.url.params.multi_items()
    copy = AWSRequest(request.method, url, signed, request.content, params)
    credentials = Credentials(keys.key_id, keys.secret, keys.token)
    SigV4Auth(credentials, keys.service, keys.region).add_auth(copy)
    request.headers.update(dict(copy.headers))
