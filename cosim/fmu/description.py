"""An FMU's archive, opened with limits, and what it says of itself. Nothing here runs its code."""

import hashlib
import math
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, TypeAlias
from zipfile import ZipFile

from filelock import FileLock

from cosim.errors import InputError, suggest
from cosim.paths import cache_dir

LIMIT_MB = 2000  # Unpacked. FMUs that carry a whole simulator reach a few hundred.
LIMIT_FILES = 50_000
_KEPT_UNUSED_S = 30 * 86400


Interface: TypeAlias = Literal["co-simulation", "model-exchange"]

OWN_TOOL = "glucofmu"  # The `generationTool` of a portable FMU.
OWN_TOLERANCE = 2e-7  # The one that it proposes, and the loosest that its solver uses.

LIMIT_XML_MB = 200
_XML = "modelDescription.xml"
_NOT_NUMBERS = ("String", "Binary", "Clock")
_RANGES = {  # A call would wrap a value outside these round, without a word.
    "Boolean": (0, 1),
    **{f"Int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16)},
    **{f"UInt{bits}": (0, 2**bits - 1 if bits < 32 else math.inf) for bits in (8, 16, 32, 64)},
}


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Yield the archive, once its listing is known to be safe to unpack."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_listing(archive, path)
            yield archive
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open {error.filename}: {error.strerror}.") from None
    # zipfile raises RuntimeError for a password and for an unknown method of compression.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a readable zip archive ({error}). "
            "It may be corrupt or cut short: copy or export it again."
        ) from None


def _check_listing(archive: zipfile.ZipFile, path: Path) -> None:
    entries = archive.infolist()
    # zipfile never writes more than an entry declares, so the listing can be believed.
    size_mb = sum(entry.file_size for entry in entries) / 1e6
    if size_mb > LIMIT_MB or len(entries) > LIMIT_FILES:
        raise InputError(
            f"{path} would unpack to {size_mb:,.0f} MB in {len(entries):,} files. "
            f"The limit is {LIMIT_MB:,} MB and {LIMIT_FILES:,} files."
        )
    for entry in entries:
        name = PureWindowsPath(entry.filename)  # It splits at both kinds of slash.
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{path} holds {entry.filename!r}, a path outside its own folder. "
                "Nothing was unpacked. Ask its maker for a clean export."
            )


def unpack(path: Path, key: str) -> Path:
    """Return a cached folder with the archive's files; `key` must change when they do.

    No temporary folder is involved, so there is none to leave behind when a run is killed.
    """
    root = cache_dir() / "unpacked"
    folder, partial = root / key, root / "partial"
    try:
        if not _is_whole(path, folder):
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / "lock"):
                if not _is_whole(path, folder):
                    _remove_unused(root)
                    _extract(path, partial)
                    shutil.rmtree(folder, ignore_errors=True)
                    partial.rename(folder)
    except OSError as error:
        raise InputError(
            f"Cannot unpack {path} into {root}: {error}. "
            "Check the file, or set GLUCOFMU_CACHE to a writable folder with room."
        ) from None
    with suppress(OSError):  # A full cache may be read-only.
        os.utime(folder)
    return folder


def _is_whole(path: Path, folder: Path) -> bool:
    """A truncated shared library would end the process with a bus error."""
    with open_archive(path) as archive:
        sizes = {entry.filename.replace("\\", "/"): entry.file_size for entry in archive.infolist()}
    try:
        return folder.is_dir() and all(
            (folder / name).stat().st_size >= size
            for name, size in sizes.items()
            if not name.startswith("sources/")
        )
    except OSError:
        return False


def _extract(path: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with open_archive(path) as archive:
            for entry in archive.infolist():
                entry.filename = entry.filename.replace("\\", "/")
                written = Path(archive.extract(entry, folder))
                if entry.external_attr >> 16 & 0o100:  # Some FMUs start a program of their own.
                    written.chmod(0o755)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _remove_unused(root: Path) -> None:
    for folder in root.iterdir():
        if folder.is_dir() and folder.stat().st_mtime < time.time() - _KEPT_UNUSED_S:
            # Renamed first, so that a kill cannot leave half a folder under a valid key.
            shutil.rmtree(root / "partial", ignore_errors=True)
            shutil.rmtree(folder.rename(root / "partial"), ignore_errors=True)


@dataclass(frozen=True, kw_only=True)
class Variable:
    name: str
    reference: int
    type: str  # As FMI spells it: "Real", "Float64", "Boolean"...
    causality: str
    unit: str
    description: str = ""
    start: float | None = None
    minimum: float = -math.inf
    maximum: float = math.inf
    items: tuple[tuple[str, int], ...] = ()  # Of an enumeration.

    @property
    def is_real(self) -> bool:
        return self.type in ("Real", "Float64", "Float32")


@dataclass(frozen=True)
class BaseUnit:
    """A unit in terms of SI: its value there is `factor * value + offset`."""

    DIMENSIONS = ("kg", "m", "s", "A", "K", "mol", "cd")  # FMI compares units without `rad`.

    powers: tuple[float, ...]
    factor: float
    offset: float

    @property
    def is_blank(self) -> bool:
        return not any(self.powers) and (self.factor, self.offset) == (1, 0)


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What an FMU declares for one interface."""

    identifier: str
    once_per_process: bool
    needs_tool: bool  # Whether another program must be there to run it.
    variable_step: bool
    internal_step: float | None  # Co-Simulation: it moves only by multiples of this.
    serializes_state: bool
    sees_every_step: bool  # Model Exchange: it must hear of each of the solver's steps.


@dataclass(frozen=True, kw_only=True, eq=False)
class Fmu:
    path: Path
    digest: str
    version: int
    token: str
    tool: str
    offers: Mapping[Interface, Offer]
    variables: Mapping[str, Variable]  # Scalar numbers and booleans only.
    # For each output, the inputs that it follows at once.
    feedthrough: Mapping[str, tuple[str, ...]]
    undeclared: frozenset[str]  # Outputs that list no dependencies, and so may follow any input.
    n_states: int
    n_indicators: int
    error_categories: tuple[str, ...]  # The log categories that explain a failure.
    files: frozenset[str]
    texts: Mapping[str, Variable]  # Scalar strings. They can be set before initialisation.
    unsupported: Mapping[str, str]  # Ports and parameters that cannot be used, and what they are.
    clocks: tuple[str, ...]
    units: Mapping[str, BaseUnit]
    step: float | None  # The communication step that it proposes, in its own unit of time.
    span: tuple[float, float | None] = (0.0, None)  # The start and stop that it proposes, likewise.

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise InputError(
                f"{self.path.name} has no scalar variable '{name}'. {suggest(name, self.variables)}"
            )
        return self.variables[name]

    @property
    def unsupported_text(self) -> str:
        """A sentence on the variables that are left out, or nothing."""
        listed = ", ".join(f"{name} ({kind})" for name, kind in self.unsupported.items())
        return listed and f"Only scalar numbers can be used, which leaves out: {listed}."

    def with_causality(self, *causalities: str) -> dict[str, Variable]:
        return {name: v for name, v in self.variables.items() if v.causality in causalities}

    @property
    def platforms(self) -> list[str]:
        """The folders under `binaries` that hold a shared library."""
        libraries = (name for name in self.files if name.endswith((".so", ".dll", ".dylib")))
        paths = (name.split("/") for name in libraries)
        return sorted({parts[1] for parts in paths if parts[0] == "binaries" and len(parts) > 2})

    def binary(self, interface: Interface) -> str:
        """Return the path, within the archive, of the shared library for this machine."""
        import fmpy

        platform = fmpy.platform if self.version == 2 else fmpy.platform_tuple
        identifier = self.offers[interface].identifier
        name = f"binaries/{platform}/{identifier}{fmpy.sharedLibraryExtension}"
        if name in self.files:
            return name
        if platform in self.platforms:
            raise InputError(f"{self.path} lacks its binary, {name}. Export it again.")
        has_sources = any(file.startswith("sources/") for file in self.files)
        raise InputError(
            f"{self.path} has no binary for this platform, {platform}. "
            f"It has {', '.join(self.platforms) or 'none at all'}. Export it for {platform}"
            + (f", or build its sources: fmpy compile {self.path.name}" if has_sources else ".")
        )


def read_fmu(path: Path) -> Fmu:
    """Describe the FMU at `path`, or raise `InputError` with what is wrong with the file."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot open the FMU {path}: {error.strerror}.") from None
    return _read(path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=32)
def _read(path: Path, _edition: object) -> Fmu:
    with open_archive(path) as archive:
        _check_xml(archive, path)
        files = frozenset(name.replace("\\", "/") for name in archive.namelist())
    from fmpy import read_model_description

    try:
        # Many FMUs that run well break some rule of the schema.
        document = read_model_description(path, validate=False)
        fmu = None if document.fmiVersion == "1.0" else _describe(document, path, files)
    except Exception as error:  # FMPy raises bare exceptions.
        raise InputError(f"{path} has a faulty {_XML}: {error}. Export it again.") from None
    if fmu is None or not fmu.offers:
        raise InputError(
            f"{path} is an FMI {document.fmiVersion} FMU of a kind that cannot run here. "
            "Export it as FMI 2 or 3, for Co-Simulation or Model Exchange."
        )
    return fmu


def _check_xml(archive: ZipFile, path: Path) -> None:
    if _XML not in archive.namelist():
        raise InputError(f"{path} is not an FMU: it has no {_XML} at its top. Export it again.")
    if archive.getinfo(_XML).file_size > LIMIT_XML_MB * 1e6:
        raise InputError(f"{path}: {_XML} is larger than the limit of {LIMIT_XML_MB} MB.")
    if b"<!ENTITY" in archive.read(_XML).replace(b"\0", b""):
        raise InputError(f"{path}: {_XML} declares XML entities, which are unsafe. Remove them.")


def _describe(document: Any, path: Path, files: frozenset[str]) -> Fmu:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    declared: dict[Interface, Any] = {
        "co-simulation": document.coSimulation,
        "model-exchange": document.modelExchange,
    }
    # FMPy lists each alias of FMI 3 as a variable, but only its original in the dependencies.
    originals = {v.name: v.alias or v for v in document.modelVariables}
    inputs = [name for name, v in originals.items() if v.causality == "input"]
    listed = {output.variable: output.dependencies for output in document.outputs}
    outputs = {name: listed[v] for name, v in originals.items() if v in listed}
    # OpenModelica lists a derivative twice if its state is an output and starts at rest.
    repeats = len(document.derivatives) - len({each.variable for each in document.derivatives})
    return Fmu(
        path=path,
        digest=digest,
        version=document.fmiMajorVersion,
        token=document.guid or "",
        tool=document.generationTool or "",
        offers={interface: _offer(offer) for interface, offer in declared.items() if offer},
        variables={
            v.name: _variable(v)
            for v in document.modelVariables
            if v.type not in _NOT_NUMBERS and not v.dimensions
        },
        feedthrough={
            output: tuple(name for name in inputs if needs is None or originals[name] in needs)
            for output, needs in outputs.items()
        },
        undeclared=frozenset(output for output, needs in outputs.items() if needs is None),
        n_states=document.numberOfContinuousStates - repeats,
        n_indicators=document.numberOfEventIndicators,
        error_categories=tuple(
            category.name
            for category in document.logCategories
            if category.name in ("logStatusDiscard", "logStatusError", "logStatusFatal")
        )
        # PythonFMU logs an exception under no category.
        + ("",) * (document.generationTool or "").startswith("PythonFMU"),
        files=files,
        texts={
            v.name: Variable(
                name=v.name, reference=v.valueReference, type=v.type, causality=v.causality, unit=""
            )
            for v in document.modelVariables
            if v.type == "String" and not v.dimensions
        },
        unsupported={
            v.name: f"{'array' if v.dimensions else v.type.lower()} {v.causality}"
            for v in document.modelVariables
            if v.causality in ("input", "output", "parameter")
            and (v.dimensions or v.type in _NOT_NUMBERS)
            and (v.dimensions or (v.type, v.causality) != ("String", "parameter"))
        },
        clocks=tuple(v.name for v in document.modelVariables if v.type == "Clock"),
        units={
            unit.name: BaseUnit(
                tuple(getattr(base, name) for name in BaseUnit.DIMENSIONS), base.factor, base.offset
            )
            for unit in document.unitDefinitions
            if (base := unit.baseUnit)
        },
        step=float(
            getattr(document.defaultExperiment, "stepSize", None)
            or getattr(document.coSimulation, "fixedInternalStepSize", None)
            or 0
        )
        or None,
        span=(
            float(getattr(document.defaultExperiment, "startTime", None) or 0),
            float(getattr(document.defaultExperiment, "stopTime", None) or 0) or None,
        ),
    )


def _offer(declared: Any) -> Offer:
    return Offer(
        identifier=declared.modelIdentifier,
        once_per_process=declared.canBeInstantiatedOnlyOncePerProcess,
        needs_tool=declared.needsExecutionTool,
        variable_step=getattr(declared, "canHandleVariableCommunicationStepSize", True),
        internal_step=float(getattr(declared, "fixedInternalStepSize", None) or 0) or None,
        serializes_state=declared.canGetAndSetFMUstate and declared.canSerializeFMUstate,
        sees_every_step=getattr(declared, "needsCompletedIntegratorStep", False),
    )


def _variable(declared: Any) -> Variable:
    def attribute(name: str) -> Any:
        return getattr(declared, name) or getattr(declared.declaredType, name, None)

    start = {"true": "1", "false": "0"}.get(declared.start, declared.start)
    lowest, highest = _RANGES.get(declared.type, (-math.inf, math.inf))
    return Variable(
        name=declared.name,
        reference=declared.valueReference,
        type=declared.type,
        causality=declared.causality,
        unit=attribute("unit") or "",
        description=declared.description or "",
        start=None if start is None else float(start),
        minimum=float(attribute("min") or lowest),
        maximum=float(attribute("max") or highest),
        items=tuple((i.name, int(i.value)) for i in getattr(declared.declaredType, "items", ())),
    )
