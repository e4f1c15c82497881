import ctypes
import math
from contextlib import closing, suppress

import pytest

from cosim.errors import InputError
from cosim.fmu.calls import CallError, Selection
from cosim.fmu.description import read_fmu
from cosim.fmu.library import Library
from tests.cosim.fmu.strict import CS, FAULTS, ME, write_fmu

ROUTES = [(2, CS, "fmpy"), (2, ME, "fmpy"), (3, CS, "fmpy"), (3, ME, "fmpy")]
ROUTES += [(2, CS, "pyfmi"), (2, ME, "pyfmi"), (3, ME, "pyfmi")]


@pytest.fixture
def library(request, tmp_path):
    version, interface, runner = request.param
    fmu = read_fmu(write_fmu(tmp_path, version, interfaces=(CS, ME)))
    with closing(Library(fmu, interface, runner)) as library:
        yield library


def on(routes):
    return pytest.mark.parametrize("library", routes, indirect=True, ids=str)


def select(library, *names):
    return Selection(library.fmu.variable(name) for name in names)


def started(library, **values):
    instance = library.instantiate()
    instance.start(values)
    instance.finish_start()
    return instance


@on(ROUTES)
def test_coupled_values_can_be_exchanged_during_initialisation(library):
    instance = library.instantiate()
    instance.start({"G0": 8.0, "meal": 100.0, "doubled": 1.0})
    with library:
        instance.set(select(library, "u_sc"), [10.0])
        values = instance.get(select(library, "G", "slope", "doubled"))
    assert values == pytest.approx([8.0, 2 * 0.01 * 100 - 0.05 * 10, 1.0])


@on(ROUTES)
def test_starting_again_forgets_the_last_run(library):
    instance = started(library, G0=9.0, meal=100.0)
    with library:
        instance.step(0.0, 0.5)
        instance.start({})
        instance.finish_start()
        instance.step(0.0, 0.5)
        assert instance.get(select(library, "G", "meal")) == pytest.approx([6.0, 0.0])


@on([route for route in ROUTES if ME in route])
@pytest.mark.parametrize("size", [0.1, 0.25, 3.0])
def test_model_exchange_locates_state_and_time_events(library, size):
    instance = started(library, meal=100.0, limit=6.5, dawn=3.0)
    with library:
        for k in range(round(3 / size)):
            instance.step(k * size, size)
        glucose, crossed = instance.get(select(library, "G", "crossed"))
    # G = 8 - 2 exp(-t/2), plus the jump at time 1 decaying at the same rate.
    assert crossed == pytest.approx(-2 * math.log(0.75), abs=1e-5)
    assert glucose == pytest.approx(8 - 2 * math.exp(-1.5) + 3 * math.exp(-1), abs=1e-5)


@on([route for route in ROUTES if CS in route])
def test_the_strict_fmu_does_catch_forbidden_calls(library):
    reader, jumper, meddler = (started(library) for _ in range(3))
    with library:
        reader.set(select(library, "meal"), [1.0])
        with pytest.raises(CallError, match="a get follows a set"):
            reader.get(select(library, "G"))
        with pytest.raises(CallError, match="does not begin where the last ended"):
            jumper.step(1.0, 1.0)
        with pytest.raises(CallError, match="fixed parameter"):
            meddler.set(select(library, "k"), [1.0])


# PyFMI's Model Exchange takes a warning for a failure.
@on([route for route in ROUTES if route[1:] != (ME, "pyfmi")])
def test_a_warning_goes_on_and_nothing_is_printed(library, capfd):
    instance = started(library, meal=100.0, fault=FAULTS.index("chatter"))
    with library:
        instance.step(0.0, 0.5)
        assert instance.get(select(library, "G"))[0] > 6
    assert capfd.readouterr() == ("", "")


@on(ROUTES)
@pytest.mark.parametrize("fault", ["fail", "discard", "end"])
def test_a_step_that_did_not_succeed_is_an_error(library, fault):
    instance = started(library, meal=100.0, fault=FAULTS.index(fault))
    with pytest.raises(CallError), library:
        instance.step(0.0, 0.5)


@on(ROUTES)
@pytest.mark.parametrize("fault", ["sound", "fail"])
def test_closing_makes_no_forbidden_call(library, fault):
    instance = started(library, meal=100.0, fault=FAULTS.index(fault))
    with suppress(CallError), library:
        instance.step(0.0, 0.5)
    binary = ctypes.CDLL(str(library.unpack() / library.fmu.binary(library.interface)))
    refusals = ctypes.c_int.in_dll(binary, "refusals")
    before = refusals.value
    library.close()
    assert refusals.value == before


@pytest.mark.parametrize(("version", "interface", "runner"), ROUTES)
@pytest.mark.parametrize("saves", [False, True])
def test_an_fmu_that_may_be_restored_is_not_promised_otherwise(
    tmp_path, version, interface, runner, saves
):
    state = "FMUstate" if version == 2 else "FMUState"
    flags = f'canGetAndSet{state}="true" canSerialize{state}="true"' * saves
    fmu = read_fmu(write_fmu(tmp_path, version, interfaces=(interface,), attributes=flags))
    with closing(Library(fmu, interface, runner)) as library:
        binary = ctypes.CDLL(str(library.unpack() / fmu.binary(interface)))
        (never_returns := ctypes.c_int.in_dll(binary, "never_returns")).value = -1
        with library:
            started(library).step(0.0, 0.5)
    assert never_returns.value == (not saves)


@on([route for route in ROUTES if ME in route])
def test_an_event_that_never_settles_is_an_error(library):
    with pytest.raises(CallError, match="never settled"):
        started(library, fault=FAULTS.index("restless"))


@on(ROUTES[:1])
def test_a_fraction_is_not_rounded_into_a_boolean(library):
    with pytest.raises(InputError, match=r"'doubled' is of type Boolean, so it cannot be 0\.5"):
        started(library, doubled=0.5)
    doubled = library.fmu.variable("doubled")
    assert (doubled.minimum, doubled.maximum) == (0, 1)


@on(ROUTES)
def test_a_failure_quotes_the_fmu_without_the_library_s_prefixes(library):
    with pytest.raises(CallError, match="It said: exit_initialization: there is no steady state"):
        started(library, k=-1.0)
