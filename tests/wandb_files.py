"""Reads back what the W&B client wrote offline."""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST = 1, 4


def read_records(path):
    """The file is a LevelDB log: records cut into pieces that never cross a block."""
    data, place, pending = path.read_bytes(), _HEADER, b""
    while place + _HEADER <= len(data):
        if _BLOCK - place % _BLOCK < _HEADER:
            place += _BLOCK - place % _BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + _HEADER : place + _HEADER + length]
        place += _HEADER + length
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(pending)
            pending = b""


def read_offline_runs(directory):
    runs = []
    for path in sorted(directory.glob("wandb/offline-*/*.wandb"), key=lambda path: path.parent.name):
        found = list(read_records(path))
        run = next(record.run for record in found if record.HasField("run"))
        rows = [_values(record.history.item) for record in found if record.HasField("history")]
        exits = [record.exit.exit_code for record in found if record.HasField("exit")]
        config = _values(run.config.update)
        identity = {"id": run.run_id, "name": run.display_name, "group": run.run_group, "resume": run.resume}
        runs.append(SimpleNamespace(**identity, config=config, rows=rows, exits=exits))
    return runs


def _values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
