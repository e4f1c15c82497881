"""Compiles an FMU's sources for each platform with Zig's C compiler."""

import os
import struct
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from cosim.errors import ToolchainError
from cosim.paths import cache_dir
from cosim.portable.source import MATH_FUNCTIONS
from cosim.toolchain.compiler import TIME_LIMIT_S

# FMI 3's name of each platform, and Zig's with the oldest system that is served.
PLATFORMS = {
    "x86_64-windows": "x86_64-windows-gnu",
    "aarch64-windows": "aarch64-windows-gnu",
    "x86_64-darwin": "x86_64-macos.11.0",
    "aarch64-darwin": "aarch64-macos.11.0",
    "x86_64-linux": "x86_64-linux-gnu.2.17",
    "aarch64-linux": "aarch64-linux-gnu.2.17",
}
# Without fused multiplication, every processor rounds alike.
FLAGS = ["-std=c99", "-O2", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"]
FLAGS += ["-fno-builtin-sin", "-fno-builtin-cos"]  # Or they become `sincos`, which Windows lacks.

_FMI_2_NAMES = {"x86_64-windows": "win64", "x86_64-darwin": "darwin64", "x86_64-linux": "linux64"}
_SUFFIXES = {"windows": ".dll", "darwin": ".dylib", "linux": ".so"}
# Zig would take most of a minute to build MinGW's C library. Windows 10 has all that is needed.
_WINDOWS_IMPORTS = {
    "api-ms-win-crt-math-l1-1-0": (*MATH_FUNCTIONS, "exp2", "ldexp"),  # What 2^x is compiled to.
    "api-ms-win-crt-heap-l1-1-0": ("calloc", "free"),
    "api-ms-win-crt-string-l1-1-0": ("memset", "strcmp", "strlen"),
    "api-ms-win-crt-private-l1-1-0": ("memcmp", "memcpy", "memmove"),
    "ntdll": ("__chkstk", "___chkstk_ms == __chkstk"),
}
_WINDOWS_ENTRY = "int DllMainCRTStartup(void *module, unsigned reason, void *more) { return 1; }\n"
_PAGE_BITS = 14


def package_folder(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ToolchainError(
            f"A portable FMU needs the package {package}. Run `pip install 'glucofmu[export]'`."
        )
    return Path(spec.origin).parent


def run_zig(folder: Path, *arguments: str | Path) -> None:
    # The shared cache keeps each platform's start-up files. A model's own objects are scratch.
    caches = {"ZIG_GLOBAL_CACHE_DIR": cache_dir() / "zig", "ZIG_LOCAL_CACHE_DIR": folder / "cache"}
    # Zig reads search paths from the environment, which would change a build behind its cache key.
    kept = {k: v for k, v in os.environ.items() if not k.endswith(("CPATH", "_PATH", "FLAGS"))}
    try:
        done = subprocess.run(
            [package_folder("ziglang") / "zig", *arguments],
            cwd=folder,
            env=kept | {name: str(path) for name, path in caches.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIME_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"Could not run zig: {error}. Install ziglang again.") from None
    if done.returncode:
        last_lines = "\n".join(done.stderr.splitlines()[-30:])
        raise ToolchainError(f"zig ended with status {done.returncode}:\n{last_lines}")


def compile_binaries(
    sources: Path, fmi: int, identifier: str, platforms: Iterable[str]
) -> Mapping[str, bytes]:
    """Return each shared library by its path in the FMU. Folders beside `sources` are scratch."""
    platforms = list(platforms)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = pool.map(lambda each: _compile(sources, fmi, identifier, each), platforms)
        libraries = dict(zip(platforms, built, strict=True))
    if fmi == 2 and {"x86_64-darwin", "aarch64-darwin"} <= libraries.keys():
        # Before release 2.0.5 there was only darwin64, and importers still look there alone.
        both = [libraries["x86_64-darwin"], libraries["aarch64-darwin"]]
        libraries["x86_64-darwin"] = _universal(both)
    names = _FMI_2_NAMES if fmi == 2 else {}
    return {
        f"binaries/{names.get(platform, platform)}/{_file_name(identifier, platform)}": library
        for platform, library in libraries.items()
    }


def _file_name(identifier: str, platform: str) -> str:
    return identifier + _SUFFIXES[platform.partition("-")[2]]


def _compile(sources: Path, fmi: int, identifier: str, platform: str) -> bytes:
    folder, name = sources.with_name(platform), _file_name(identifier, platform)
    folder.mkdir()
    compiler = ["cc", "-target", PLATFORMS[platform], *FLAGS, "-fPIC", "-DDISABLE_PREFIX"]
    headers = package_folder("fmpy") / "c-code"
    run_zig(folder, *compiler, "-I", headers, "-c", sources / f"fmi{fmi}.c", "-o", "model.o")
    more = _windows_libraries(folder, platform) if platform.endswith("windows") else []
    run_zig(folder, *compiler, "-shared", "-s", "model.o", *more, "-o", name)
    return (folder / name).read_bytes()


def _windows_libraries(folder: Path, platform: str) -> list[str]:
    (folder / "entry.c").write_text(_WINDOWS_ENTRY)
    machine = "arm64" if platform.startswith("aarch64") else "i386:x86-64"
    for library, functions in _WINDOWS_IMPORTS.items():
        lines = [f"LIBRARY {library}.dll", "EXPORTS", *functions, ""]
        (folder / f"{library}.def").write_text("\n".join(lines))
        run_zig(folder, "dlltool", "-m", machine, "-d", f"{library}.def", "-l", f"{library}.lib")
    return ["-nostdlib", "entry.c", *(f"{library}.lib" for library in _WINDOWS_IMPORTS)]


def _universal(libraries: list[bytes]) -> bytes:
    """Join Mach-O libraries in one file, as Apple's `lipo` does."""
    page = 1 << _PAGE_BITS
    header, body = struct.pack(">II", 0xCAFEBABE, len(libraries)), b""
    for library in libraries:
        body += bytes(-len(body) % page)
        processor = struct.unpack_from("<II", library, 4)
        header += struct.pack(">5I", *processor, page + len(body), len(library), _PAGE_BITS)
        body += library
    return header.ljust(page, b"\0") + body
