"""The page on which an account connects its verifier and its provider."""

from fastapi import APIRouter, Request, Response

from wvprompt.schemas.developer import ConnectionRequest, Peer
from wvprompt.server.web.forms import Fields, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_developer import receipts
from wvprompt_developer.connections import connected_urls
from wvprompt_developer.pools import CALLS
from wvprompt_developer.routes import connections as api
from wvprompt_developer.routes.common import Me

router = APIRouter(prefix="/ui/connections")


@router.get("")
def list_connections(request: Request, account: Me) -> Response:
    return render(request, "connections.html", urls=connected_urls(account), imported=None)


@router.post("/verifier/import")
@CALLS.runs
def import_receipts(request: Request, account: Me) -> Response:
    imported = receipts.import_all(account)
    return render(request, "connections.html", urls=connected_urls(account), imported=imported)


@router.post("/{service}")
async def connect(service: Peer, fields: Fields, account: Me) -> Response:
    await api.connect(service, parse(ConnectionRequest, fields), account)
    return go_to("/ui/connections")


@router.post("/{service}/delete")
def disconnect(service: Peer, account: Me) -> Response:
    api.disconnect(service, account)
    return go_to("/ui/connections")
