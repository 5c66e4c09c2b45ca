"""What a role with no special rights can clear out of the server's files."""

import pytest

from capability_runtime import AgentSpec, Skill
from tests.helpers import Model, runtime_with
from tests.servers import query

NAME = "Zebulon"


@pytest.fixture
def store(stores, postgres_url):
    role = f"owner_of_{(database := postgres_url.rpartition('/')[2])}"
    query(postgres_url, f"CREATE ROLE {role} LOGIN; GRANT CREATE ON DATABASE {database} TO {role}")
    return stores(postgres_url.replace("postgres@", f"{role}@"))


def table_files(postgres, url):
    query(url, "CHECKPOINT")
    ((oid,),) = query(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
    return b"".join(file.read_bytes() for file in (postgres.folder / "base" / str(oid)).iterdir())


async def test_runs_sessions_and_skills_leave_the_tables_files(store, postgres, postgres_url):
    runtime = runtime_with(AgentSpec(id="talk"), backend=Model(lambda _: "Hello."), store=store)
    for owner in (NAME, "another"):
        await runtime.run("talk", f"I am {owner}.", owner=owner, session="chat", run_id=owner)
    await runtime.skills.add(Skill("greet", f"Greets {NAME}."))
    assert await store.delete(await store.get(NAME))
    await runtime.sessions.delete("chat", owner=NAME)
    await runtime.skills.delete("greet")
    assert NAME.encode() in table_files(postgres, postgres_url)
    await store.compact()
    assert NAME.encode() not in table_files(postgres, postgres_url)
    assert (await runtime.result("another")).output == "Hello."


async def test_a_large_table_is_not_rewritten_but_gives_back_its_end(
    store, postgres_url, monkeypatch
):
    monkeypatch.setattr("capability_runtime.journal.postgres.store.REWRITTEN_UP_TO", -1)
    steps = "[{id: each, for_each: '${{ input.rows }}', call: talk, input: Hi.}]"
    runtime = runtime_with(steps, AgentSpec(id="talk"), backend=Model(lambda _: "Hi."), store=store)
    await runtime.run("main", {"rows": list(range(50))}, run_id="r")
    sql = "SELECT pg_relation_filenode('caprt.events'), pg_relation_size('caprt.events')"
    ((file, size),) = query(postgres_url, sql)
    assert await store.delete(await store.get("r"))
    await store.compact()
    assert size > 0 and query(postgres_url, sql) == [(file, 0)]
