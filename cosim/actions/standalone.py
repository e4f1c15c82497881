"""FMUs to take to other tools: of any model, of one patient, or of a cohort."""

import filecmp
import re
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cosim.clock import DAY_MIN
from cosim.equations.document import EquationsFile
from cosim.errors import InputError
from cosim.files.output import atomic_path, refuse_existing
from cosim.files.paths import SBML
from cosim.models.catalog import BUILT_IN, equations_path, find_modelica, load_model
from cosim.models.model import Model
from cosim.toolchain.build import build_source
from cosim.toolchain.source import LIBRARY_NAME, Source
from cosim.toolchain.translate import cached_equations

if TYPE_CHECKING:
    from cosim.cohorts.cohort import Cohort

_ELEMENT = re.compile(r"([\w.]+)\[\d+\]")


def export_fmu(
    model: str | Path,
    *,
    class_name: str | None = None,
    out: Path | None = None,
    patient: str | None = None,
    cohort: str | None = None,
    seed: int = 0,
    portable: bool = False,
    fmi: int = 2,
) -> Path:
    """Build an FMU and return its path: `out`, or else its place in the cache.

    `model` is a built-in name, a class of GlucoFMU, a Modelica file or a package's folder. It need
    not be a patient. With `patient`, that patient's values become the FMU's start values; the name
    is looked up in `cohort` (drawn with `seed`) if there is one. With `cohort` alone, `out` gets a
    parameter set for each patient, and may be an .ssp. Nothing is overwritten.
    """
    name, is_whole_cohort = str(model).strip(), cohort is not None and patient is None
    suffix = out.suffix.lower() if out else ".fmu"
    if suffix != ".fmu" and not (suffix == ".ssp" and is_whole_cohort):
        raise InputError(f"The output {out} must end in .fmu, or in .ssp for a whole --cohort.")
    if is_whole_cohort and out is None:
        raise InputError("A whole cohort needs --out. Or name one patient of it with --patient.")
    if fmi not in (2, 3):
        raise InputError(f"There is no FMI {fmi} to build. Give 2 or 3.")
    if fmi == 3 and not portable:
        raise InputError("OpenModelica writes only FMI 2. Add --portable for FMI 3.")
    if (fmi, suffix) == (3, ".ssp"):
        raise InputError("An SSP 1.0 package holds FMI 2. Use --fmi 2, or write an .fmu.")
    if name.lower().endswith(".fmu"):
        raise InputError(f"{name} is built already. Give a built-in model or a .mo file.")
    if name.lower().endswith(SBML):
        raise InputError(
            f"{name} is SBML. Build its translation, the .mo file that "
            f"`glucofmu inspect {name} --ports MAP` names."
        )
    if class_name and name.lower() in BUILT_IN:
        raise InputError(
            f"--class chooses within a .mo file, and {name} is built in. Leave it out."
        )

    target = _Target(name, class_name, fmi if portable else None)
    if out is not None and is_whole_cohort:
        _write_cohort(target, cohort, seed, out)
        return out
    built = target.build() if patient is None else _patient_fmu(target, patient, cohort, seed)
    if out is None:
        return built
    if not (out.is_file() and filecmp.cmp(built, out, shallow=False)):
        refuse_existing(out)
        with atomic_path(out) as partial:
            shutil.copyfile(built, partial)
    return out


@dataclass(frozen=True)
class _Target:
    name: str
    class_name: str | None
    portable_fmi: int | None  # None for OpenModelica's FMU.

    @property
    def source(self) -> Source:
        if self.name.startswith(f"{LIBRARY_NAME}.") and not Path(self.name).exists():
            return Source(self.name)
        return find_modelica(self.name, self.class_name).source

    @property
    def equations(self) -> EquationsFile:
        name = self.name.lower()
        path = equations_path(name) if name in BUILT_IN else cached_equations(self.source)
        return EquationsFile.read(path)

    def build(self, values: Mapping[str, float] = {}, note: str = "") -> Path:
        """Only a portable FMU takes `values` and a `note`."""
        if self.portable_fmi:
            from cosim.portable.build import build_portable

            return build_portable(self.equations, fmi=self.portable_fmi, values=values, note=note)
        if self.name.lower() in BUILT_IN:
            return load_model(self.name).binary.ensure()
        return build_source(self.source)


def _patient_fmu(target: _Target, patient: str, cohort: str | None, seed: int) -> Path:
    from cosim.cohorts.catalog import load_patient

    model, base = load_model(target.name, class_name=target.class_name), target.source
    one = load_patient(model, patient, cohort, seed)
    values = {parameter: float(column[0]) for parameter, column in one.parameters.items()}
    lines = [f"Patient: {one.names[0]}", *_origin(model, base, one), "", "Therapy profile"]
    lines += [f"{field} = {column[0]:.6g}" for field, column in asdict(one.profile).items()]
    note = "\n".join(lines) + "\n"
    if target.portable_fmi:
        return target.build(values, note)
    changes = ",\n    ".join(_modifiers(model, values))
    label = re.sub(r"\W", "_", one.names[0], flags=re.ASCII)[:40]
    variant_name = f"{base.class_name.rpartition('.')[2]}_{label}"
    variant = (
        f'model {variant_name} "The patient {label} of {base.class_name}"\n'
        f"  extends {base.class_name}(\n    {changes});\nend {variant_name};\n"
    )
    return build_source(replace(base, class_name=variant_name, variant=variant), note=note)


def _origin(model: Model, source: Source, cohort: "Cohort") -> list[str]:
    from cosim.cohorts.populations import origins_of

    lines = [f"Model: {source.class_name}", "Time is in seconds."]
    for origin in origins_of(model, cohort):
        lines += [f"Source of the values: {origin.source}", f"Licence: {origin.licence}"]
    return lines


def _write_cohort(target: _Target, spec: str | None, seed: int, out: Path) -> None:
    """Each set holds the inputs' starts too, so that every patient is at rest as it comes."""
    from cosim.cohorts.catalog import load_cohort
    from cosim.fmu.description import read_fmu
    from cosim.systems.package import write_package, write_parameter_sets
    from cosim.systems.structure import Component, Connector, Pin, System
    from cosim.toolchain.starts import InputStarts

    refuse_existing(out)
    model = load_model(target.name, class_name=target.class_name)
    cohort, fmu = load_cohort(model, spec, seed), read_fmu(target.build())
    columns = {
        **cohort.parameters,
        **InputStarts(target.equations).values(cohort.parameters, len(cohort)),
    }
    patients = [
        (name, {"patient": {key: float(column[row]) for key, column in columns.items()}})
        for row, name in enumerate(cohort.names)
    ]
    pins = [Pin("patient", port) for port in fmu.with_causality("input", "output")]
    system = System(
        path=out,
        components={"patient": Component(fmu=fmu, values=patients[0][1]["patient"])},
        connectors={str(pin): Connector(pin) for pin in pins},
        step_s=60.0,
        stop_s=60.0 * DAY_MIN,
    )
    notes = _origin(model, target.source, cohort)
    if out.suffix.lower() == ".ssp":
        write_package(system, out, notes, patients)
        return
    with atomic_path(out) as partial:
        shutil.copyfile(fmu.path, partial)
        with zipfile.ZipFile(partial, "a", zipfile.ZIP_DEFLATED) as archive:
            write_parameter_sets(archive, system, patients)
            archive.writestr("documentation/patient.txt", "\n".join(notes) + "\n")


def _modifiers(model: Model, values: Mapping[str, float]) -> list[str]:
    """Only the compiler's own names and our own numbers become Modelica text."""
    assert model.equations_file
    variables = EquationsFile.read(model.equations_file).variables

    def literal(name: str) -> str:
        value = values.get(name, model.parameters[name].default)
        if variables[name].type == "Boolean":
            return "true" if value else "false"
        return str(int(value)) if value.is_integer() and abs(value) < 1e9 else repr(value)

    texts = {}
    for name, value in values.items():
        if value == model.parameters[name].default:
            continue
        if element := _ELEMENT.fullmatch(name):  # Modelica changes a vector only as a whole.
            items = (literal(n) for n in model.parameters if n.startswith(f"{element[1]}["))
            texts[element[1]] = "{" + ", ".join(items) + "}"
        else:
            texts[name] = literal(name)
    return [f"{name}={text}" for name, text in texts.items()]
