"""Prints what a program can rely on, one item a line. At a release, add it to surface.txt."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import click
from flask import Flask

import shop
from shop.admin.standalone import make_app
from shop.cli import cli
from shop.jobs.options import ActorOptions

MODULES = ("shop", "shop.mail", "shop.transfers", "shop.catalog", "shop.testing")
SENDING = ("send", "send_many", "send_with_options", "using", "message")
SETTING = r"\b(?:SHOP|MESSENGER|MAILER|MAILING|DEFAULT|APP|DATABASE|SECRET)_[A-Z_]+"


def call(name, function):
    yield name
    if inspect.isfunction(function):
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            where = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {position}"
            optional = "" if each.default is each.empty else ", optional"
            yield f"{name}({each.name}{where}{optional})"


def names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from call(path, value)
            if inspect.isclass(value):
                members = {**getattr(value, "__annotations__", {}), **vars(value)}
                for member, content in members.items():
                    is_written = member == "__init__" and not hasattr(value, "__table__")
                    if is_written or not member.startswith("_"):
                        yield from call(f"{path}.{member}", content)
    actor = shop.actor(lambda: None)
    for name in SENDING:
        yield from call(f"actor.{name}", getattr(type(actor), name))
    yield from (f"actor option {name}" for name in ActorOptions.__annotations__)


def commands(path="shop", command=cli):
    yield f"$ {path}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"$ {path} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", inner)


def routes():
    app = Flask("host")
    app.config["SECRET_KEY"] = "surface"
    shop.Shop(app)
    for rule in make_app(app.extensions["shop"]).url_map.iter_rules():
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield f"{method} {rule.rule} as {rule.endpoint}"


def settings():
    manual = Path(shop.__file__).parents[1] / "docs" / "settings.md"
    return (f"setting {name}" for name in re.findall(SETTING, manual.read_text()))


if __name__ == "__main__":
    print("\n".join(sorted({*names(), *commands(), *routes(), *settings()})))
