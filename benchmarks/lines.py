"""The part of `python -m benchmarks` that times the `jetsc stream` command."""

from collections.abc import Iterator

from benchmarks.process import measure
from benchmarks.tables import Row
from benchmarks.timing import Setting

_TURNS = 5


def lines(setting: Setting) -> Iterator[Row]:
    """Lines a second through `jetsc stream`, after start-up, for 1,000 streams.

    "share" is that rate divided by the rate of `push_array` on the same samples.
    """
    sizes = setting.sizes
    paths = {name: setting.scratch / name for name in sizes.models}
    jobs = [(name, sizes.lengths[0], path) for name, path in paths.items()]
    measure("workers.classifiers:save_models", jobs)
    for name, path in paths.items():
        found = measure(
            "workers.lines:rates", path, sizes.many_streams // 10, _TURNS if sizes.seconds else 1
        )
        array = found["rates"].pop("push_array")
        for form, rate in found["rates"].items():
            speeds = {"lines/s": rate, "push_array samples/s": array}
            yield {"model": name, "form": form, **speeds, "share": rate / array}
