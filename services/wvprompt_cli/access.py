"""A home's access.json, which holds the URL and a key of each service."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from wvprompt.errors import InvalidInputError, explain
from wvprompt.files import overwrite
from wvprompt_cli.services import load_settings

ACCESS_FILE = "access.json"
ACCOUNT = "owner"


class Endpoint(BaseModel):
    url: str
    key: str


class Access(BaseModel):
    provider: Endpoint
    developer: Endpoint
    verifier: Endpoint


def read_access(path: Path) -> Access:
    try:
        return Access.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        raise InvalidInputError(f"{path} cannot be read. {explain(error)}") from None


def provision(
    home: Path | None, path: Path, urls: Mapping[str, str], peer_urls: Mapping[str, str]
) -> Access:
    """Write the three services' URLs to `path`, each with a key that has every role.

    Keys in the file that still work are kept, and so is any connection that the owner has
    changed. `peer_urls` says where the developer service finds the provider and the verifier.
    """
    from wvprompt.schemas.common import KeyRequest, Role
    from wvprompt.schemas.developer import Peer
    from wvprompt.server.store.context import Context
    from wvprompt.server.store.keys import create_key, find_caller
    from wvprompt_developer.account import Account
    from wvprompt_developer.connections import connected_urls, save_connection

    contexts: dict[str, Any] = {name: Context(load_settings(name, home=home)) for name in urls}

    def new_key(service: str, note: str, *roles: Role) -> str:
        request = KeyRequest(account=ACCOUNT, roles=list(roles), note=note)
        return create_key(contexts[service].db, request).key

    before: dict[str, Endpoint] = dict(read_access(path)) if path.exists() else {}
    endpoints = {}
    for name, url in urls.items():
        works = name in before and find_caller(contexts[name].db, before[name].key)
        key = before[name].key if works else new_key(name, ACCESS_FILE, *Role)
        endpoints[name] = Endpoint(url=url, key=key)
    access = Access(**endpoints)

    developer = contexts["developer"]
    owner = find_caller(developer.db, access.developer.key)
    assert owner is not None
    account = Account(developer, owner.account_id)
    connected = connected_urls(account)
    for peer in get_args(Peer):
        ours = peer in before and connected.get(peer) == before[peer].url
        if peer not in connected or (ours and before[peer] != endpoints[peer]):
            key = new_key(peer, "developer service", Role.DEVELOPER)
            save_connection(account, peer, peer_urls[peer], key)

    overwrite(path, access.model_dump_json(indent=2).encode() + b"\n")
    for context in contexts.values():
        context.db.engine.dispose()
    return access


def sign_in_links(home: Path, access: Access) -> dict[str, str]:
    from wvprompt.server.store.database import Database
    from wvprompt.server.store.keys import find_caller
    from wvprompt.server.web.sessions import sign_in_link

    links = {}
    for name, endpoint in access:
        db = Database(load_settings(name, home=home))
        owner = find_caller(db, endpoint.key)
        assert owner is not None
        links[name] = sign_in_link(db, endpoint.url, owner.key_id)
        db.engine.dispose()
    return links
