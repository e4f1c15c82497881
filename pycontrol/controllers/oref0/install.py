"""Puts oref0, and the three libraries that its algorithm imports, in the user's cache."""

import base64
import hashlib
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cosim.errors import InputError
from cosim.paths import cache_dir

# Each package's version, and the SHA-512 of its archive as npm states it.
PACKAGES = {
    "oref0": (
        "0.7.1",
        "KgzUR59O4FcCkb9NllgjsKol0x9ByNp6U0jRu3hI8NNtI+pdJcKHDHROv7lce0l6aU4krVvJGe6ut9G51FCkVw==",
    ),
    "lodash": (
        "4.18.1",
        "dMInicTPVE8d1e5otfwmmjlxkZoUpiVLwyeTdUsi/Caj/gfzzblBcCE5sRHV/AsjuCmxWrte2TNGSYuCeCq+0Q==",
    ),
    "moment": (
        "2.30.1",
        "uEmtNhbDOrWPFS+hdjFCBfy9f2YoyzRpwcl+DqpC6taX21FzsTLQVbMV/W7PzNSX6x/bhC1zA3c2UQ5NzH6how==",
    ),
    "moment-timezone": (
        "0.5.23",
        "WHFH85DkCfiNMDX5D3X7hpNH3/PUhjTGcD0U1SgfBGZxJ3qUmJh5FdvaFjcClxOvB3rzdfj4oRffbI38jEnC1w==",
    ),
}
_DOWNLOAD_TIMEOUT_S = 300


def find_tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise InputError(
        f"The controller 'oref0' needs Node.js with npm, but '{name}' is not on the PATH. Install "
        "it from nodejs.org, or with `apt install nodejs npm` or `conda install nodejs`."
    )


def install_oref0() -> Path:
    """Return the folder of the oref0 package, after downloading it if this is its first use."""
    pins = hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]
    modules = cache_dir() / "oref0" / pins / "node_modules"
    if not modules.is_dir():
        npm = find_tool("npm")
        modules.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{modules}.lock"), TemporaryDirectory(dir=modules.parent) as scratch:
            if not modules.is_dir():
                version = PACKAGES["oref0"][0]
                print(f"Installing oref0 {version} from npm in {modules.parent}", file=sys.stderr)
                _download(npm, Path(scratch))
                _unpack(Path(scratch)).rename(modules)
    return modules / "oref0"


def _download(npm: str, folder: Path) -> None:
    """`npm pack` takes neither dependencies nor install scripts along."""
    wanted = [f"{name}@{version}" for name, (version, _) in PACKAGES.items()]
    try:
        subprocess.run(
            [npm, "pack", "--ignore-scripts", "--loglevel=error", *wanted],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_DOWNLOAD_TIMEOUT_S,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stderr or b"").decode(errors="replace").strip()[:600] or str(error)
        raise InputError(
            f"npm could not download oref0. Check the network, then try again.\n{said}"
        ) from None


def _unpack(folder: Path) -> Path:
    modules = folder / "node_modules"
    modules.mkdir()
    for name, (version, digest) in PACKAGES.items():
        archive = folder / f"{name}-{version}.tgz"
        if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(digest):
            raise InputError(
                f"The download of {name} {version} differs from the published package. Check "
                "which registry npm uses, with `npm config get registry`."
            )
        with tarfile.open(archive) as tar:
            tar.extractall(folder / name, filter="data")
        (folder / name / "package").rename(modules / name)
    return modules
