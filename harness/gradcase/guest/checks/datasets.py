"""A Dataset whose `__getitem__` changes the data that it stores.

One change proves nothing, since it may fill a cache. So the first few samples are compared when they are
fetched again: it is drift if the stored data changes once more, and the sample comes out different.
"""

from __future__ import annotations

import ast
import dataclasses
import operator
import weakref
import zlib
from types import FrameType
from typing import Any, Iterator

import torch

from gradcase.guest.checks.findings import on, spoilt_values
from gradcase.guest.observe import statements, syntax, values
from gradcase.guest.observe.events import Call, Epoch, Finish, Line
from gradcase.guest.observe.frames import Stack, capture, outside_torch
from gradcase.guest.observe.stream import Stream
from gradcase.guest.torch_api import memory, modules
from gradcase.wire.findings import Finding

SUBJECT = "datasets"
_UNDECIDED = (
    "whether the __getitem__ at {} changes its stored data for good, since no sample was fetched twice"
)
_SAMPLES_WATCHED, _SECOND_LOOKS, _EPOCHS = 8, 6, 4
_OWN_BYTES, _OTHER_BYTES = 16 << 20, 1 << 20  # the most to read of the sample's own part, and of the rest
_ADVICE = "Change a copy of the stored sample: take it with .clone(), or .copy() for an array or a dict."


@dataclasses.dataclass
class _Dataset:
    looks: int = 0
    second_looks: int = 0
    samples: dict[int, object] = dataclasses.field(default_factory=dict)  # of those that changed the store
    line: str = ""
    stretches: dict[str, list[range]] = dataclasses.field(default_factory=dict)  # the bytes that each changed
    fills_a_cache: bool = False  # and hands out the cached memory
    epochs: int = 1
    started_at_zero: set[str] = dataclasses.field(default_factory=set)  # as counters do
    has_windows: bool = False  # two samples have changed some of the same bytes


@dataclasses.dataclass
class _Fetch:
    frame: FrameType
    dataset: Any
    index: int
    before: dict[str, tuple[object, object]]  # by the store's name: the sample's own part, and the rest
    latest: dict[str, tuple[object, object]]
    contents: dict[str, bytes]  # of the small arrays
    running: tuple[FrameType, int] | None = None  # in a second look, the line that ran last
    writes: dict[str, Stack] = dataclasses.field(default_factory=dict)  # the first, by the store's name


@on(Call)
def begin_a_fetch(call: Call, stream: Stream) -> None:
    if call.frame.f_code.co_name == "__getitem__":
        datasets = stream.notes(_Datasets)
        datasets.on_call(call.frame)
        if datasets.is_following not in stream.needs_lines and datasets.is_following():
            stream.needs_lines.append(datasets.is_following)


@on(Line)
def follow_a_fetch(line: Line, stream: Stream) -> None:
    for finding in stream.notes(_Datasets).on_line(*line):
        stream.report(finding)


@on(Epoch)
def look_again(event: Epoch, stream: Stream) -> None:
    if stream.notes(_Datasets).begin_epoch():
        stream.attention.renew()


@on(Finish)
def admit_the_undecided(event: Finish, stream: Stream) -> None:
    for dataset in list(stream.notes(_Datasets).suspects.values()):
        if not dataset.second_looks:
            stream.sessions.admit(_UNDECIDED.format(dataset.line))


class _Datasets:
    def __init__(self) -> None:
        self._found: list[Finding] = []
        self._known: dict[int, tuple[Any, _Dataset]] = {}
        self.suspects: dict[int, _Dataset] = {}
        self.fetches: list[_Fetch] = []

    def is_following(self) -> bool:
        return bool(self.fetches or self.suspects)

    def begin_epoch(self) -> bool:
        """Whether to look again: a change to a cached sample cannot be seen in the epoch that stores it."""
        again = [state for _, state in self._known.values() if state.fills_a_cache and state.epochs < _EPOCHS]
        for state in again:
            state.looks, state.fills_a_cache = 0, False
            state.epochs += 1
        return bool(again)

    def on_call(self, frame: FrameType) -> None:
        """Of any `__getitem__`."""
        code = frame.f_code
        if code.co_argcount != 2:
            return
        dataset, index = (frame.f_locals.get(name) for name in code.co_varnames[:2])
        known = self._known.get(id(dataset))
        if known and known[1].looks >= _SAMPLES_WATCHED and id(dataset) not in self.suspects:
            return
        if not values.is_a(dataset, torch.utils.data.Dataset) and not modules.is_loader(frame.f_back):
            return
        if (
            values.is_a(index, torch.Tensor)
            or not hasattr(type(index), "__index__")
            or values.is_array(index)
        ):
            return
        state, index = self._state_of(dataset), operator.index(index)  # type: ignore[arg-type]
        if state and (index in state.samples or state.looks < _SAMPLES_WATCHED):
            if not state.looks and state.epochs == 1:
                state.started_at_zero = {name for name, store in _stores(dataset) if _is_zero(store)}
            state.looks += 1
            before = _digests(dataset, index)
            running = (frame, frame.f_lineno) if index in state.samples or state.has_windows else None
            self.fetches.append(_Fetch(frame, dataset, index, before, before, _contents(dataset), running))

    def on_line(self, frame: FrameType, event: str, argument: Any) -> list[Finding]:
        for fetch in list(self.fetches):
            if fetch.running:
                now = _digests(fetch.dataset, fetch.index)
                for name in now:
                    if now[name] != fetch.latest.get(name) and name not in fetch.writes:
                        fetch.writes[name] = capture(*fetch.running, whole=True)
                running = frame if event != "return" else outside_torch(frame.f_back) or frame
                fetch.latest, fetch.running = now, (running, running.f_lineno)
            if frame is fetch.frame and event == "return":
                self.fetches.remove(fetch)
                self._conclude(fetch, argument)
        found, self._found = self._found, []
        return found

    def _state_of(self, dataset: Any) -> _Dataset | None:
        key = id(dataset)
        if key not in self._known and type(dataset).__weakrefoffset__:
            forget = lambda _: (self._known.pop(key, None), self.suspects.pop(key, None))  # noqa: E731
            self._known[key] = (weakref.ref(dataset, forget), _Dataset())
        return self._known[key][1] if key in self._known else None

    def _changes_a_neighbour(self, fetch: _Fetch, state: _Dataset) -> bool:
        """Windows of one series overlap, so the harm is done before any of them is fetched again."""
        for name, now in _contents(fetch.dataset).items():
            stretch = _stretch_between(fetch.contents.get(name, now), now)
            earlier = state.stretches.setdefault(name, [])
            overlaps = any(
                each != stretch and (stretch.start in each or each.start in stretch) for each in earlier
            )
            earlier += [stretch] if stretch else []
            if stretch and overlaps and name in fetch.writes and _takes_a_window(name, fetch):
                summary = (
                    f"{type(fetch.dataset).__name__} changes the data that it stores in `{name}`, "
                    "of which other samples are made too"
                )
                self._found.append(
                    spoilt_values("aliasing", summary, _ADVICE, fetch.writes[name], is_certain=False)
                )
                state.looks = _SAMPLES_WATCHED
                state.samples.clear()
                self.suspects.pop(id(fetch.dataset), None)
                return True
            state.has_windows |= bool(stretch and overlaps)
        return False

    def _conclude(self, fetch: _Fetch, sample: Any) -> None:
        key, index = id(fetch.dataset), fetch.index
        state, after = self._known[key][1], _digests(fetch.dataset, index)
        stores = dict(_stores(fetch.dataset))
        changed = {}  # by the store's name: whether the sample is that store's own memory
        for name, (own, rest) in after.items():
            own_before, rest_before = fetch.before.get(name, (None, None))
            only_own = own_before is not None and own != own_before and rest == rest_before
            is_part = (own, rest) != (own_before, rest_before) and _is_part_of(sample, stores[name], index)
            state.fills_a_cache |= own_before is None and own is not None and is_part
            if own_before is not None and (only_own or is_part):
                changed[name] = only_own and is_part
        if index not in state.samples and self._changes_a_neighbour(fetch, state):
            return
        if index not in state.samples:
            if changed and sample is not None:
                state.samples[index] = _digest(sample, _OWN_BYTES)
                state.line = f"{fetch.frame.f_code.co_filename}:{fetch.frame.f_code.co_firstlineno}"
                self.suspects[key] = state
            return
        state.second_looks += 1
        is_different = state.samples.pop(index) != _digest(sample, _OWN_BYTES)
        for name, is_certain in changed.items() if is_different else ():
            if name in fetch.writes and _feeds_the_sample(name, fetch, state.started_at_zero):
                summary = (
                    f"{type(fetch.dataset).__name__} changes the data that it stores in `{name}`, so "
                    "the same index gives another sample each time"
                )
                self._found.append(
                    spoilt_values("aliasing", summary, _ADVICE, fetch.writes[name], is_certain=is_certain)
                )
                state.samples.clear()
                break
        if not state.samples or state.second_looks >= _SECOND_LOOKS:
            state.samples.clear()
            state.looks = max(state.looks, _SAMPLES_WATCHED * (state.second_looks >= _SECOND_LOOKS))
            self.suspects.pop(key, None)


def _stores(dataset: Any, prefix: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    """Whatever may hold one item for each sample."""
    for name, value in list(getattr(dataset, "__dict__", {}).items()):
        columns = values.items_of(value)
        is_table = (is_tuple := type(value) is tuple) or (
            values.is_a(value, dict) and str in map(type, value)
        )
        if values.is_a(value, torch.utils.data.Dataset) and depth:
            yield from _stores(value, f"{prefix}{name}.", depth - 1)
        elif is_table and 0 < len(columns) <= 16 and (not is_tuple or all(map(_is_an_array, columns))):
            keys = range(len(columns)) if is_tuple else dict.keys(value)
            yield from ((f"{prefix}{name}[{key!r}]", column) for key, column in zip(keys, columns))
        elif columns or _is_an_array(value):
            yield prefix + name, value


def _is_an_array(value: Any) -> bool:
    return values.is_array(value) or (values.is_a(value, torch.Tensor) and memory.is_readable(value))


def _is_zero(store: Any) -> bool:
    if not _is_an_array(store):
        return all(type(item) in (int, float) and not item for item in values.items_of(store))
    contents = (
        store.nbytes <= _OTHER_BYTES and store.tobytes()
        if values.is_array(store)
        else memory.copy_of_bytes(store)
    )
    return bool(contents and not contents.strip(b"\0"))


def _digests(dataset: Any, index: int) -> dict[str, tuple[object, object]]:
    digests = {}
    for name, store in _stores(dataset):
        if not _is_an_array(store):
            own = values.item_of(store, index)
            rest = [item for item in values.items_of(store) if _is_an_array(item) and item is not own]
            digests[name] = (_digest(own, _OWN_BYTES), _digest(rest, _OTHER_BYTES // 64))
        elif store.shape and 0 <= index < store.shape[0]:
            with memory.out_of_sight():
                store = store.view(_array_type(store)) if values.is_array(store) else memory.detached(store)
                rest = [store[:index], store[index + 1 :]]
                digests[name] = (_digest(store[index : index + 1], _OWN_BYTES), _digest(rest, _OTHER_BYTES))
    return digests


def _contents(dataset: Any) -> dict[str, bytes]:
    arrays = ((name, store) for name, store in _stores(dataset) if _is_an_array(store))
    contents = {
        name: store.nbytes <= _OTHER_BYTES and store.tobytes()
        if values.is_array(store)
        else memory.copy_of_bytes(store)
        for name, store in arrays
    }
    return {name: data for name, data in contents.items() if data}


def _stretch_between(before: bytes, after: bytes) -> range:
    """From the first byte that differs to the last."""
    difference = int.from_bytes(before, "little") ^ int.from_bytes(after, "little")
    lowest = (difference & -difference).bit_length()
    return range((lowest - 1) // 8, (difference.bit_length() + 7) // 8) if difference else range(0)


def _takes_a_window(name: str, fetch: _Fetch) -> bool:
    """The function slices the store from a start that moves, which it would not do with a scratch buffer."""
    statement = statements.running_in(fetch.frame)
    return statement is not None and any(
        isinstance(node, ast.Subscript)
        and syntax.last_name(node.value) == name.rpartition(".")[2]
        and any(
            isinstance(part, ast.Slice) and isinstance(part.lower, (ast.Name, ast.BinOp))
            for part in ast.walk(node)
        )
        and isinstance(node.ctx, ast.Load)
        for node in ast.walk(statement.scope)
    )


def _array_type(array: Any) -> type:
    """NumPy's own, whose indexing runs no code of a subclass."""
    return next(kind for kind in type(array).__mro__ if kind.__name__ == "ndarray")


def _digest(value: Any, most_bytes: int, depth: int = 3) -> object:
    if _is_an_array(value) or type(value).__module__ == "numpy":
        if values.is_a(value, torch.Tensor):
            return value.numel() * value.element_size() <= most_bytes and memory.fingerprint(value)
        return getattr(value, "nbytes", most_bytes + 1) <= most_bytes and zlib.crc32(value.tobytes())
    if type(value) in (int, float, bool, str):
        return repr(value)
    items = values.items_of(value) if depth else []
    return tuple(_digest(item, most_bytes, depth - 1) for item in items) if items else None


def _spans(value: Any, depth: int = 3) -> Iterator[range]:
    """Of the addresses of each array within it."""
    if values.is_array(value):
        start = value.__array_interface__["data"][0]
        reach = [stride * (size - 1) for stride, size in zip(value.strides, value.shape)]
        yield range(
            start + sum(min(0, each) for each in reach), start + sum(max(0, each) for each in reach) + 1
        )
    elif _is_an_array(value):
        last = sum(stride * (size - 1) for stride, size in zip(value.stride(), value.shape))
        yield range(value.data_ptr(), value.data_ptr() + last * value.element_size() + 1)
    elif depth:
        yield from (span for item in values.items_of(value) for span in _spans(item, depth - 1))


def _is_part_of(sample: Any, store: Any, index: int) -> bool:
    """A buffer that is given out whole is no store of samples."""
    stored = [*_spans(store), *_spans(values.item_of(store, index))]
    return any(
        part.start in whole and (not _is_an_array(store) or len(part) < len(whole))
        for part in _spans(sample)
        for whole in stored
    )


def _feeds_the_sample(name: str, fetch: _Fetch, started_at_zero: set[str]) -> bool:
    """Not a counter that nothing reads, nor a place for results that is filled before it is read."""
    write = fetch.writes[name].outside_torch
    statement = statements.at(write.file, write.line)
    attribute = name.partition("[")[0].rpartition(".")[2]
    target = syntax.target_of(statement, None) if statement else None
    if not statement or attribute not in map(syntax.last_name, syntax.chain(target)):
        return True  # it went through another name, which was taken from the store
    if isinstance(getattr(statement.node, "op", None), ast.Add) and name in started_at_zero:
        return False
    others = [each for each in statements.in_scope(write.file, statement.scope) if each is not statement]
    readers = [each for each in others if _reads(each, attribute)]
    overwrites = isinstance(statement.node, ast.Assign) or "copy_" in map(syntax.last_name, statement.walk())
    if overwrites:
        is_from_itself = isinstance(statement.node, ast.Assign) and _reads(statement, attribute)
        is_partial = isinstance(target, ast.Subscript) or "," in write.source.partition("=")[0]
        is_read_first = any(
            each.lines.start < write.line and not isinstance(each.node, ast.If) for each in readers
        )
        return is_from_itself or is_read_first or (is_partial and bool(readers))
    return bool(readers) or not isinstance(statement.node, (ast.AugAssign, ast.Expr))


def _reads(statement: statements.Statement, attribute: str) -> bool:
    return any(attribute in map(syntax.last_name, syntax.chain(read)) for read in syntax.reads(statement))
