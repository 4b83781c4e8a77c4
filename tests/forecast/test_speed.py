from launcher.forecast.speed import Bandwidths, Traffic, learn_bandwidths


def test_one_reply_on_a_busy_machine_does_not_set_every_model_s_speed():
    traffic = Traffic(ram=10**9)
    disturbed, usual = (traffic, 2.0), (traffic, 30.0)
    assert learn_bandwidths([disturbed]) == Bandwidths()
    assert learn_bandwidths([disturbed, usual, usual]) == Bandwidths(ram=30e9)
