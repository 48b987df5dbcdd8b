"""Each kind of source in the manual keeps its `data_id`, its classes and its examples' names."""

import json

from pinned_files import PINS, read_all


def test_every_kind_of_source_gives_its_pinned_dataset(tmp_path):
    assert read_all(tmp_path) == json.loads(PINS.read_text())
