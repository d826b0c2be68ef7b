from somebus_sim.engines.kernel.random_streams import derived_key, draw


def test_draws_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [derived_key(1234567, position) for position in range(3)] == published
    assert draw(1234567, 2) == (published[2] >> 11) / 2**53
