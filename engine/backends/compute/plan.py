"""A program on a driver's queue. Arguments are set once, and a frame is its uploads, one wait and its downloads."""

from collections.abc import Collection, Mapping, Sequence
from time import perf_counter

import numpy as np

from engine.backends.compute.driver import Driver, Place, Transfer
from engine.backends.constants import fill_constant, place_constants
from engine.cache import Cache
from engine.compiler.program import Program, require_finite
from engine.errors import TargetError
from engine.ir.builder import ALIGNMENT
from engine.ir.sizes import round_up
from engine.ir.views import Storage
from engine.kernels.common.picture import ResizeArguments, ResizeTables
from engine.options import Progress
from engine.profile import Step
from engine.tensor import Array


class QueuePlan:
    """Owns the driver. A frame downloads the tensors that were read after the one before; the first, the `outputs`."""

    def __init__(
        self, driver: Driver, program: Program, outputs: Collection[str], device: str, progress: Progress
    ) -> None:
        self.notice: str | None = None
        self.device, self._driver, self._program, self._wanted = device, driver, program, set(outputs)
        store = Cache()
        self._places = allocate(driver, program)
        self._launches = driver.load(program.kernels, store, progress)
        for done, storage in enumerate(program.constants):
            progress("Packing weights", done, len(program.constants))
            fill_constant(store, storage, values := np.empty(storage.size, np.uint8))
            driver.run([(self._places[storage], values)], (), ())
        store.trim()
        self._bind(self._places.keys())
        self._tables: dict[Storage, tuple[ResizeTables, int]] = {}
        self._fetched: dict[Storage, Array] = {}
        self._kernel_ms: Array = np.zeros(0)

    def run(self, feeds: Mapping[str, Array]) -> tuple[Sequence[Step], Array]:
        start, program = perf_counter(), self._program
        route = program.route(feeds)
        uploads: list[Transfer] = []
        for name, array in feeds.items():
            if view := program.feeds.get(name):
                require_finite(name, array)
                uploads.append((self._places[view.storage], np.ascontiguousarray(array)))
        for name, resize in program.resizes:
            if name in feeds:
                uploads += self._bind_picture(resize, feeds[name])
        self._fetched = {}
        fetched, self._wanted = self._room_for(self._wanted), set()
        downloads = [(self._places[storage], values) for storage, values in fetched.items()]
        ready = perf_counter()
        ms = self._driver.run(uploads, self._launches[route.first :], downloads)
        self._fetched, self._kernel_ms, times = fetched, ms[1:], route.times(ms[1:])
        times[0] += (ready - start) * 1e3 + ms[0]
        if route.steps[-1].on_host:
            times[-1] += max(0.0, (perf_counter() - ready) * 1e3 - ms.sum())
        return route.steps, times

    def time_kernels(self, feeds: Mapping[str, Array]) -> dict[int, float]:
        """Runs from the inputs, and returns the milliseconds of each kernel by its `id`."""
        self.run(feeds)
        return dict(zip(map(id, self._program.kernels), self._kernel_ms.tolist(), strict=True))

    def read(self, name: str) -> Array:
        view, shape = self._program.kept[name]
        self._wanted.add(name)
        if view.storage not in self._fetched:
            fetched = self._room_for([name])
            self._driver.run((), (), [(self._places[view.storage], fetched[view.storage])])
            self._fetched |= fetched
        return np.array(view.array(self._fetched[view.storage]), order="C").reshape(shape)

    def close(self) -> None:
        self._launches, self._places, self._fetched = [], {}, {}
        self._driver.close()

    def _room_for(self, names: Collection[str]) -> dict[Storage, Array]:
        storages = (self._program.kept[name][0].storage for name in names)
        return {storage: np.empty(storage.size, np.uint8) for storage in storages}

    def _bind(self, changed: Collection[Storage]) -> None:
        for kernel, launch in zip(self._program.kernels, self._launches, strict=True):
            if any(s in changed for s in kernel.arguments) and all(s in self._places for s in kernel.arguments):
                self._driver.bind(launch, [self._places[storage] for storage in kernel.arguments])

    def _bind_picture(self, resize: ResizeArguments, picture: Array) -> list[Transfer]:
        """A picture has a block of its own, which grows by doubling. Its tables go up only when its size changes."""
        region, tables = resize.crop(picture, compact=True)
        pixels = resize.pixels.storage
        last, room = self._tables.get(pixels, (None, 0))
        if last is not tables:
            self._tables.pop(pixels, None)
            sizes = tables.places.nbytes, tables.weights.nbytes, tables.intermediate, region.nbytes
            *offsets, size = np.cumsum([0, *(round_up(size, ALIGNMENT) for size in sizes)]).tolist()
            if size > room:
                room = max(size, min(2 * room, self._driver.largest_block))
                self._places[pixels] = Place(_block(self._driver, room, "the picture needs"), 0)
            storages = [view.storage for view in (resize.places, resize.weights, resize.intermediate, resize.pixels)]
            places = [Place(self._places[pixels].block, offset) for offset in offsets]
            self._places.update(zip(storages, places, strict=True))
            self._bind(storages)
            self._driver.run([(places[0], tables.places), (places[1], tables.weights)], (), ())
            self._tables[pixels] = tables, room
        return [(self._places[pixels], region)]


def allocate(driver: Driver, program: Program) -> dict[Storage, Place]:
    """One block is the arena, and one holds the constants."""
    places: dict[Storage, Place] = {}
    for what, (offsets, size) in (
        ("its tensors need", program.arena(ALIGNMENT)),
        ("its weights need", place_constants(program, ALIGNMENT)),
    ):
        block = _block(driver, size, what)
        places |= {storage: Place(block, offset) for storage, offset in offsets.items()}
    return places


def _block(driver: Driver, size: int, what: str) -> object:
    if size > driver.largest_block:
        raise TargetError(
            f"{what} {size / 2**20:.0f} MiB, and a buffer on {driver.device.name} holds at most "
            f"{driver.largest_block >> 20} MiB: use --target cpu"
        )
    return driver.allocate(max(size, ALIGNMENT))
