from contextlib import suppress

from fastapi import APIRouter
from sqlalchemy import delete

from wvprompt.errors import WvpromptError
from wvprompt.schemas.common import Page
from wvprompt.schemas.developer import Connection, ConnectionRequest, Peer
from wvprompt.schemas.verifier import Imported
from wvprompt_developer import connections, receipts
from wvprompt_developer.pools import CALLS
from wvprompt_developer.routes.common import Me
from wvprompt_developer.tables import ConnectionRow

router = APIRouter(prefix="/connections", tags=["connections"])


@router.put("/{service}")
@CALLS.runs
def connect(service: Peer, body: ConnectionRequest, account: Me) -> Connection:
    """Set where this account registers claims, or publishes. The key is tried, then encrypted."""
    connection = connections.connect(account, service, body.url, body.key.get_secret_value())
    if service == "verifier":
        with suppress(WvpromptError):  # If this fails, each claim is sent on its next use.
            receipts.import_all(account)
    return connection


@router.post("/verifier/import")
@CALLS.runs
def import_receipts(account: Me) -> Imported:
    """After the verifier was restored: send it each claim, licence and change that it lost."""
    return receipts.import_all(account)


@router.get("")
def list_connections(account: Me) -> Page[Connection]:
    urls = connections.connected_urls(account)
    return Page(items=[Connection(service=name, url=url) for name, url in urls.items()], next=None)


@router.delete("/{service}", status_code=204)
def disconnect(service: Peer, account: Me) -> None:
    with account.context.db.write() as session:
        session.execute(delete(ConnectionRow).filter_by(account_id=account.id, service=service))
