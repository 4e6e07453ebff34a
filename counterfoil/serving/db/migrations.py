"""Brings a service's tables up to date. A revision's id is the number that its file name starts with."""

from pathlib import Path

import sqlalchemy as sa

from counterfoil.errors import Conflict


def upgrade(connection: sa.Connection, name: str, revisions: Path) -> None:
    known = sorted(path.name.partition("_")[0] for path in revisions.glob("[0-9]*.py"))
    current = None
    if sa.inspect(connection).has_table("alembic_version"):
        current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise Conflict(
            f"The {name}'s tables are at revision {current}, and this Counterfoil knows only up to "
            f"{known[-1]}. Upgrade Counterfoil."
        )
    # Imported late: it is slow, and most starts have nothing to migrate.
    from alembic import command, config

    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", str(Path(__file__).with_name("alembic")).replace("%", "%%"))
    setup.set_main_option("path_separator", "newline")
    setup.set_main_option("version_locations", str(revisions).replace("%", "%%"))
    command.upgrade(setup, "head")
