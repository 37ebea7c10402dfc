"""How a release's files are kept as text, and put back in a test's own folder."""

import json
import os
import re
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import psycopg

import taskq

FOLDER = Path(__file__).parent
NEWEST = FOLDER / f"v{taskq.__version__}"

_FILES = "files.json"


def releases_with(name):
    return sorted(FOLDER.glob(f"v*/{name}"))


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, mapping):
    """With a line for each key, which suits a diff."""
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in mapping.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def dump(database, target):
    with closing(sqlite3.connect(database)) as db:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        target.write_text("\n".join([*pragmas, *db.iterdump()]) + "\n")


def load(script, database, places):
    with closing(sqlite3.connect(database)) as db, db:
        db.executescript(script.read_text())
        db.create_function("moved", 1, lambda value: moved(value, places))
        blobs = """SELECT it.name, col.name FROM sqlite_master it, pragma_table_info(it.name) col
            WHERE it.type = 'table' AND col.type = 'BLOB'"""
        for table, column in db.execute(blobs).fetchall():
            db.execute(f"UPDATE {table} SET {column} = moved({column})")


def load_into_postgresql(script, url, places):
    def moved_blob(found):
        return f"'\\x{moved(bytes.fromhex(found[1]), places).hex()}'"

    with psycopg.connect(url) as db:
        db.execute(re.sub(r"'\\x([0-9a-f]*)'", moved_blob, script.read_text()))


def save_files(root, paths, target):
    """With their modes and times, which git would lose. A database becomes a script beside."""
    files = {}
    for path in sorted(paths):
        status = path.lstat()
        entry = {"mode": f"{stat.S_IMODE(status.st_mode):o}", "mtime": status.st_mtime_ns}
        if path.is_symlink():
            entry["link"] = os.readlink(path)
        elif path.suffix == ".db":
            entry["script"] = f"{path.parent.name}-{path.stem}.sql"
            dump(path, target / entry["script"])
        elif path.is_file():
            entry |= _as_text(path.read_bytes())
        files[str(path.relative_to(root))] = entry
    write_json(target / _FILES, files)


def restore_files(recording, root, places):
    files = read_json(recording / _FILES)
    for name, entry in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        match entry:
            case {"link": link}:
                path.symlink_to(moved(link, places))
                continue
            case {"script": script}:
                load(recording / script, path, places)
            case {"text": text}:
                path.write_text(moved(text, places))
            case {"hex": digits}:
                path.write_bytes(moved(bytes.fromhex(digits), places))
            case _:
                path.mkdir(exist_ok=True)
        path.chmod(int(entry["mode"], 8))
    for name, entry in files.items():
        os.utime(root / name, ns=(entry["mtime"],) * 2, follow_symlinks=False)


def moved(value, places):
    """The same, with this test's folders and addresses in the place of those recorded."""
    if isinstance(value, bytes) and any(old.encode() in value for old in places):
        plain = msgpack.unpackb(value, unicode_errors="surrogateescape", strict_map_key=False)
        return msgpack.packb(moved(plain, places), unicode_errors="surrogateescape")
    if isinstance(value, dict):
        return {moved(key, places): moved(each, places) for key, each in value.items()}
    if isinstance(value, list):
        return [moved(each, places) for each in value]
    for old, new in places.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


def differences(now, then, path=""):
    """Keys may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(now.get(key, "missing"), value, f"{path}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for place, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, f"{path}/{place}")
    elif now != then:
        yield f"{path} was {then!r}, and is {now!r}"


def _as_text(data):
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return {"text": data.decode()}
    return {"hex": data.hex()}
