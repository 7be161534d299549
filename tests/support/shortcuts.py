"""Work that each of hundreds of tests would do again, with the same result."""

from functools import cache

from werkzeug.routing import Rule

from shop.host import module_files


def parse_each_file_once():
    aliases_in = module_files._aliases_in
    module_files._aliases_in = cache(lambda source: list(aliases_in(source)))


def compile_each_route_once():
    compile_builder, compiled = Rule._compile_builder, {}

    def reuse(rule, append_unknown=True):
        key = (tuple(rule._trace), repr(rule.defaults), append_unknown)
        if key not in compiled:
            compiled[key] = compile_builder(rule, append_unknown)
        return compiled[key]

    Rule._compile_builder = reuse
