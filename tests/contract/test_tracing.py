from tests.support.ledger import SECRET

HOST = """
import flask
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class ToFile(SpanProcessor):
    def on_end(self, span):
        note("span", span.name, trace=span.context.trace_id, whole=span.to_json())

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(ToFile())
app = flask.Flask("host")
shop.Shop(app, middleware=[shop.Tracing()])

@shop.actor(retry_delays=[0])
def invoice(address: str):
    if shop.current_job().attempt == 1:
        raise ValueError(address)
    receipt.send()

@shop.actor
def receipt(): pass
"""


def test_a_request_and_its_jobs_are_one_trace_through_a_retry(site):
    site.declare(HOST, SHOP_APP="host")
    site.run("with trace.get_tracer('web').start_as_current_span('request'): invoice.send(SECRET)")
    site.drain()

    spans = site.ledger("span")
    assert sorted(site.keys("span")) == ["process async"] * 3 + ["request"] + ["send async"] * 2
    assert len({span["trace"] for span in spans}) == 1
    assert str(spans).count("ValueError") == 1 and SECRET not in str(spans)
