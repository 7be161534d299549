"""Each test makes an app, and most of that cost is Werkzeug compiling the same routes again."""

from werkzeug.routing import Rule


def compile_each_route_once():
    compile_builder, compiled = Rule._compile_builder, {}

    def reuse(rule, append_unknown=True):
        key = (tuple(rule._trace), repr(rule.defaults), append_unknown)
        if key not in compiled:
            compiled[key] = compile_builder(rule, append_unknown)
        return compiled[key]

    Rule._compile_builder = reuse
