import base64

import pytest

from tests.cli.running import wvprompt
from tests.factories import random_prompt
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from wvprompt.schemas.provider import Sharing


@pytest.fixture(scope="module")
def file():
    return random_prompt().to_bytes()


@pytest.fixture
def account(server):
    def account(name, role="developer", **limit):
        return ProviderClient(server.url, server.new_key(name, role, **limit), retries=0)

    return account


def replies(server, key, task, image):
    """What every route and page that names a task says of it, with the name taken out."""
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1]}
    inputs = {"json": {"inputs": [tensor | {"data": [base64.b64encode(image).decode()]}]}}
    asked = [
        ("POST", "/classify?task={}", {"content": image}),
        ("POST", "/classify?task={}", {"content": b"no image"}),
        ("GET", "/tasks/{}", {}),
        ("GET", "/ui/task?name={}", {}),
        ("POST", "/ui/classify?task={}", {"files": {"files": image}}),
        ("GET", "/tasks/{}/sharing", {}),
        ("PUT", "/tasks/{}/sharing", {"json": {"private": False}}),
        ("POST", "/ui/task/sharing?name={}", {}),
        ("POST", "/ui/task/open?name={}", {}),
        ("POST", "/ui/task/delete?name={}", {}),
        ("DELETE", "/tasks/{}", {}),
    ]
    for model in ("/v2/models/{}", "/v2/models/{}/versions/1", "/v2/models/{}/versions/9"):
        asked += [("GET", model, {}), ("GET", f"{model}/ready", {})]
        asked.append(("POST", f"{model}/infer", inputs))
    with server.client(key) as http:
        http.headers.update({"Origin": server.url, "Accept": "application/problem+json"})
        assert http.post("/ui/sign-in", data={"key": key}).status_code == 303
        sent = [http.request(method, path.format(task), **body) for method, path, body in asked]
        lists = ["/tasks?limit=1000", "/", f"/?search={task[:-1]}", "/prompts", "/metrics"]
        lists += ["/usage", "/usage.csv", "/ui/usage"]
        assert not [path for path in lists if task in http.get(path).raise_for_status().text]
    return [(reply.status_code, reply.text.replace(task, "")) for reply in sent]


@pytest.mark.parametrize("why", ["private", "limited", "lent", "staged"])
def test_a_hidden_task_is_one_that_does_not_exist(server, client, account, file, pictures, why):
    task = f"hidden-{why}"
    version = client.publish(task, file, private=why == "private", activate=why != "staged")
    if why != "staged":
        client.classify(task, pictures[0])
    if why == "limited":
        key = server.new_key("owner", "developer", tasks=["another"])
    elif why == "lent":
        key = account("owner", tasks=["another"]).lend_key(["developer"], 600).key
    else:
        key = server.new_key("outsider", "developer")
    hidden = replies(server, key, task, pictures[0])
    assert hidden == replies(server, key, "never-made", pictures[0])
    assert {status for status, _ in hidden} == {404}
    outsider = ProviderClient(server.url, key)
    for act in (outsider.activate, outsider.delete_prompt):
        with pytest.raises(NotFoundError):
            act(version.id)
    with pytest.raises(ForbiddenError if why in ("limited", "lent") else ConflictError):
        outsider.publish(task, file, private=False)
    assert client.sharing(task).private == (why == "private")


def test_sharing_lets_in_the_named_accounts_and_no_others(server, client, file, pictures):
    keys = {name: server.new_key(name, "developer") for name in ("Acme <b>", "borealis", "cedar")}
    guests = {name: ProviderClient(server.url, key) for name, key in keys.items()}

    def let_in():
        listed = {name for name, g in guests.items() if "club" in [t.name for t in g.tasks()]}
        for name, key in keys.items():
            headers = {"Authorization": f"Bearer {key}"}
            reply = server.http.post("/classify?task=club", content=pictures[0], headers=headers)
            assert reply.status_code == (200 if name in listed else 404)
        assert client.classify("club", pictures[0])
        return sorted(listed)

    client.publish("club", file)
    assert (let_in(), client.sharing("club")) == (sorted(guests), Sharing(private=False))
    named = ["Acme <b>", "borealis"]
    assert client.share("club", [*named, "owner", " borealis"]).accounts == let_in() == named
    with pytest.raises(InvalidInputError, match="no account named 'Cedar'"):
        client.share("club", ["Cedar"])
    with pytest.raises(InvalidInputError, match="names no accounts"):
        client.share("club", ["cedar"], private=False)
    for act in (guests["borealis"].sharing, guests["borealis"].share):
        with pytest.raises(ForbiddenError):
            act("club")
    for seed, private in ((1, None), (2, True)):
        client.publish("club", random_prompt(seed=seed).to_bytes(), private=private)
        assert let_in() == named
    assert client.share("club", ["cedar"]).accounts == let_in() == ["cedar"]
    client.delete_task("club")
    client.publish("club", file, private=True)
    assert let_in() == []
    client.share("club", private=False)
    assert let_in() == sorted(guests)


def test_a_limited_key_opens_only_those_of_its_tasks_that_its_account_may_use(
    client, account, file, pictures
):
    for task, private in (("listed", False), ("unlisted", False), ("withheld", True)):
        client.publish(task, file, private=private)
    limited = account("app", tasks=["listed", "withheld", "its own"])
    limited.publish("its own", file)
    assert [task.name for task in limited.tasks()] == ["its own", "listed"]
    assert limited.classify("listed", pictures[0])
    for task in ("unlisted", "withheld"):
        with pytest.raises(NotFoundError):
            limited.classify(task, pictures[0])
    with pytest.raises(ForbiddenError):
        limited.lend_key(["developer"], 60, tasks=["unlisted"])


def test_a_misspelt_private_publishes_nothing(server, client, file):
    assert server.http.post("/prompts?task=slip&privat=true", content=file).status_code == 422
    assert list(client.prompts("slip")) == []


def test_the_command_shows_and_replaces_the_accounts(server, client, account, file, monkeypatch):
    monkeypatch.setenv("WVPROMPT_PROVIDER_URL", server.url)
    monkeypatch.setenv("WVPROMPT_PROVIDER_KEY", server.key)
    client.publish("by command", file)
    account("acme")
    assert "Every account" in wvprompt("share", "by command").out
    assert wvprompt("share", "by command", "--with", "acme").out.endswith(":\n  acme\n")
    assert wvprompt("share", "by command", "--everyone", "--private").code == 2
    assert wvprompt("share", "by command", "--with", "acne").fails_with("no account named")
    assert wvprompt("share", "by command", "--json").json == {"private": True, "accounts": ["acme"]}
    assert "Only your account may" in wvprompt("share", "by command", "--private").out
    assert wvprompt("share", "by command", "--everyone", "--json").json["private"] is False
