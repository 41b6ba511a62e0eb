"""The CUDA runtime, its arrays and its argument checks, on the emulator."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from emulator import emulated_cuda
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.backends.cuda.process import device_of
from gpuboost.backends.cuda.runtime import Runtime

SOURCE = """
using i64 = long long;
struct Node { int feature; double value; };
// extern "C" __global__ void add(float commented_out)
extern "C" __global__ void __launch_bounds__(64) add(const i64* __restrict__ x, /*a, b*/ i64* sum) {
  sum[threadIdx.x] += x[threadIdx.x];
}
extern "C" __global__ void mixed(unsigned char small, bool flag, float real, Node node, Node* out,
                                 const void* optional) {
  out->feature = small + flag + node.feature + (optional ? 1000 : 0);
  out->value = real + node.value;
}
"""
NODE = np.dtype([("feature", np.int32), ("value", np.float64)], align=True)
RECORD = np.array([(20, 0.25)], NODE)[0]


@pytest.fixture
def gpu():
    with emulated_cuda(devices=2, memory_bytes=1 << 20) as machine:
        yield machine


@pytest.fixture
def runtime(gpu):
    return Runtime(0)


@pytest.fixture
def cupy(gpu):
    return sys.modules["cupy"]


@pytest.mark.parametrize(
    "host",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.array([(1, 2.5), (3, 4.5)], NODE),
        np.zeros((0, 3), np.uint8),
        np.array(7),
        np.arange(3, dtype=">i4"),
    ],
)
def test_round_trip(runtime, host):
    np.testing.assert_array_equal(runtime.download(runtime.upload(host)), host)


def test_views_match_numpys_and_keep_the_memory(gpu, runtime):
    host = np.arange(24, dtype=np.int32).reshape(4, 6)
    for view in (
        lambda a: a[-1],
        lambda a: a[1:3],
        lambda a: a[9:],
        lambda a: a[3:1],
        lambda a: a[1][2],
        lambda a: a.reshape(-1, 8)[1:].view(np.int64),
        lambda a: a.reshape((24,)).view(np.uint8),
    ):
        found = runtime.download(view(runtime.upload(host)))
        np.testing.assert_array_equal(found, view(host), strict=True)
    assert gpu.live_bytes == 0


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda runtime, a: np.asarray(a), TypeError),
        (lambda runtime, a: a[3], IndexError),
        (lambda runtime, a: a[::2], ValueError),
        (lambda runtime, a: a.reshape(2, -1), ValueError),
        (lambda runtime, a: a.view(np.int64), ValueError),
        (lambda runtime, a: runtime.empty(-1, np.int32), ValueError),
        (lambda runtime, a: runtime.upload_into(a, np.zeros(3, np.float32)), ValueError),
        (lambda runtime, a: runtime.copy_into(a, a[:2]), ValueError),
        (lambda runtime, a: runtime.copy_into(a[1:], a[:2]), ValueError),
        (lambda runtime, a: runtime.sort(a.view(np.float32)), TypeError),
        (lambda runtime, a: Runtime(1).clear(a), ValueError),
        (lambda runtime, a: Runtime(2), ValueError),
        (lambda runtime, a: runtime.kernel(SOURCE, "absent"), ValueError),
    ],
)
def test_misuse_is_refused(runtime, misuse, error):
    with pytest.raises(error):
        misuse(runtime, runtime.zeros(3, np.int32))


@pytest.mark.parametrize("pinned", [False, True])
def test_the_host_array_may_be_reused_after_an_upload(runtime, pinned):
    host = runtime.pinned(4) if pinned else np.empty(4, np.uint8)
    host[:] = 1
    array = runtime.upload(host)
    host[:] = 2
    assert runtime.download(array).tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
@pytest.mark.parametrize("size", [0, 200])
def test_sorts(runtime, dtype, size):
    host = np.random.default_rng(0).integers(-5, 5, size).astype(dtype)
    keys = runtime.upload(host)[1:]
    np.testing.assert_array_equal(runtime.download(runtime.sort(keys)), np.sort(host[1:]))
    order = runtime.download(runtime.argsort(keys))
    np.testing.assert_array_equal(order, np.argsort(host[1:], kind="stable"), strict=True)


def test_arguments_become_the_declared_types(runtime):
    out = runtime.zeros(1, NODE)  # The kernel leaves its padding unwritten.
    runtime.kernel(SOURCE, "mixed")(1, 1, np.int64(255), np.True_, 2, RECORD, out, None)
    assert runtime.download(out).tolist() == [(276, 2.25)]


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, 256, ValueError, "small.*outside 0..255"),
        (0, -1, ValueError, "outside"),
        (0, 1.0, TypeError, "small"),
        (1, 2, ValueError, "flag"),
        (2, 1e60, ValueError, "too large"),
        (2, None, TypeError, "real"),
        (3, 5, TypeError, "record"),
        (4, np.zeros(1, NODE), TypeError, "expected a DeviceArray"),
    ],
)
def test_a_wrong_argument_is_named(runtime, position, value, error, message):
    arguments = [1, True, 1.0, RECORD, runtime.empty(1, NODE), None]
    arguments[position] = value
    with pytest.raises(error, match=message):
        runtime.kernel(SOURCE, "mixed")(1, 1, *arguments)


def test_launch_checks(gpu, runtime):
    add, x = runtime.kernel(SOURCE, "add"), runtime.zeros(4, np.int64)
    with pytest.raises(TypeError, match="takes 2 arguments, got 1"):
        add(1, 4, x)
    with pytest.raises(TypeError, match="array of int64, got float64"):
        add(1, 4, x.view(np.float64), x)
    with pytest.raises(TypeError, match="structured dtype"):
        runtime.kernel(SOURCE, "mixed")(1, 1, 1, True, 1.0, RECORD, x, x)
    with pytest.raises(ValueError, match="shared memory"):
        add(1, 4, x, x, shared=runtime.max_shared_bytes + 1)
    add(0, 4, x, x)
    assert gpu.launches == 0


def test_a_graph_replays_and_keeps_its_arrays(runtime):
    add, total = runtime.kernel(SOURCE, "add"), runtime.zeros(4, np.int64)
    held = [runtime.upload(np.arange(4)), runtime.empty(4, np.int64), runtime.empty(4, np.int64)]

    def step():
        runtime.clear(held[1])
        add(1, 4, held[0], held[1])
        runtime.copy_into(held[2], held[1])
        add(1, 4, held[2], total)

    graph = runtime.capture(step)
    held.clear()
    assert not runtime.download(total).any()
    for _ in range(3):
        graph.launch()
    assert runtime.download(total).tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize(
    "action",
    [
        lambda runtime, a: runtime.empty(1, np.int64),
        lambda runtime, a: runtime.synchronize(),
        lambda runtime, a: runtime.download(a),
        lambda runtime, a: runtime.upload_into(a, np.arange(2)),
        lambda runtime, a: runtime.sort(a),
        lambda runtime, a: runtime.export(a),
    ],
)
def test_a_capture_refuses_allocations_and_syncs_and_recovers(runtime, action):
    array = runtime.upload(np.array([5, 4]))
    with pytest.raises(RuntimeError, match="being captured"):
        runtime.capture(lambda: action(runtime, array))
    assert runtime.download(array).tolist() == [5, 4]


def test_any_thread_and_any_current_device(gpu, cupy):
    runtime = Runtime(1)

    def work():
        cupy.cuda.Device(0).use()
        x = runtime.sort(runtime.upload(np.array([2, 1])))
        add = runtime.kernel(SOURCE, "add")
        add(1, 2, x, x, shared=60_000)
        runtime.capture(lambda: add(1, 2, x, x)).launch()
        runtime.record().synchronize()
        assert (gpu.card(0).live_bytes, gpu.card(1).live_bytes) == (0, 512)
        return runtime.download(x).tolist(), cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor(1) as pool:
        assert work() == pool.submit(work).result() == ([4, 8], 0)


def test_out_of_memory_says_what_was_needed_and_free(runtime):
    held = runtime.empty(1 << 19, np.uint8)
    with pytest.raises(MemoryError, match="600,000 bytes needed, 524,288 bytes free"):
        runtime.empty(600_000, np.uint8)
    del held
    assert runtime.free_bytes() == 1 << 20


def test_release_empties_the_pool(runtime, cupy):
    runtime.empty(512, np.uint8)
    assert cupy.get_default_memory_pool().free_bytes() == 512
    runtime.release()
    assert cupy.get_default_memory_pool().free_bytes() == 0


class DLPackOnly:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def interface_only(array):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, array=array)


@pytest.mark.parametrize("wrap", [lambda a: a, DLPackOnly, interface_only])
@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.T, lambda a: a[1:, 1::2], lambda a: a[::-1], lambda a: a[:0]]
)
def test_borrowing_sees_the_users_queued_work(gpu, runtime, cupy, wrap, view):
    host = np.arange(20.0).reshape(4, 5)
    with cupy.cuda.Stream(non_blocking=True):
        theirs = wrap(view(cupy.asarray(host) * 2))
        assert is_device_array(theirs)
        flat, shape, strides = runtime.borrow(theirs)
    del theirs
    assert gpu.bytes_to_host == 0
    found = np.ndarray(shape, flat.dtype, runtime.download(flat), 0, [8 * n for n in strides])
    np.testing.assert_array_equal(found, view(host) * 2)


def test_a_borrowed_array_outlives_the_work_queued_on_it(gpu, runtime, cupy):
    total, theirs = runtime.zeros(4, np.int64), cupy.asarray(np.arange(4))
    flat = runtime.borrow(theirs)[0]
    assert flat.ptr == theirs.data.ptr
    runtime.kernel(SOURCE, "add")(1, 4, flat, total)
    del flat, theirs
    assert runtime.download(total).tolist() == [0, 1, 2, 3]
    assert gpu.live_bytes == 512


def test_an_array_on_another_device_is_refused(runtime, cupy):
    with cupy.cuda.Device(1):
        theirs = cupy.ones(2)
    assert device_of(theirs) == device_of(interface_only(theirs)) == 1
    with pytest.raises(ValueError, match="device='cuda:1'"):
        runtime.borrow(theirs)


def test_an_export_is_ordered_for_the_users_stream(gpu, runtime, cupy):
    ours = runtime.upload(np.arange(3))
    with cupy.cuda.Stream(non_blocking=True):
        theirs = runtime.export(ours)
        runtime.clear(ours)
        assert gpu.host_syncs == 0
        runtime.synchronize()
        assert (theirs + 1).get().tolist() == [1, 2, 3]


def test_recognising_host_arrays_does_not_import_cupy():
    program = (
        "import sys, numpy; from gpuboost.backends.cuda.backend import is_device_array;"
        "sys.exit(is_device_array(numpy.ones(2)) or is_device_array([1]) or 'cupy' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", program]) == 0


@pytest.mark.parametrize("omitted", [None, "host wait", "copy's wait", "kernel's wait"])
def test_paging_needs_each_of_its_three_waits(runtime, omitted):
    add, total = runtime.kernel(SOURCE, "add"), runtime.zeros(1, np.int64)
    page, staging, used = runtime.zeros(1, np.int64), runtime.pinned(8), None
    for value in (1, 10, 100):
        staging.view(np.int64)[0] = value
        arrived = runtime.upload_async(page, staging, None if omitted == "copy's wait" else used)
        if omitted != "kernel's wait":
            runtime.wait(arrived)
        add(1, 1, page, total)
        used = runtime.record()
        if omitted == "kernel's wait":
            used.synchronize()
        if omitted != "host wait":
            arrived.synchronize()
    assert (runtime.download(total)[0] == 111) == (omitted is None)


def test_timing_events(runtime):
    start = runtime.record(timing=True)
    assert runtime.record(timing=True).seconds_since(start) >= 0
    with pytest.raises(RuntimeError, match="untimed"):
        runtime.record().seconds_since(start)


def test_streams_are_reused_but_never_shared(gpu):
    for _ in range(3):
        Runtime(0)
    assert len(gpu.queues) == 1
    both = [Runtime(0), Runtime(0)]
    assert len(gpu.queues) == len(both)


def test_nothing_is_cached_from_one_emulator_to_the_next():
    for profile, shared_bytes in (("H100", 227 << 10), ("T4", 64 << 10)):
        with emulated_cuda(profile) as gpu:
            runtime = Runtime(0)
            runtime.kernel(SOURCE, "add").load()
            assert (runtime.max_shared_bytes, gpu.sources) == (shared_bytes, {SOURCE})
