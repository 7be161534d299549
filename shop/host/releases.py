"""Keeping a shop's data out of a release folder, which the next deployment leaves behind."""

import os
from pathlib import Path

from shop.errors import ConfigurationError
from shop.host.runtime import Runtime


def refuse_new_data_in_a_release(runtime: Runtime) -> None:
    config = runtime.config
    if config.environment != "prod" or (release := _release_folder(config.folder)) is None:
        return
    places = {
        "DATABASE_URL": runtime.database.file,
        "MESSENGER_FAILURE_TRANSPORT_DSN": runtime.failure_database.file,
        "SHOP_DATA_DIR": config.data_folder,
    }
    for variable, path in places.items():
        if path and not path.exists() and path.resolve().is_relative_to(release):
            raise ConfigurationError(
                f"{path} would be made inside the release folder {release}, and the next "
                f"deployment would leave it behind. Point {variable}, or your app's own setting "
                "for it, outside. Or make its folder a link to one that all releases share."
            )


def _release_folder(here: Path) -> Path | None:
    typed = Path(os.environ.get("PWD", here))
    if typed.is_symlink() and typed.resolve() == here:
        return here
    # A deployment migrates before it switches the link, which then still leads to a sibling.
    for folder in (here, *here.parents):
        for link in (each / "current" for each in folder.parents[:2]):
            if link.is_symlink() and link.resolve().parent == folder.parent:
                return folder
    return None
