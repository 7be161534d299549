"""docs/reference.md, held against the code."""

import inspect
import re

import click

import shop
from shop.cli import cli
from shop.jobs.options import ActorOptions
from shop.sending.actors import Sending
from tests.support.site import ROOT, SETTINGS

PAGE = (ROOT / "docs/reference.md").read_text()


def rows_under(heading):
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]


def quoted_in(cell):
    return re.findall("`(.+?)`", cell)


def as_listed(name, value):
    parameters = inspect.signature(value).parameters.values()
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = [stars.get(each.kind, "") + each.name for each in parameters if each.name != "self"]
    return f"{name}({', '.join(names)})"


def test_it_has_every_public_name_and_each_functions_parameters():
    listed = {
        each.partition("(")[0]: each for row in rows_under("Names") for each in quoted_in(row[0])
    }
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (shop, shop.mail, shop.transfers, shop.catalog, shop.testing)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }
    assert listed.keys() == public.keys()
    for name, value in public.items():
        if inspect.isfunction(value) or "(" in listed[name]:
            assert listed[name] == as_listed(name, value)


def test_it_has_every_option_and_method_of_an_actor():
    listed = {each for row in rows_under("Actors") for each in quoted_in(row[0])}
    assert {each for each in listed if "(" not in each} == ActorOptions.__annotations__.keys()
    methods = {name: value for name, value in vars(Sending).items() if name[0] != "_"}
    # That one's `**options` is only there to refuse Dramatiq's.
    found = {
        as_listed(f"actor.{name}", each).replace(", **options", "")
        for name, each in methods.items()
    }
    assert len(found) == 4 and found <= listed


def flags_of(command, name):
    if isinstance(command, click.Group):
        for its_name, each in command.commands.items():
            yield from flags_of(each, f"{name} {its_name}")
    else:
        options = [each for each in command.params if isinstance(each, click.Option)]
        yield name, {max(each.opts + each.secondary_opts, key=len) for each in options}


def test_it_has_every_command_with_its_flags(site):
    site.shop("--help")
    listed = {
        re.match("[a-z -]+", each)[0].strip(): set(flags.strip(" `").split())
        for commands, flags, _ in rows_under("Commands")
        for each in quoted_in(commands)
    }
    assert listed == dict(flags_of(cli, "shop"))


def test_it_has_every_setting_that_the_code_names():
    source = "".join(path.read_text() for path in (ROOT / "shop").rglob("*.py"))
    named = {each for each in re.findall(r'"([A-Z_]*[A-Z])"', source) if each.startswith(SETTINGS)}
    listed = {each for row in rows_under("Settings") for each in quoted_in(row[0])}
    assert len(named) > 20 and named - listed == set()
