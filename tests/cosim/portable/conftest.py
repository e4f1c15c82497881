import fmpy
import pytest

from cosim.portable import zig

EVERY_PLATFORM = dict(zig.PLATFORMS)


@pytest.fixture(autouse=True, scope="module")
def this_platform_alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zig, "PLATFORMS", {fmpy.platform_tuple: EVERY_PLATFORM[fmpy.platform_tuple]})
        yield
