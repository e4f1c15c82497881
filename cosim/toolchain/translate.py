"""Runs omc's front end: finds a file's classes, and gives their sorted equations and digest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from cosim.equations.document import EquationsFile, reader_sources
from cosim.errors import InputError, ToolchainError, suggest
from cosim.files.output import write_bytes
from cosim.models.interface import INPUTS, REQUIRED_INPUTS
from cosim.paths import cache_dir
from cosim.toolchain.compiler import MSL_VERSION, cache_lock, chosen_compiler, standard_library_dir
from cosim.toolchain.libraries import needed_files
from cosim.toolchain.source import (
    LIBRARY_NAME,
    Source,
    digest_of,
    library_file,
    loaded_texts,
    modelica_file,
    text_digest,
    top_package,
    with_library,
)

_LOCATION = re.compile(r"^\[(.+?):(\d+):(\d+)-\d+:\d+:\w+\] ", re.MULTILINE)
_MESSAGE_START = re.compile(r"^(?=(?:.+?:\d+:\d+: )?(?:Error|Warning|Notification): )", re.M)
_MOST_MESSAGES = 10
_OPTIONAL = "|".join([*(port for port in INPUTS if port not in REQUIRED_INPUTS), "bolusRate"])
_DRIVEN = re.compile(rf"(\w+)(?:\[[^\]]*\])?\.({_OPTIONAL})\s*[=,)]".encode())
_OPTIONAL_ADVICE = (
    "An optional input of GlucoFMU has a default, so it takes no equation or wire of its own. In "
    "place of `{part}.{port} = x;`, write `{part}({port}=x)` where {part} is declared."
)
# Version 4 of the Standard Library renamed these packages. With this, version 3 has both names.
_UNITS = """within Modelica;
package Units
  package SI = Modelica.SIunits;
  package NonSI = Modelica.SIunits.Conversions.NonSIunits;
  package Conversions = Modelica.SIunits.Conversions;
end Units;
"""
_END = b"\n\n"  # A cached file that lacks this ending is truncated.


def _script(name: str) -> str:
    return (files("cosim.toolchain") / "scripts" / f"{name}.mos").read_text()


def run_script(script: str, source: Source, folder: Path, *, writes: str) -> Path:
    """Load `source`, run `scripts/<script>.mos` in `folder` and return the file that it writes.

    Raises `ToolchainError` with the compiler's messages if that file does not appear.
    """
    compiler = chosen_compiler()
    parts = [_script("load"), _script(script)]
    # omc evaluates a nested call twice, and the first would use up the messages.
    parts.append('messages := getErrorString(); writeFile("messages.txt", messages);')
    (folder / "script.mos").write_text("\n".join(parts))
    if source.variant:
        (folder / "variant.mo").write_text(source.variant, encoding="utf-8")
    (folder / "units.mo").write_text(_UNITS)
    arguments = {
        "LIBRARY": library_file() if with_library(loaded_texts(source)) else "",
        "NEEDS": "|".join(map(str, source.needs)),
        "FILE": source.file or "",
        "VARIANT": "variant.mo" if source.variant else "",
        "FIND_LIBRARIES": "no" if compiler.managed else "yes",
        "CLASS": source.class_name,
        "IDENTIFIER": source.identifier,
    }
    compiler.run(
        [compiler.omc, "--locale=C", "script.mos"],
        folder,
        {f"GLUCOFMU_MOS_{name}": str(value) for name, value in arguments.items()},
    )
    if not (folder / writes).exists():
        messages = (folder / "messages.txt").read_text(encoding="utf-8", errors="replace")
        raise ToolchainError(_explain(source, messages or "There is no such class."))
    return folder / writes


def cached_output(source: Source, kind: str, make: Callable[[Path], bytes], *more: bytes) -> Path:
    """Return a file with what `make` gives in a scratch folder, kept until a source changes."""
    texts, version = text_digest(source), chosen_compiler().version
    key = digest_of(kind, texts, source.class_name, source.variant, version, *more)
    path = cache_dir() / "translations" / f"{key}.{kind}"
    if not (path.exists() and path.read_bytes().endswith(_END)):
        with cache_lock(path.name), TemporaryDirectory(prefix="glucofmu-") as folder:
            write_bytes(path, make(Path(folder)).rstrip() + _END)
    return path


def _explain(source: Source, messages: str) -> str:
    located = _LOCATION.sub(r"\1:\2:\3: ", messages)  # As editors and terminals know them.
    each = [message.strip() for message in _MESSAGE_START.split(located) if message.strip()]
    errors = [message for message in each if "Error: " in message.splitlines()[0]]
    # omc points at a duplicate or a clash with a notification just before the error.
    notes = [message for message in each if message.endswith("From here:")]
    lines = [f"OpenModelica could not compile {source.file or source.class_name}:"]
    lines += [m for m in each if not errors or m in errors or m in notes][:_MOST_MESSAGES]
    if any(file.is_relative_to(standard_library_dir()) for file in source.needs):
        lines.append(
            f"The toolchain's Modelica Standard Library is version {MSL_VERSION}. If the model is "
            "written for version 4, give that version's folder with --library."
        )
    elif re.search(r"\bModelica\.\S+ not found", messages):
        lines.append(
            "For the Modelica Standard Library, run `glucofmu toolchain install`, or give its "
            "folder with --library."
        )
    elif re.search(r"(Class|Base class|Function|Import) \S+ not found", messages):
        lines.append("If that class is in a library, give the library's folder with --library.")
    if re.search("Too many equations|not a valid connector", messages):
        for part, port in sorted({*_DRIVEN.findall(b"\n".join(loaded_texts(source)))})[:1]:
            lines.append(_OPTIONAL_ADVICE.format(part=part.decode(), port=port.decode()))
    return "\n".join(lines)


@dataclass(frozen=True)
class FoundClass:
    source: Source
    ancestors: tuple[str, ...]  # Nearest first, as far as the first that is not the user's.


def find_class(
    path: Path, class_name: str | None = None, library: Sequence[Path] = ()
) -> FoundClass:
    """Return the named class of a file or package; its last name alone will do if that is unique.

    With no name, it is the model named like the file, else the only model, else the only one
    that extends a class of GlucoFMU.
    """
    file = modelica_file(path)
    root, prefix = top_package(file)
    needs = needed_files(root, library)
    rows = [line.split("\t") for line in _listing(Source("Any", root, needs=needs)).splitlines()]
    parents = {name: inherited for name, _, *inherited in rows}
    models = [name for name, runs, *_ in rows if runs == "true" and f"{name}.".startswith(prefix)]
    if not models:
        raise InputError(f"{path} holds no model or block that can be simulated.")

    def ancestors(name: str) -> tuple[str, ...]:
        found = list(parents[name])
        for ancestor in found:  # The list grows as it is walked.
            found += [other for other in parents.get(ancestor, []) if other not in found]
        return tuple(found)

    def named(wanted: str) -> list[str]:
        return [wanted] if wanted in models else [m for m in models if m.endswith(f".{wanted}")]

    if class_name:
        choices = [named(class_name)]
        problem = f"{path} has no single model '{class_name}'. {suggest(class_name, models)}"
    else:
        ours = f"{LIBRARY_NAME}."
        derived = [m for m in models if any(name.startswith(ours) for name in ancestors(m))]
        choices = [named(file.stem), models, derived]
        problem = (
            f"{path} holds several models: {', '.join(models[:20])}. "
            f"Name one, as in {path}:{models[-1]}"
        )
    for choice in choices:
        if len(choice) == 1:
            return FoundClass(Source(choice[0], root, needs=needs), ancestors(choice[0]))
    raise InputError(problem)


def _listing(source: Source) -> str:
    def make(folder: Path) -> bytes:
        return run_script("classes", source, folder, writes="classes.txt").read_bytes()

    return (
        cached_output(source, "classes", make, _script("classes").encode())
        .read_text(encoding="utf-8")
        .strip()
    )


def translate(source: Source) -> EquationsFile:
    """Run the compiler's front end on a class, and return its equations."""
    from cosim.equations.extract import extract  # Its parser is slow to import.

    with TemporaryDirectory(prefix="glucofmu-") as folder:
        digest = _translate_in(Path(folder), source)
        # The compiler wraps the conditions of a function that it inlines in noEvent.
        may_jump = any(
            re.search(rb"\b(noEvent|smooth|function)\b", text) for text in loaded_texts(source)
        )
        equations = extract(Path(folder), source.class_name, may_jump_in_no_event=may_jump)
    return equations.model_copy(update={"source_digest": digest})


def source_digest(source: Source) -> str:
    """Return the digest that `translate` gives the class as its files stand now."""
    cached = cached_output(source, "digest", lambda folder: _translate_in(folder, source).encode())
    return cached.read_text().strip()


def cached_equations(source: Source) -> Path:
    """Return a file with the class's equations. The compiler runs only if a source changed."""
    reader = reader_sources()
    label = source.file.name.encode() if source.file else b""  # A refusal names the file.
    return cached_output(source, "json", lambda _: translate(source).to_bytes(), label, *reader)


def _translate_in(folder: Path, source: Source) -> str:
    """Leave omc's output in `folder`, and return a digest of the class.

    The flattened class has no comments, documentation or unrelated classes, so editing those
    rebuilds nothing. It also lacks annotations and external C, which are added here.
    """
    flat = run_script("translate", source, folder, writes="flat.mo").read_bytes()
    description = ElementTree.parse(folder / f"{source.class_name}_init.xml")
    tolerances = [node.get("tolerance", "") for node in description.iter("DefaultExperiment")]
    settable = sorted(
        node.get("name", "")
        for node in description.iter("ScalarVariable")
        if node.get("isValueChangeable") == "true"
    )
    external = loaded_texts(source) if b'external "C"' in flat else []
    return digest_of(flat, *tolerances, *settable, *external)
