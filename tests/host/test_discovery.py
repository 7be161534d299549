"""What a shop that sets nothing gets: its app, its database, and its tables left alone."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from flask import Flask

import shop
from shop.db import server_checks

APP = """
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
import host, os, shop

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{os.getcwd()}/store.db"
shop.Shop(app, modules=["host"])
db = SQLAlchemy(app)
"""
NOTHING_SET = {"DATABASE_URL": "", "SHOP_MODULES": ""}


@pytest.mark.parametrize("name", ["app", "wsgi", "app/__init__", "named_in_flask_app"])
def test_commands_find_the_app_and_the_app_its_database(site, name):
    site.declare("@shop.actor\ndef greet(): note('start', 'hello')")
    site.file(f"{name}.py", APP)
    settings = NOTHING_SET | ({"FLASK_APP": name} if "named" in name else {})
    site.command("migrate", **settings).finish()
    site.run(f"import {name.partition('/')[0]}; greet.send()", **settings)
    site.drain(**settings)
    assert site.keys() == ["hello"] and not (site.folder / "var/shop.db").exists()


def test_the_app_finds_in_the_environment_what_flask_would_put_there(site):
    site.declare("")
    site.file("app.py", APP.replace("store.db", "{os.getenv('STORE', 'wrong')}.db"))
    site.file(".env", "STORE=right")
    site.command("migrate", **NOTHING_SET).finish()
    assert (site.folder / "right.db").exists() and not (site.folder / "wrong.db").exists()


def test_an_actor_outside_the_apps_modules_is_told_where_to_list_it(site):
    site.declare("")
    site.file("app.py", APP)
    site.file("erp.py", "import shop\n@shop.actor\ndef push(): ...")
    site.command("migrate", **NOTHING_SET).finish()
    told = site.python("-c", "import app, erp; erp.push.send()", **NOTHING_SET).finish(1)
    assert 'Add "erp" to Shop(app, modules=[...])' in told


def test_it_does_not_choose_once_the_default_file_holds_data(site):
    site.declare("")
    site.command("migrate", **NOTHING_SET).finish()
    site.file("app.py", APP)
    site.command("migrate", **NOTHING_SET).finish()
    site.command("setting", "set", "a", "b", DATABASE_URL="sqlite:///var/shop.db").finish()
    told = site.command("stats", **NOTHING_SET).finish(1)
    assert "DATABASE_URL=sqlite:///var/shop.db" in told and "engine=db" in told


def test_a_worker_that_has_none_of_the_shops_code_refuses_to_fail_its_jobs(site):
    site.send("myshop.jobs.ship")
    assert "Set FLASK_APP" in site.worker(SHOP_MODULES="").finish(1)
    assert "cannot be loaded" in site.worker(SHOP_MODULES="", FLASK_APP="absent").finish(1)
    assert site.failed() == []


def test_a_hosts_alembic_offers_to_drop_only_its_own_table(sql_site):
    sql_site.sql("CREATE TABLE shop_order (id INTEGER)")
    with sql_site.runtime.database.engine.connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection), sa.MetaData())
    assert [(kind, table.name) for kind, table in changes] == [("remove_table", "shop_order")]


def test_an_engine_that_translates_schemas_is_refused():
    engine = sa.create_engine("sqlite://").execution_options(schema_translate_map={None: "jobs"})
    with pytest.raises(shop.ShopError, match="search_path"):
        shop.Shop(Flask(__name__), engine=engine)


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_server_that_only_pretends_to_lock_is_refused(make_site, kind):
    site = make_site(kind)

    def lock_nothing(_connection, _cursor, sql, values, *_):
        return sql.replace("FOR UPDATE SKIP LOCKED", ""), values

    sa.event.listen(site.runtime.database._own, "before_cursor_execute", lock_nothing, retval=True)
    assert "locks no row" in site.shop("migrate", code=1).output
    assert "locks no row" in site.shop("doctor", code=2).output
    assert server_checks.why_unfit_by_variables({"version": "8.0.11-TiDB-v8.5.0"})


@pytest.mark.parametrize("release", ["releases/1", "releases/2"])
def test_in_prod_migrate_makes_no_data_inside_a_release(site, monkeypatch, release):
    for name in ("releases/1", "releases/2", "shared"):
        (site.folder / name).mkdir(parents=True)
    (site.folder / "current").symlink_to("releases/1")
    monkeypatch.chdir(here := site.folder / release)
    site.configure(APP_ENV="prod", DATABASE_URL="", SHOP_DATA_DIR="")
    assert "Point DATABASE_URL" in site.shop("migrate", code=1).output
    assert list(here.iterdir()) == []
    (here / "var").symlink_to(site.folder / "shared")
    site.shop("migrate")
