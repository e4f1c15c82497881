"""Runs an exported package in other co-simulation masters, each recording as it goes."""

import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

STEP_S = 60


def unpacked(package: Path, folder: Path) -> Path:
    with zipfile.ZipFile(package) as archive:
        archive.extractall(folder)
    return folder


def in_libcosim(folder: Path, n_steps: int, component: str, variable: str) -> np.ndarray:
    """Return the variable at each communication point after the start. libcosim reads the SSD."""
    from libcosimpy.CosimEnums import CosimVariableType
    from libcosimpy.CosimExecution import CosimExecution
    from libcosimpy.CosimObserver import CosimObserver

    execution = CosimExecution.from_ssp_file(str(folder))
    observer = CosimObserver.create_time_series(n_steps + 1)
    execution.add_observer(observer)
    slave = execution.slave_index_from_instance_name(component)
    (reference,) = (
        each.reference
        for each in execution.slave_variables(slave)
        if each.name.decode() == variable
    )
    observer.start_time_series(slave, reference, CosimVariableType.REAL)
    assert execution.step(n_steps)
    return np.array(observer.time_series_real_samples(slave, reference, 1, n_steps)[2])


def loaded_in_pyfmi(folder: Path) -> tuple[dict, list[tuple]]:
    """PyFMI reads no SSP, so the FMUs, values and connections are taken from the SSD here."""
    from pyfmi import load_fmu

    root = ElementTree.parse(folder / "SystemStructure.ssd")
    models = {}
    for component in root.iterfind(".//{*}Component"):
        name, source = component.get("name"), folder / component.get("source")
        model = models[name] = load_fmu(str(source), str(folder / f"{name}.log"), "CS")
        for parameter in component.iterfind(".//{*}Parameter"):
            model.set(parameter.get("name"), float(parameter[0].get("value")))
    wires = [
        (models[start], output, models[end], inlet)
        for each in root.iterfind(".//{*}Connection")
        for start, output, end, inlet in [
            [
                each.get(f"{side}{part}")
                for side in ("start", "end")
                for part in ("Element", "Connector")
            ]
        ]
    ]
    return models, wires


def in_pyfmi(models: dict, wires: list[tuple], n_steps: int) -> dict:
    """Return each model's results. They hold the connected variables and `plasmaGlucose`."""
    from pyfmi import Master

    master = Master(list(models.values()), wires)
    options = master.simulate_options()
    options |= {"step_size": STEP_S, "block_initialization": True, "result_handling": "memory"}
    options["filter"] = {
        model: ["plasmaGlucose", *(w[i + 1] for w in wires for i in (0, 2) if w[i] is model)]
        for model in models.values()
    }
    results = master.simulate(final_time=n_steps * STEP_S, options=options)
    return {name: results[model] for name, model in models.items()}
