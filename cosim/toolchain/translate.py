"""From Modelica to sorted equations, and to the digest that names a physiology."""

from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import cosim.equations
from cosim.equations.document import EquationsFile
from cosim.equations.extract import extract
from cosim.files.atomic import atomic_path
from cosim.paths import cache_dir
from cosim.toolchain.compiler import chosen_compiler
from cosim.toolchain.omc import run_script
from cosim.toolchain.source import Source, digest_of, source_texts, text_digest


def translate(source: Source) -> EquationsFile:
    """Run the compiler's front end on a class, and return its equations."""
    with TemporaryDirectory(prefix="glucofmu-") as folder:
        digest = _translate_in(Path(folder), source)
        equations = extract(Path(folder), source.class_name)
    return equations.model_copy(update={"source_digest": digest})


def source_digest(source: Source) -> str:
    """Return the digest that `translate` gives the class as its files stand now."""
    cached = _cached(source, "digest")
    if not cached.exists():
        with TemporaryDirectory(prefix="glucofmu-") as folder, atomic_path(cached) as partial:
            partial.write_text(_translate_in(Path(folder), source))
    return cached.read_text()


def cached_equations(source: Source) -> Path:
    """Return a file with the class's equations. The compiler runs only if a source changed."""
    # Another release may read the compiler's output differently.
    reader = sorted(Path(cosim.equations.__file__).parent.glob("*.py"))
    cached = _cached(source, "json", *(file.read_bytes() for file in reader))
    if not cached.exists():
        with atomic_path(cached) as partial:
            translate(source).write(partial)
    return cached


def _cached(source: Source, suffix: str, *more: bytes) -> Path:
    version = chosen_compiler().version
    key = digest_of(text_digest(source.file), source.class_name, source.variant, version, *more)
    return cache_dir() / "translations" / f"{key}.{suffix}"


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
    external = source_texts(source.file) if b'external "C"' in flat else []
    return digest_of(flat, *tolerances, *settable, *external)
