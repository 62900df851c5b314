"""Drafts a service's first migration from its tables: `python -m tests.migrations provider`."""

import subprocess
import sys
from importlib import import_module

import sqlalchemy as sa
from alembic.autogenerate import render_python_code
from alembic.operations import ops

from wvprompt.server.store import tables
from wvprompt.server.store.database import MIGRATIONS

TEMPLATE = '''"""The first schema of {subject}."""

import sqlalchemy as sa
from alembic import op

revision = "{name}_0001"
down_revision = {parent}


def upgrade() -> None:
{body}
'''


def render_type(kind, item, _):
    return "sa.DateTime()" if kind == "type" and isinstance(item, tables.UtcDateTime) else False


def creations(metadata: sa.MetaData):
    for table in metadata.sorted_tables:
        yield ops.CreateTableOp.from_table(table)
        for index in sorted(table.indexes, key=lambda index: index.name):
            yield ops.CreateIndexOp.from_index(index)


def draft(name: str) -> None:
    if name == "service":
        module, folder, parent, subject = tables, MIGRATIONS / "versions", None, "every service"
    else:
        module = import_module(f"wvprompt_{name}.tables")
        folder = import_module(f"wvprompt_{name}.settings").Settings.migrations
        parent, subject = '"service_0001"', f"the {name}"
    code = render_python_code(
        ops.UpgradeOps(list(creations(module.Table.metadata))), render_item=render_type
    )
    body = "\n".join(line for line in code.splitlines() if "###" not in line)
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}_0001.py"
    path.write_text(TEMPLATE.format(subject=subject, name=name, parent=parent, body=body))
    subprocess.run([sys.executable, "-m", "ruff", "format", path], check=True)


if __name__ == "__main__":
    draft(sys.argv[1])
