"""A run's folder. Files are written whole and renamed into place, by the one process that holds the lock.

summary.nc, replicates.nc, fits.nc, summary.png     made from the store when a run ends
store/format.json                                   marks the store as ours, and gives its format
store/runs/1.json, 2.json, ...                      what each run asked for; the last is the current one
store/plans/                                        each run's spec, code and data
store/shards/                                       every number ever computed here
store/written/                                      the checksums of the files above the store that are ours
"""

import hashlib
import itertools
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import IO

from study.errors import StudyError
from study.files import locked, move, open_shared
from study.results.store.record import FORMAT, Record
from study.results.store.shard import SUFFIX, Piece, assemble, file_checksum, read_pieces

SUMMARY, REPLICATES, FITS_FILE, FIGURE = "summary.nc", "replicates.nc", "fits.nc", "summary.png"
DATASETS = (REPLICATES, FITS_FILE, SUMMARY)

_LOCK_SECONDS = 2  # the workers of a run that was killed hold its lock for a moment longer
_PARTIAL = ".partial"
_IN_USE = 32  # Windows' ERROR_SHARING_VIOLATION
_SHARD = re.compile(rf"[0-9a-f]+-[0-9a-f]{{8}}-[0-9a-f]{{8}}\{SUFFIX}")
_log = logging.getLogger("study")


def check_format(version: int, place: Path) -> None:
    if version > FORMAT:
        raise StudyError(
            f"{place} holds results of format {version}, from a newer version of study; this one reads formats up to "
            f"{FORMAT}. Upgrade study to open them."
        )


class Folder:
    _is_held: Callable[[], bool] | None = None  # of its lock, while it is locked

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown = Path(path)
        self.path = self.shown.expanduser().absolute()
        self.store = self.path / "store"

    @classmethod
    def for_study(cls, name: str, out: str | os.PathLike[str] | None) -> "Folder":
        return cls(Path("outputs", name) if out is None else out)

    def has_store(self) -> bool:
        try:
            version = int(json.loads((self.store / "format.json").read_bytes())["study_format"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return False
        check_format(version, self.shown)
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for writing, and make it if need be."""
        with ExitStack() as stack:
            with self._writing():
                self._check_free()
                self.store.mkdir(parents=True, exist_ok=True)
                try:
                    self._is_held = stack.enter_context(locked(self.store / "lock", _LOCK_SECONDS))
                except TimeoutError:
                    raise StudyError(
                        f"Another run is writing to {self.shown}. Wait for it to end, or choose another folder with "
                        "--out. `study show` gives its results so far."
                    ) from None
                stack.callback(delattr, self, "_is_held")
                for leftover in self.store.glob(f"*{_PARTIAL}"):
                    with suppress(OSError):  # On Windows a deleted file keeps its name while it is being read.
                        leftover.unlink()
                if not self.has_store():
                    self._mark_format()
            yield

    def _mark_format(self) -> None:
        """Write this version's format. An older store needs no rewriting, but its version must not work here again."""
        path = self.store / "format.json"
        mark = json.dumps({"study_format": FORMAT}).encode()
        if not (path.is_file() and path.read_bytes() == mark):
            self.write(path, [mark])

    def _check_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise StudyError(f"{self.shown} is a file. Results need a folder: choose another with --out.")
        if self.has_store() or self.shards():
            return
        taken = [name for name in (*DATASETS, FIGURE) if os.path.lexists(self.path / name)]
        inside = self.store.iterdir() if self.store.is_dir() else filter(os.path.lexists, [self.store])
        if any(not file.name.startswith("lock") and file.suffix != _PARTIAL for file in inside):
            taken.append("store")
        if taken and not self.has_store():
            raise StudyError(
                f"{self.shown} already holds {', '.join(taken)}, which this run would overwrite. Move "
                f"{'it' if len(taken) == 1 else 'them'} away, or choose another folder with --out."
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if getattr(error, "winerror", None) == _IN_USE:
                raise StudyError(
                    f"{error.filename} is open in a program, so Windows will not let it be replaced. Close it there, "
                    "and run again to go on. What was stored is intact."
                ) from error
            raise StudyError(
                f"Cannot write to {self.shown}: {os.strerror(error.errno) if error.errno else error}. What was stored "
                "before is intact. Make room or choose another folder with --out, and run again to go on."
            ) from error

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """A name in the store for a file on its way in or out. Whatever is left under it is deleted."""
        if self._is_held and not self._is_held():
            raise StudyError(
                f"Another run took over {self.shown} while this one was suspended. What was stored is intact."
            )
        path = self.store / f"{secrets.token_hex(8)}{_PARTIAL}"
        try:
            with self._writing():
                yield path
        finally:
            with suppress(OSError):
                path.unlink()

    def write(self, path: Path, chunks: Sequence[bytes]) -> None:
        """Put a file in the store, whole or not at all."""
        with self._draft() as draft:
            with draft.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(exist_ok=True)
            move(draft, path)

    def remove(self, path: Path) -> None:
        """Delete a file. It is renamed first, so that its name is free at once even if a reader has it open."""
        with self._draft() as draft:
            move(path, draft)

    # Shards

    def shards(self) -> list[Path]:
        return sorted(path for path in (self.store / "shards").glob(f"*{SUFFIX}") if _SHARD.fullmatch(path.name))

    def add(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Write pieces that are in memory as one shard, and return them as they lie in it."""
        path, chunks, placed = assemble(pieces, self.store / "shards")
        self.write(path, chunks)
        return placed

    def pieces(self, mend: bool = False) -> Iterator[Piece]:
        """The pieces of every sound shard. With `mend`, a damaged one is set aside, so that it is reported once."""
        for path in self.shards():
            with suppress(FileNotFoundError):  # removed meanwhile by a run or by `study clean`
                found = read_pieces(path)
                if found is None:
                    outcome = "What it held is computed again" if mend else "A run will compute what it held again"
                    _log.warning(f"{self.shown / path.relative_to(self.path)} is damaged. {outcome}.")
                    if mend:
                        move(path, path.with_suffix(".damaged"))
                yield from found or ()

    # Runs

    def runs(self) -> dict[int, Path]:
        files = (path for path in (self.store / "runs").glob("*.json") if path.stem.isdecimal())
        return dict(sorted((int(path.stem), path) for path in files))

    def record(self, run: int | None = None) -> Record:
        """What the run of that number asked for; by default the current one."""
        runs = self.runs() if self.has_store() else {}
        if not runs:
            inside = sorted(str(self.shown / each.parts[-3]) for each in self.path.glob("*/store/runs"))
            such = " or ".join(inside[:5]) or "outputs/NAME"
            found = (
                "holds no results" if self.path.is_dir() else "is a file" if self.path.exists() else "does not exist"
            )
            raise StudyError(f"{self.shown} {found}. Give the folder that `study run` wrote, such as {such}.")
        if run is not None and run not in runs:
            raise StudyError(f"{self.shown} has no run {run!r}. It has {', '.join(map(str, runs))}.")
        path = runs[max(runs) if run is None else run]
        try:
            stored = json.loads(path.read_bytes())
            record = Record(**stored["record"])
            if record.identity == stored["identity"]:
                return record
        except (ValueError, KeyError, TypeError):
            pass
        raise StudyError(f"{path} is damaged. Run the spec again: nothing that is stored will be refitted.")

    def latest(self) -> Record | None:
        """What the current run asked for, if there is one and it is sound."""
        with suppress(StudyError):
            return self.record()
        return None

    def current(self, record: Record) -> Record | None:
        """The current run's record, if it asks for the same as this one and its plan is sound."""
        with suppress(StudyError):
            if (latest := self.record()).identity == record.identity and self.plan(latest):
                return latest
        return None

    def begin(self, record: Record, plan: bytes) -> Record:
        """Make `record` the current run, unless it is already. It takes the number of a pilot that came before it."""
        self._mark_format()
        if current := self.current(record):
            return current
        latest = self.latest()
        number = max(self.runs(), default=0) + 1 - bool(latest and latest.pilot)
        record = replace(record, plan=hashlib.sha256(plan).hexdigest()[:32])
        self.write(self.plan_file(record), [plan])
        plain = {field.name: getattr(record, field.name) for field in fields(record)}
        stored = {"identity": record.identity, "record": plain}
        self.write(self.store / "runs" / f"{number}.json", [json.dumps(stored).encode()])
        return record

    def plan_file(self, record: Record) -> Path:
        return self.store / "plans" / f"{record.plan}.plan"

    def plan(self, record: Record) -> bytes:
        with suppress(FileNotFoundError):
            packed = self.plan_file(record).read_bytes()
            if hashlib.sha256(packed).hexdigest().startswith(record.plan):
                return packed
        raise StudyError(f"The stored spec of this run in {self.shown} is missing or damaged. Run the spec again.")

    # The files above the store

    @contextmanager
    def publishing(self, name: str, tag: str) -> Iterator[IO[bytes]]:
        """A file to write, which then takes the place of `name`. `tag` names what it was made from."""
        with self._draft() as draft:
            with draft.open("w+b") as file:
                yield file
                file.flush()
                mark = self._mark(name, file, tag)
            mark.parent.mkdir(exist_ok=True)
            self.withdraw(name)
            mark.touch()
            move(draft, self.path / name)

    def withdraw(self, name: str) -> None:
        """Remove a file that we made. One that someone else wrote or changed is kept, under another name."""
        path = self.path / name
        if self.is_published(name):
            self.remove(path)
        elif os.path.lexists(path):
            others = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
            kept = next(other for other in others if not os.path.lexists(other))
            move(path, kept)
            _log.warning(f"{self.shown / name} is not as a run left it, so it is kept as {kept.name}.")
        for mark in (self.store / "written").glob(f"{name}-*"):
            mark.unlink()

    def published(self, name: str, tag: str) -> IO[bytes] | None:
        """The open file, if it is as we wrote it from `tag`."""
        with ExitStack() as stack, suppress(FileNotFoundError):
            if (self.path / name).is_file() and any((self.store / "written").glob(f"{name}-{tag}-*")):
                file = stack.enter_context(open_shared(self.path / name))
                if any((self.store / "written").glob(self._mark(name, file, tag).name)):
                    stack.pop_all()
                    return file
        return None

    def is_published(self, name: str, tag: str = "*") -> bool:
        if file := self.published(name, tag):
            file.close()
        return file is not None

    def _mark(self, name: str, file: IO[bytes], tag: str) -> Path:
        return self.store / "written" / f"{name}-{tag}-{file_checksum(file)}"
