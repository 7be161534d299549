"""`shop migrate`."""

from contextlib import suppress

import click

from shop.cli.root import cli, the_shop
from shop.errors import ConfigurationError
from shop.host.releases import refuse_new_data_in_a_release
from shop.schedule.status import note_tasks


@cli.command()
def migrate() -> None:
    """Create or update the tables."""
    from shop.db.migrate import migrate_all

    runtime = the_shop()
    refuse_new_data_in_a_release(runtime)
    moved = migrate_all(
        runtime.database, runtime.failure_database, runtime.modules.migration_folders()
    )
    # A wrong schedule is the doctor's to report, and no reason to fail a migration.
    with suppress(ConfigurationError):
        note_tasks(runtime)
    click.echo(f"Migrated: {', '.join(moved)}." if moved else "The tables are up to date.")
