"""A wide spread of conditions keep their ids and their tables. A table may gain columns."""

import json

import pytest
from pinned_sweeps import PINS, TABLES, sweeps, tables_of


@pytest.mark.parametrize("sweep", sweeps(), ids=lambda sweep: sweep.name)
def test_a_sweep_gives_its_pinned_ids_and_tables(sweep, tmp_path):
    pins = {
        key.partition("/")[2]: pin
        for key, pin in json.loads(PINS.read_text()).items()
        if key.startswith(f"{sweep.name}/")
    }
    found = tables_of(sweep, tmp_path, [name for name in TABLES if name in pins])
    assert found["ids"] == pins.pop("ids")
    for table, pin in pins.items():
        assert found[table]["rows"] == pin["rows"], table
        for column, expected in pin["columns"].items():
            if not isinstance(expected, str):
                expected = pytest.approx(expected, rel=1e-4, abs=1e-5 * expected[1] + 1e-9)
            assert found[table]["columns"].get(column) == expected, (table, column)
