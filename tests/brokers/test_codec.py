import json
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shop import ShopError
from shop.brokers import codec

plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(args=st.lists(plain, max_size=3), position=st.integers(0, 200), damage=st.binary(max_size=6))
def test_a_body_decodes_to_what_was_encoded_and_a_damaged_one_to_a_job_or_our_own_error(
    args, position, damage
):
    envelope = codec.Envelope("async", "actor", args, {}, "id", {}, 0)
    body = codec.encode(envelope)
    assert codec.decode(body) == envelope

    damaged = body[:position] + damage + body[position + 1 :]
    assert codec.ACTOR_NAME.fullmatch(codec.actor_named_in(damaged))
    try:
        assert isinstance(codec.decode(damaged).args, list)
    except ShopError as error:
        assert str(error).startswith("it")


def test_a_jobs_id_is_its_message_id_wherever_that_stands_and_whatever_the_arguments_say():
    job_id, decoy = codec.new_id(), {"message_id": codec.new_id(), "message_timestamp": 1}
    body = codec.encode(codec.Envelope("async", "actor", [decoy], decoy, job_id, decoy, 0))
    reordered = json.dumps(json.loads(body), sort_keys=True).encode()

    assert codec.job_id_in(body) == codec.job_id_in(reordered) == job_id


@given(body=st.binary() | st.text().map(lambda text: json.dumps({"message_id": text}).encode()))
def test_a_body_with_no_usable_id_gets_one_that_quotes_nothing(body):
    assert str(UUID(codec.job_id_in(body))) == codec.job_id_in(body)


@pytest.mark.parametrize("in_our_order", [True, False])
def test_a_readdressed_job_keeps_its_arguments_and_options(in_our_order):
    sent = codec.Envelope("async", "a", [1], {"message_id": "x"}, codec.new_id(), {"tenant": 3}, 5)
    body = (
        codec.encode(sent) if in_our_order else json.dumps(sent._asdict(), sort_keys=True).encode()
    )
    job_id = codec.new_id()
    again = codec.decode(codec.readdressed(body, "other", "b", job_id))
    assert again[:6] == ("other", "b", [1], {"message_id": "x"}, job_id, {"tenant": 3})
    assert UUID(job_id).version == 7
