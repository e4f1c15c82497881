from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from pycontrol.trials.parquet_join import join_parquet


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.integers(1, 20), st.booleans())
def test_joined_files_read_as_their_rows_in_order(sizes, n_columns, with_statistics):
    rng = np.random.default_rng(0)
    tables = [
        pa.table(
            {"name": rng.choice(["a", "é" * 200, str(size)], size)}
            | {f"x{column}": rng.normal(size=size) for column in range(n_columns)}
        )
        for size in sizes
    ]
    with TemporaryDirectory() as folder:
        parts = [Path(folder, str(number)) for number in range(len(tables))]
        for table, part in zip(tables, parts, strict=True):
            pq.write_table(table, part, row_group_size=170, write_statistics=with_statistics)
        join_parquet(parts, Path(folder, "joined"))
        assert pq.read_table(Path(folder, "joined")).equals(pa.concat_tables(tables))
