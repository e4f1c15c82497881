import pytest

from cosim.records.load import read_record


@pytest.fixture
def read(tmp_path):
    def read(*lines, name="export.csv", **options):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return read_record(tmp_path / name, **options)

    return read
