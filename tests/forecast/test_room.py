from hypothesis import given
from hypothesis import strategies as st

from launcher.common.units import GIB, MIB
from launcher.forecast.machine.machine import DRIVER_ALLOWANCE, Card, Machine
from launcher.forecast.memory.ledger import Holding, find_opening, held
from launcher.forecast.memory.room import RAM, Demand
from launcher.hardware.types import Ram
from launcher.models.tuning import Tuning
from tests.forecast.test_fit import footprint, machine

SMALL, LARGE = footprint(dense=50 * MIB), footprint()  # 3.2 and 9 GiB on a card


def load_all(where, *models, tuning=Tuning()):  # noqa: B008
    holdings = []
    for number, model in enumerate(models):
        demand = Demand(model, 4096, where, tuning)
        opening = find_opening(demand, holdings, 16)
        holdings = [holding for holding in holdings if holding not in opening.leaving]
        holdings.append(Holding(str(number), str(number), opening.claim, last_used=number))
        assert all(size <= demand.capacity[device] for device, size in held(holdings).items())
    return {holding.name: holding.claim.keys() - {RAM} for holding in holdings}


def test_models_share_a_card_and_each_pays_for_its_own_driver_context():
    claim = Demand(SMALL, 4096, machine(12 * GIB), Tuning()).claim_in(
        {RAM: 20 * GIB, "G0": 12 * GIB}
    )
    assert claim["G0"] == 2400 * MIB + 640 * MIB + 200 * MIB + DRIVER_ALLOWANCE
    assert list(load_all(machine(12 * GIB), *[SMALL] * 4)) == ["1", "2", "3"]


def test_a_model_is_not_spilled_beside_an_idle_one():
    assert list(load_all(machine(12 * GIB), SMALL, LARGE)) == ["1"]


def test_one_that_spills_even_alone_gets_the_whole_card():
    assert list(load_all(machine(8 * GIB), SMALL, LARGE)) == ["1"]


def test_a_second_card_takes_the_second_model():
    assert load_all(machine(12 * GIB, 12 * GIB), LARGE, LARGE) == {"0": {"G1"}, "1": {"G0"}}


def test_a_chosen_card_is_cleared_although_another_is_free():
    assert load_all(machine(12 * GIB, 12 * GIB), LARGE, LARGE, tuning=Tuning(device="G0")) == {
        "1": {"G0"}
    }


def test_an_integrated_gpu_s_memory_is_counted_as_ram():
    card = Card(name="APU", label="APU", total=32 * GIB, free=16 * GIB, unified=True)
    assert list(load_all(Machine("linux", Ram(32 * GIB, 16 * GIB), (card,)), LARGE, LARGE)) == ["1"]


def test_all_devices_of_an_rpc_host_go_to_one_model():
    cards = tuple(
        Card(name=f"RPC{n}", label=host, total=12 * GIB, free=12 * GIB, remote=True)
        for n, host in enumerate("aab")
    )
    found = load_all(Machine("linux", Ram(32 * GIB, 24 * GIB), cards), SMALL, SMALL)
    assert found == {"0": {"RPC0", "RPC1"}, "1": {"RPC2"}}


@given(
    st.lists(st.one_of(st.none(), st.integers(0, 24)), max_size=2),
    st.integers(1, 32),
    st.lists(st.integers(10, 900), min_size=1, max_size=5),
    st.sampled_from([Tuning(), Tuning(gpu_layers=99), Tuning(device="cpu")]),
)
def test_any_model_gets_in_on_any_machine_and_nothing_is_overdrawn(cards, ram, layers, tuning):
    where = machine(*(size and size * GIB for size in cards), ram=Ram(32 * GIB, ram * GIB))
    found = load_all(where, *(footprint(dense=size * MIB) for size in layers), tuning=tuning)
    assert str(len(layers) - 1) in found


def test_an_integrated_gpu_s_carve_out_takes_no_ram_and_is_given_out_once():
    card = Card(
        name="G0", label="APU", total=20 * GIB, free=12 * GIB, unified=True, carve_out=4 * GIB
    )
    demand = Demand(
        footprint(60 * MIB), 4096, Machine("linux", Ram(12 * GIB, 8 * GIB), (card,)), Tuning()
    )
    first = demand.claim_in(demand.capacity)
    second = demand.claim_in({name: size - first[name] for name, size in demand.capacity.items()})
    assert first["RAM"] == 400 * MIB < 3 * GIB < second["RAM"]
