import uuid

from gpumatrix.devices.idle_contexts import declare_idle_on, idle_contexts


def test_a_process_counts_once_on_its_card_for_as_long_as_it_lives():
    card, other = str(uuid.uuid4()), str(uuid.uuid4())
    declare_idle_on(card)
    with declare_idle_on(card):
        assert (idle_contexts(card), idle_contexts(other)) == (1, 0)
    assert idle_contexts(card) == 0
