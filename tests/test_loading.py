"""What is loaded when: a web process and a command pay only for what they use."""

import ast
import json

import shop
from tests.support.site import ROOT

LIST = "import sys, json; print(json.dumps(list(sys.modules)))"
HEAVY = ("shop.actors.mail.", "shop.actors.transfers", "shop.admin.guard", "shop.worker.consume")


def loaded_by(site, code):
    return json.loads(site.python("-c", f"{code}\n{LIST}").finish())


def test_an_app_with_an_actor_loads_no_mail_files_pages_or_worker(site):
    code = (
        "import flask, shop; shop.actor(lambda: None, actor_name='a'); shop.Shop(flask.Flask('a'))"
    )
    assert [name for name in loaded_by(site, code) if name.startswith(HEAVY)] == []


def test_a_send_waits_for_writes_that_were_made_before_its_code_was_loaded(site):
    code = """
import shop, os, sqlalchemy as sa, sqlalchemy.orm
session = sa.orm.Session(sa.create_engine(os.environ["DATABASE_URL"]))
session.execute(sa.text("DELETE FROM shop_clicks"))
from tests.support.jobs import work
job = work.send("a")
assert shop.find_job(job.message_id) is None
session.commit()
assert shop.find_job(job.message_id).state == "waiting"
"""
    site.python("-c", code).finish()


def test_type_checkers_are_given_the_names_that_there_are():
    *_, listed = ast.parse((ROOT / "shop/__init__.pyi").read_text()).body
    assert ast.literal_eval(listed.value) == shop.__all__
    assert all(getattr(shop, name) for name in shop.__all__) and not hasattr(shop, "acter")
