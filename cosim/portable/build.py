"""Builds a portable FMU from a model's equations, and keeps it in the cache."""

import re
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from cosim.equations.document import EquationsFile
from cosim.errors import UnsupportedModelError
from cosim.files.output import atomic_path
from cosim.paths import cache_dir
from cosim.portable import zig
from cosim.portable.description import build_description, model_description
from cosim.portable.layout import Layout
from cosim.portable.source import RUNTIME, equations_header
from cosim.toolchain.compiler import cache_lock
from cosim.toolchain.source import digest_of

_SHARED_SOURCES = ("model.h", "solver.h", "instance.h")
_LICENCES = "documentation/licenses"


def build_portable(
    file: EquationsFile, *, fmi: int = 2, values: Mapping[str, float] = {}, note: str = ""
) -> Path:
    """Return the FMU's path in the cache.

    `values` replace the defaults of parameters, and `note` becomes documentation/patient.txt.
    """
    if file.unsupported:
        # The reason was worded for a run, and has a sentence on its speed.
        reason = re.sub(r" On an FMU engine[^.]*\.", "", file.unsupported)
        raise UnsupportedModelError(
            f"{file.class_name} cannot become a portable FMU: {reason}. Or leave out --portable."
        )
    zig.package_folder("ziglang")  # Says what to install, before any work.
    identifier = re.sub(r"\W|^(?=\d)", "_", file.class_name, flags=re.ASCII)[-100:]
    layout = Layout(file, values)
    sources = {name: (RUNTIME / name).read_bytes() for name in (*_SHARED_SOURCES, f"fmi{fmi}.c")}
    sources["equations.h"] = equations_header(layout).encode() + b"\n"
    token = f"{{glucofmu-{digest_of(*sources.values())}}}"
    sources["identity.h"] = f'#define TOKEN "{token}"\n#define PREFIX {identifier}_\n'.encode()
    if fmi == 3:
        sources["buildDescription.xml"] = build_description(identifier)

    about = note.partition("\n")[0] or "Time is in seconds."
    files = {"modelDescription.xml": model_description(layout, fmi, identifier, token, about)}
    files |= {f"sources/{name}": text for name, text in sources.items()} | _licences(fmi)
    if note:
        files["documentation/patient.txt"] = note.encode()
    recipe = Path(zig.__file__).read_text(encoding="utf-8"), version("ziglang"), *zig.PLATFORMS
    path = cache_dir() / "fmus" / f"{identifier}-portable-{digest_of(*files.values(), *recipe)}.fmu"
    if not zipfile.is_zipfile(path):  # A truncated one is not.
        with cache_lock(path.name), TemporaryDirectory(prefix="glucofmu-") as scratch:
            if not zipfile.is_zipfile(path):
                (folder := Path(scratch) / "sources").mkdir()
                for name, text in sources.items():
                    (folder / name).write_bytes(text)
                _pack(
                    {**files, **zig.compile_binaries(folder, fmi, identifier, zig.PLATFORMS)}, path
                )
    return path


def _licences(fmi: int) -> dict[str, bytes]:
    header = (zig.package_folder("fmpy") / "c-code" / f"fmi{fmi}Functions.h").read_bytes()
    return {
        f"{_LICENCES}/license.txt": (RUNTIME / "license.txt").read_bytes(),
        f"{_LICENCES}/fmi.txt": header[header.index(b"Copyright") :].partition(b"*/")[0],
        f"{_LICENCES}/zig.txt": (zig.package_folder("ziglang") / "LICENSE").read_bytes(),
    }


def _pack(files: Mapping[str, bytes], path: Path) -> None:
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # It has no date, so that a build can be repeated.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
