import pytest

from cosim.errors import InputError
from cosim.systems.simulate import simulate_system
from cosim.systems.ssd import read_system
from tests.cosim.fmu import strict
from tests.cosim.systems.wiring import (
    bindings,
    component,
    connection,
    connectors,
    device,
    inline,
    pack,
    parameter_set,
    system,
    write_ssd,
)

LINEAR = '<ssc:LinearTransformation factor="2" offset="5"/>'
UNITS = """<ssd:Units>
  <ssc:Unit name="degC"><ssc:BaseUnit K="1" offset="273.15"/></ssc:Unit>
  <ssc:Unit name="degF">
    <ssc:BaseUnit K="1" factor="0.5555555555555556" offset="255.3722222222222"/>
  </ssc:Unit>
  <ssc:Unit name="U/h"><ssc:BaseUnit/></ssc:Unit>
  <ssc:Unit name="mU/min"><ssc:BaseUnit/></ssc:Unit>
  <ssc:Unit name="U"><ssc:BaseUnit/></ssc:Unit>
</ssd:Units>"""


def last_row(path):
    return simulate_system(path, seconds=1, step_s=1).signals.iloc[-1]


def pair(folder, source_unit="", target_unit="", *wire):
    source = component("a", "gain.fmu", connectors(y=f"output {source_unit}"), c=100.0)
    target = component("b", "gain.fmu", connectors(u=f"input {target_unit}", y="output"))
    return write_ssd(folder, [source, target], [("a.y", "b.u", *wire)], after=UNITS)


@pytest.mark.parametrize(
    ("units", "wire", "expected"),
    [
        (("degC", "degF"), (), 212),
        (("U/h", "mU/min"), (), 100_000 / 60),
        (("g/min", "kg/h"), (), 6),
        (("degC", ""), (), 100),
        (("degC", "degF"), (LINEAR,), 2 * 212 + 5),
        (("degC", "kg"), (LINEAR, 'suppressUnitConversion="true"'), 205),
    ],
)
def test_units_are_converted_and_then_the_transformation_is_applied(folder, units, wire, expected):
    row = last_row(pair(folder, *units, *wire))
    assert (row["a.y"], row["b.u"], row["b.y"]) == pytest.approx((100, expected, expected))


def test_the_fmus_own_units_count_and_a_ports_name_relates_moles_to_grams(tmp_path):
    strict.write_fmu(tmp_path, names=("insulin", "carbs", "G"), units=("", "g/min", "mmol/h"))
    parts = [component(name, "strict.fmu") for name in "ab"]
    row = last_row(write_ssd(tmp_path, parts, [("a.G", "b.carbs")]))
    assert row["b.carbs"] == pytest.approx(6e-3 * 180.16 / 60)


def test_the_kinds_of_its_ends_give_a_connection_its_direction(folder):
    parts = [component("a", "gain.fmu", c=3.0), component("b", "gain.fmu")]
    assert last_row(write_ssd(folder, parts, [("b.u", "a.y", LINEAR)]))["b.y"] == 11


def test_integers_booleans_and_strings_are_bound_and_mapped(folder):
    tag = "ssc:{0}MappingTransformation"
    mapping = f'<{tag}><ssc:MapEntry source="{{1}}" target="{{2}}"/></{tag}>'
    parts = [component("a", "gain.fmu", shift=4, forced=True, label="named")]
    parts += [component(name, "gain.fmu") for name in "bc"]
    wires = [
        ("a.modeOut", "b.mode", mapping.format("Integer", 4, 9)),
        ("a.modeOut", "c.mode", mapping.format("Integer", 5, 9)),
        ("a.flagOut", "b.flag", mapping.format("Boolean", "true", "false")),
        ("a.flagOut", "c.flag"),
    ]
    row = last_row(write_ssd(folder, parts, wires))
    assert row[["b.modeOut", "c.modeOut", "b.flagOut", "c.flagOut"]].tolist() == [9, 4, 0, 1]
    assert row[["a.isNamed", "b.isNamed"]].tolist() == [1, 0]


def test_later_and_higher_bindings_win(folder, tmp_path):
    (folder / "my values.ssv").write_text(parameter_set({"c": 2.0, "k": 5.0, "u": 1.0}))
    from_file = '<ssd:ParameterBinding source="my%20values.ssv"/>'
    parts = [component(n, "gain.fmu", bindings(inline({"c": 1.0}), from_file)) for n in "abc"]
    on_top = bindings(inline({"b.c": 3.0}), inline({"c": 4.0}).replace(">", ' prefix="c.">', 1))
    path = write_ssd(folder, parts, inner=on_top)
    for source in (path, folder, pack(folder, tmp_path / "packed.ssp")):
        assert last_row(source)[["a.y", "b.y", "c.y"]].tolist() == [7, 8, 9]


def test_a_mapping_renames_converts_and_transforms_and_leaves_out_the_rest(folder):
    entries = f'<ssm:MappingEntry source="load" target="mass">{LINEAR}</ssm:MappingEntry>'
    content = f"<ssm:ParameterMapping>{entries}</ssm:ParameterMapping>"
    mapping = f"<ssd:ParameterMapping>{content}</ssd:ParameterMapping>"
    values = inline({"load": (1500.0, "g"), "k": 7.0})
    binding = values.replace("</ssd:ParameterBinding>", f"{mapping}</ssd:ParameterBinding>")
    path = write_ssd(folder, [component("a", "integrator.fmu", bindings(binding))])
    assert read_system(path).components["a"].values == {"mass": 8}


def test_a_binding_that_names_nothing_is_passed_over_with_a_note(folder):
    path = write_ssd(folder, [component("a", "integrator.fmu", Mass=2.0)])
    assert "a.Mass. Did you mean 'a.mass'?" in read_system(path).notes[0]


def test_a_calculated_parameter_sets_a_parameter_at_the_start(folder):
    parts = [component("b", "integrator.fmu"), component("a", "integrator.fmu", mass=3.0)]
    assert last_row(write_ssd(folder, parts, [("a.twiceMass", "b.y0")]))["b.y"] == 6


def test_values_pass_through_nested_systems_and_files(folder):
    ports = connectors(put="input", got="output", gain="parameter")
    inside = [component("g", "gain.fmu")], [("put", "g.u"), ("g.y", "got", LINEAR), ("gain", "g.k")]
    write_ssd(folder, *inside, ports, name="part.ssd")
    parts = [system(*inside, ports, name="first"), component("second", "part.ssd", gain=10.0)]
    wires = [("level", "first.put"), ("first.got", "second.put"), ("second.got", "result")]
    own = connectors(level="input", result="output") + bindings(inline({"level": 3.0}))
    row = last_row(write_ssd(folder, parts, wires, own))
    assert row[["level", "first.got", "second.g.y", "result"]].tolist() == [3, 11, 110, 225]


def test_a_signal_dictionary_carries_a_value_between_its_references(folder):
    def reference(name):
        tag = "ssd:SignalDictionaryReference"
        return f'<{tag} name="{name}" dictionary="bus">{connectors(s="inout")}</{tag}>'

    parts = [component("a", "gain.fmu", c=4.0), component("b", "gain.fmu"), *map(reference, "pq")]
    bus = '<ssd:SignalDictionaries><ssd:SignalDictionary name="bus"/></ssd:SignalDictionaries>'
    assert last_row(write_ssd(folder, parts, [("p.s", "a.y"), ("b.u", "q.s")], bus))["b.y"] == 4


def test_a_dictionarys_entry_and_each_reference_have_their_own_unit(folder):
    def reference(name, text):
        tag = "ssd:SignalDictionaryReference"
        return f'<{tag} name="{name}" dictionary="bus">{connectors(s=text)}</{tag}>'

    entry = '<DictionaryEntry name="s"><Real unit="kg"/></DictionaryEntry>'
    (folder / "bus.ssb").write_text(f"<SignalDictionary>{entry}</SignalDictionary>")
    bus = '<SignalDictionaries><SignalDictionary name="bus" source="bus.ssb"/></SignalDictionaries>'
    parts = [component("a", "gain.fmu", c=4.0), component("b", "gain.fmu")]
    parts += [reference("p", "input"), reference("q", "output g")]
    assert last_row(write_ssd(folder, parts, [("p.s", "a.y"), ("b.u", "q.s")], bus))["b.y"] == 4000


def test_a_systems_input_has_the_unit_of_what_it_feeds(folder):
    inside = [component("g", "gain.fmu", connectors(u="input degF", y="output"))], [("put", "g.u")]
    parts = [
        component("a", "gain.fmu", connectors(y="output degC"), c=100.0),
        system(*inside, connectors(put="input"), name="part"),
    ]
    path = write_ssd(folder, parts, [("a.y", "part.put", LINEAR)], after=UNITS)
    assert last_row(path)["part.g.y"] == pytest.approx(2 * 212 + 5)


def test_an_input_that_feeds_two_units_needs_its_own(folder):
    parts = [component(unit, "gain.fmu", connectors(u=f"input {unit}")) for unit in ("g", "kg")]
    wires = [("put", "g.u"), ("put", "kg.u")]
    with pytest.raises(InputError, match="put has no unit, but feeds connectors in g and kg"):
        read_system(write_ssd(folder, parts, wires, connectors(put="input")))


def test_an_fmus_definition_of_a_unit_comes_before_a_reading_of_its_name(tmp_path):
    units = "".join(
        f'<Unit name="{name}"><BaseUnit kg="1" factor="{factor}"/></Unit>'
        for name, factor in (("Mg", 1000), ("kg", 1))
    )
    text = strict.description(units=("", "kg", "Mg"))
    text = text.replace("<ModelV", f"<UnitDefinitions>{units}</UnitDefinitions><ModelV")
    strict.write_fmu(tmp_path, files={"modelDescription.xml": text})
    path = write_ssd(tmp_path, [component(n, "strict.fmu") for n in "ab"], [("a.G", "b.meal")])
    assert read_system(path).links[0].transform[0].factor == 1000


def values_of(folder, parts, *more):
    found = read_system(write_ssd(folder, parts, *more)).components
    return {name: each.values for name, each in found.items()}


def test_a_binding_is_converted_to_the_connectors_unit_if_the_fmu_has_none(folder):
    part = component("a", "gain.fmu", connectors(c="parameter kg"), c=(1500.0, "g"))
    assert values_of(folder, [part]) == {"a": {"c": 1.5}}


def test_an_fmus_own_binding_reaches_no_other_component(folder):
    parts = [component("a.b", "gain.fmu"), component("a", "gain.fmu", **{"b.k": 3.0})]
    assert values_of(folder, parts) == {"a.b": {}, "a": {}}


def test_a_text_may_stand_in_a_child_and_a_number_may_be_infinite(folder):
    part = component("a", "gain.fmu", label="named", c=1.5).replace("1.5", "-INF")
    part = part.replace('value="named" />', '><ssv:Value value="named"/></ssv:String>')
    assert values_of(folder, [part]) == {"a": {"label": "named", "c": float("-inf")}}


def test_a_binding_may_lie_inside_a_nested_package(folder, tmp_path):
    write_ssd(folder, [component("g", "gain.fmu")])
    for place, gain in ((folder, 2.0), (tmp_path, 3.0)):
        (place / "set.ssv").write_text(parameter_set({"g.k": gain}))
    pack(folder, tmp_path / "part.ssp")
    bound = bindings('<ssd:ParameterBinding source="set.ssv" sourceBase="component"/>')
    assert values_of(tmp_path, [component("part", "part.ssp", bound)]) == {"part.g": {"k": 2}}


def test_a_component_may_be_another_copy_of_a_system_in_the_file(folder):
    first = system([component("g", "gain.fmu", k=2.0)], name="a").replace(">", ' id="one">', 1)
    second = component("b", "#one", **{"g.c": 1.0})
    assert values_of(folder, [first, second]) == {"a.g": {"k": 2}, "b.g": {"k": 2, "c": 1}}


def test_kinds_of_connector_that_came_with_ssp_2(folder):
    array = '<ssd:Connector name="v" kind="output"><ssc:Float64/><ssc:Dimension/></ssd:Connector>'
    own = connectors(y="constant").replace("</ssd:Connectors>", f"{array}</ssd:Connectors>")
    parts = [component("a", "gain.fmu", own, c=2.0), component("b", "gain.fmu", k=3.0)]
    wires = [("a.y", "b.c"), ("b.u", "put")]
    top = connectors(put="unspecified") + bindings(inline({"put": 10.0}))
    assert last_row(write_ssd(folder, parts, wires, top))["b.y"] == 32


def test_a_systems_input_cannot_drive_a_parameter(folder):
    with pytest.raises(InputError, match=r"the input put is connected to a\.k, a parameter"):
        values_of(folder, [component("a", "gain.fmu")], [("put", "a.k")], connectors(put="input"))


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("ssd:", "").replace("ssc:", "").replace("ssv:", "").encode(),
        lambda text: b'\xef\xbb\xbf<?xml version="1.0"?>\r\n' + text.encode(),
        lambda text: f'\n  <?xml version="1.0"?><!-- mine -->{text}'.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"gain.fmu', '".\\gain.fmu').encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(folder, respell):
    path = pair(folder, "degC", "degF", LINEAR)
    clean = read_system(path)
    path.write_bytes(respell(path.read_text()))
    assert read_system(path).links == clean.links
    assert read_system(path).components["a"].values == {"c": 100}


A, B = component("a", "gain.fmu"), component("b", "integrator.fmu")


@pytest.mark.parametrize(
    ("parts", "wires", "message"),
    [
        ([A, B], [("a.y", "c.u")], "from a.y to c.u: there is no element 'c'"),
        ([A, B], [("a.y", "b.uu")], "'b' has no connector 'uu'. Did you mean 'u'"),
        ([A, B], [("a.y", "out")], "the system has no connector 'out'"),
        ([A, B], [("a.y", "b.y")], "joins two outputs"),
        ([A, B], [("a.y", "b.u"), ("a.clock", "b.u")], "b.u is driven by both a.y and a.clock"),
        ([A, B], [("a.y", "b.k")], "b.k, a parameter, which cannot follow it"),
        ([A, B], [("a.label", "b.u")], "carries a string"),
        ([A, B], ['<ssd:Connection startElement="a"/>'], "has no 'startConnector'"),
        ([A, A], [], "two elements are named 'a'"),
        ([], [], "no components"),
        ([component("a", "gone.fmu")], [], "component 'a' needs 'gone.fmu', but there is no such"),
        ([component("a", "#b")], [], "no <System> has that id"),
        ([component("a", "gain.fmu", shift=1.5)], [], "a.shift is set to 1.5, but must be a whole"),
        ([component("a", "")], [], "'a' has no source"),
        ([component("a", "https://example.org/a.fmu")], [], "Copy that file here"),
        ([component("a", "SystemStructure.ssd")], [], "contains itself"),
        ([component("b", "integrator.fmu", k=11.0)], [], "b.k is set to 11, but must be from -10"),
        ([component("b", "integrator.fmu", twiceMass=1.0)], [], "calculated by its FMU"),
        ([component("b", "integrator.fmu", mass=(1.0, "s"))], [], "given in 's' but declared in"),
        ([component("b", "integrator.fmu", k=1.5).replace("1.5", "1,5")], [], "a decimal point"),
        ([A, B], [connection("a.y", "b.u", LINEAR.replace("2", "nan"))], "a finite number"),
    ],
)
def test_a_faulty_system_gives_one_message_that_names_the_file(folder, parts, wires, message):
    with pytest.raises(InputError, match=f"SystemStructure.ssd.*{message}"):
        read_system(write_ssd(folder, parts, wires))


@pytest.mark.parametrize("units", [("mg/dL", "U/min"), ("degC", "kg"), ("U", "U/h"), ("ft", "yd")])
def test_incompatible_units_are_refused(folder, units):
    message = "a.y is in '{}' and b.u in '{}': the units are incompatible".format(*units)
    with pytest.raises(InputError, match=message):
        read_system(pair(folder, *units))


def test_insulin_is_not_converted_into_carbohydrate(tmp_path):
    parts = [component("pump", device("Pump")), component("body", "strict.fmu")]
    for name in ("carbs", "meal"):
        strict.write_fmu(tmp_path, names=("u", name, "G"), units=("", "g/min", ""))
        with pytest.raises(InputError, match="incompatible"):
            read_system(write_ssd(tmp_path, parts, [("pump.insulin", f"body.{name}")]))


@pytest.mark.parametrize("name", ["SystemStructure.ssd", "values.ssv"])
def test_xml_with_entities_is_refused(folder, name):
    (folder / "values.ssv").write_text(parameter_set({"c": 2.0}))
    from_file = bindings('<ssd:ParameterBinding source="values.ssv"/>')
    path = write_ssd(folder, [component("a", "gain.fmu", from_file)])
    (folder / name).write_text('<!DOCTYPE x [<!ENTITY e "ee">]>' + (folder / name).read_text())
    with pytest.raises(InputError, match=f"{name}.* declares XML entities"):
        read_system(path)


def test_a_package_reaches_nothing_outside_itself(folder, tmp_path):
    write_ssd(folder, [component("a", folder / "gain.fmu")])
    with pytest.raises(InputError, match="outside the package"):
        read_system(pack(folder, tmp_path / "packed.ssp"))


def test_files_that_are_no_system_are_refused(folder, tmp_path):
    (tmp_path / "cut.ssd").write_text("<a><b></a>")
    (tmp_path / "junk.ssp").write_text("junk")
    for path, message in (
        (tmp_path / "cut.ssd", "not well-formed XML"),
        (tmp_path / "junk.ssp", "not a readable zip"),
        (tmp_path / "gone.ssp", "Cannot open"),
        (pack(folder, tmp_path / "bare.ssp"), "needs 'SystemStructure.ssd'"),
        (tmp_path / "notes.txt", "not a system"),
    ):
        with pytest.raises(InputError, match=message):
            read_system(path)
