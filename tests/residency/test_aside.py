"""The policy of stepping aside, on traces of readings two seconds apart."""

import random

import pytest

from launcher.common.units import GIB, MIB
from launcher.residency.policy import events as e
from launcher.residency.policy.aside import CardUse, Claimant, Contest, observe
from launcher.waits.reasons import Reason, Why
from tests.support.world import World, target

GAME, PUSHER = Claimant("listed", "game"), Claimant("pressure", "game")

GAME_STARTED = Reason(Why.PROGRAM_STARTED, "a game")


def replay(trace):
    """Of pairs of a claimant and whether the card is free. Gives the times at which it moved."""
    aside, moves = Contest(), []
    for step, (claimant, free) in enumerate(trace):
        before, aside = aside, observe(aside, claimant, free, 2.0 * step)
        if bool(before.claimant) != bool(aside.claimant):
            moves.append(2 * step)
    return moves


def test_it_leaves_at_once_for_a_listed_program_and_returns_after_a_calm():
    assert replay([(GAME, True)] * 10 + [(None, True)] * 20) == [0, 36]


def test_one_odd_reading_moves_nothing():
    assert replay([(PUSHER, False), (None, True)] * 20) == []


def test_a_launcher_that_restarts_its_game_is_one_absence():
    assert len(replay(([(GAME, True)] * 3 + [(None, True)] * 5) * 10 + [(None, True)] * 9)) == 2


def test_a_command_that_only_starts_the_game_is_waited_out():
    command = [(Claimant("command", "steam"), True)]
    assert replay([*command, (None, True)]) == [0, 2]
    assert replay(command + [(None, False)] * 50 + [(None, True)] * 20) == [0, 132]


def test_an_image_generator_that_works_in_bursts_does_not_make_it_flap():
    chance, trace = random.Random(1), []
    while len(trace) < 3600:  # two hours
        trace += [(PUSHER, False)] * chance.randint(5, 20) + [(None, True)] * chance.randint(5, 40)
    assert len(replay(trace)) <= 5


@pytest.mark.parametrize(
    ("others", "ours", "displaced", "contested"),
    [
        (7 * GIB, 8 * GIB, True, True),
        (3900 * MIB, 8 * GIB, False, True),  # the card is full, and nothing says who loses
        (3 * GIB, 4 * GIB, False, False),  # both fit
        (3 * GIB, 4 * GIB, True, False),  # evicted for being idle
        (1100 * MIB, 13 * GIB, True, False),  # too large by itself
    ],
)
def test_only_another_program_s_push_counts(others, ours, displaced, contested):
    assert CardUse(12 * GIB, others, GIB, ours, displaced).contested == contested


def test_a_busy_model_gets_a_few_seconds_and_a_later_request_loads_it_anew():
    world = World()
    world.begin(1)
    world(e.StepAside(GAME_STARTED))
    world.submit(2)
    assert [ticket.id for ticket in world.state.instances["A"].active] == [1]
    effects = world.after(6)
    (ended,) = (x for x in effects if isinstance(x, e.Resolve))
    assert (ended.id, "a game started" in ended.error.message) == (1, True)
    assert [x.save for x in effects if isinstance(x, e.Stop)] == [True]
    world.settle()
    assert (world.loads, world.state.instances["A"].active[0].id) == ("AA", 2)


def reloads(effects):
    return [effect.target.path for effect in effects if isinstance(effect, e.Reload)]


@pytest.mark.parametrize(
    ("meanwhile", "seconds", "returning"),
    [
        (e.Tick(), 5, ["A"]),
        (e.Tick(), 11, []),  # its idle time would have run out
        (e.SetBattery(True), 5, []),
        (e.Unload("A", Reason(Why.USER_UNLOADED), for_good=True), 5, []),
        (e.Unload("A", Reason(Why.ENGINE_CHANGED)), 5, ["A"]),
    ],
)
def test_after_the_game_the_models_that_are_still_wanted_return(meanwhile, seconds, returning):
    world = World()
    world.serve(1)
    world(e.StepAside(GAME_STARTED))
    world.settle()
    world(meanwhile)
    world.after(seconds)
    assert reloads(world(e.ComeBack())) == returning


def test_a_kept_model_stays_away_until_both_the_game_and_the_battery_have_ended():
    world = World()
    world.keep("A")
    world(e.StepAside(GAME_STARTED))
    world(e.SetBattery(True))
    world.settle()
    world(e.ComeBack())
    assert world.loaded == ""
    world(e.SetBattery(False))
    assert world.loaded == "A"


def test_a_model_that_got_less_of_the_card_is_loaded_anew_even_if_its_plan_comes_late():
    world = World()
    world(e.StepAside(GAME_STARTED))
    world.submit(1, wanted=target("A"), has_work=False)
    world(e.ComeBack())
    instance = world.state.instances["A"]
    effects = world.worker("A", e.Planned, None, instance.claim, True)
    assert [x.reason.code for x in effects if isinstance(x, e.Unloaded)] == [Why.CARD_FREE]
