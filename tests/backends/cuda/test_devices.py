"""Finding, choosing and sizing up cards, and saying why none can be used."""

import dataclasses
import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost as gb
from emulator import PROFILES, emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import devices
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.cli import main
from tests.problems import fit, regression

X, Y = regression(200)
CONTEXT = 300 << 20
PASCAL = dataclasses.replace(PROFILES["T4"], name="P40", compute_capability=(6, 1))
VOLTA = dataclasses.replace(PROFILES["T4"], name="V100", compute_capability=(7, 0))


def raising(error):
    def call(*arguments):
        raise error

    return call


def test_cards_are_listed_and_the_freest_is_chosen():
    with emulated_cuda(["T4", "H100"]) as gpu:
        assert devices.why_unusable() is None
        assert devices.list_devices() == [
            devices.Device(0, "Emulated T4", 15 << 30, 15 << 30, (7, 5)),
            devices.Device(1, "Emulated H100", 80 << 30, 80 << 30, (9, 0)),
        ]
        assert devices.choose_device() == 1
        assert devices.driver_version().startswith("580")
        assert gpu.open_cards == []


def test_cards_are_numbered_as_cuda_shows_them():
    with emulated_cuda(["T4", "H100"]) as gpu:
        api = sys.modules["cupy"].cuda.runtime
        api.getDeviceCount, api.deviceGetPCIBusId = lambda: 1, lambda _: gpu.cards[1].bus_id
        assert [(card.index, card.name) for card in devices.list_devices()] == [
            (0, "Emulated H100")
        ]


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("nvml_knows_memory", [True, False])
def test_live_memory_counts_as_used_and_pooled_memory_as_free(device, nvml_knows_memory):
    with emulated_cuda(devices=2, memory_bytes=4096):
        if not nvml_knows_memory:
            nvml = sys.modules["pynvml"]
            nvml.nvmlDeviceGetMemoryInfo = raising(nvml.NVMLError("Not Supported"))
        runtime = Runtime(device)
        held = runtime.empty(1024, np.uint8)
        assert devices.list_devices()[device].free_bytes == 3072
        with pytest.raises(MemoryError, match=r"4,096 bytes needed, 3,072 bytes free\. Use less\."):
            devices.require_memory(runtime, 4096, "Use less.")
        del held
        assert devices.list_devices()[device].free_bytes == 4096
        devices.require_memory(runtime, 4096, "Use less.")


@pytest.mark.parametrize("asked", ["auto", "cuda", "cuda:2"])
def test_a_fit_and_its_predictions_open_one_card_and_start_nvml_once(asked):
    with emulated_cuda(devices=4, context_bytes=CONTEXT) as gpu:
        booster = fit({"device": asked}, (X, Y), 2)
        loaded = gb.Booster(model_file=booster.save_raw())
        for model in (booster, booster, loaded):
            model.predict(X)
        with ThreadPoolExecutor(1) as pool:  # A new thread starts on card 0.
            pool.submit(loaded.predict, X, pred_contribs=True).result()
        gb.release_gpu_memory()
        assert gpu.open_cards == [2 if asked == "cuda:2" else 0]
        assert gpu.nvml_starts == 1


def test_a_choice_is_kept_before_the_card_is_opened():
    with emulated_cuda(devices=2) as gpu:
        assert devices.choose_device() == 0
        gpu.cards[0].live_bytes += CONTEXT
        assert devices.choose_device() == 0


def test_choosing_opens_no_card_whose_memory_nvml_cannot_tell():
    with emulated_cuda(devices=2) as gpu:
        nvml = sys.modules["pynvml"]
        nvml.nvmlDeviceGetMemoryInfo = raising(nvml.NVMLError("Not Supported"))
        assert (devices.choose_device(), gpu.open_cards) == (0, [])


def test_a_full_card_0_stops_only_work_on_card_0():
    expected = fit({}, (X, Y), 2).save_raw()
    with emulated_cuda(devices=2, context_bytes=CONTEXT) as gpu:
        gpu.cards[0].live_bytes = gpu.cards[0].free_bytes
        with pytest.raises(RuntimeError, match=r"cuda:0 cannot be opened.*nvidia-smi"):
            select_backend("cuda:0")
        for device in ("auto", "cuda:1"):
            assert fit({"device": device}, (X, Y), 2).save_raw() == expected


class OnlyInterface:
    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("asked", ["auto", "cuda"])
@pytest.mark.parametrize("form", ["integers", "interface", "coo"])
def test_work_follows_the_data_and_leaves_the_users_card_current(asked, form):
    import scipy.sparse

    features, labels, qid = np.nan_to_num(3 * X).astype(np.int16), Y > 0, np.arange(len(X)) // 10
    host = scipy.sparse.coo_matrix(features) if form == "coo" else features

    def results(data, labels, qid, device):
        model = gb.GPUBoostClassifier(n_estimators=2, device=device).fit(data, labels)
        ranker = fit({"device": device, "objective": "rank:map"}, gb.DMatrix(data, labels, qid=qid))
        return model.predict(data), ranker.save_raw()

    expected = results(host, labels, qid, "cpu")
    with emulated_cuda(devices=3) as gpu:
        cupy, sparse = sys.modules["cupy"], sys.modules["cupyx.scipy.sparse"]
        with cupy.cuda.Device(2):
            data = sparse.coo_matrix(host) if form == "coo" else cupy.asarray(host)
            given = OnlyInterface(data) if form == "interface" else data
            fields = cupy.asarray(labels), cupy.asarray(qid.astype(np.int32))
        predicted, ranker = results(given, *fields, asked)
        assert cupy.cuda.runtime.getDevice() == 0
        assert [card.live_bytes + card.pooled_bytes for card in gpu.cards[:2]] == [0, 0]
        assert (predicted.get().tolist(), ranker) == (expected[0].tolist(), expected[1])


def machine_facts(capsys):
    assert main(["info", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def no_headers():
    sys.modules["cuda.pathfinder"].find_nvidia_header_directory = lambda libname: None


def old_cupy():
    sys.modules["cupy"].__version__ = "14.0.1"


@pytest.mark.parametrize(
    ("card", "spoil", "reason"),
    [
        (PASCAL, None, "P40) has compute capability 6.1, and gpuboost needs 7.0"),
        (VOLTA, None, "V100) has compute capability 7.0, which this CUDA has dropped"),
        ("T4", no_headers, "headers are missing; install gpuboost with its cuda13 extra"),
        ("T4", old_cupy, "CuPy 14.0.1 is older than 14.1"),
    ],
)
def test_auto_is_the_cpu_where_kernels_could_not_be_built(card, spoil, reason, capsys):
    with emulated_cuda([card]) as gpu:
        if spoil:
            spoil()
        assert select_backend("auto").name == "cpu"
        with pytest.raises(RuntimeError, match="was asked for") as refusal:
            select_backend("cuda")
        facts = machine_facts(capsys)
        assert reason in facts["why_no_gpu"] and reason in str(refusal.value)
        assert (facts["default_device"], gpu.open_cards, gpu.nvml_starts) == ("cpu", [], 1)


def test_volta_is_usable_with_a_compiler_that_knows_it():
    with emulated_cuda([VOLTA]):
        sys.modules["cupy.cuda.nvrtc"].getSupportedArchs = lambda: (50, 61, 70, 75, 90)
        assert select_backend("auto").name == "cuda:0"


def test_an_old_card_beside_a_new_one_is_passed_over(capsys):
    with emulated_cuda([dataclasses.replace(PASCAL, memory_bytes=99 << 30), "T4"]):
        assert select_backend("auto").name == "cuda:1"
        assert list(devices.usable_bus_ids()) == [1]
        with pytest.raises(RuntimeError, match="compute capability 6\\.1"):
            select_backend("cuda:0")
        assert main(["info"]) == 0
        assert "not usable: cuda:0 (P40)" in capsys.readouterr().out


def test_what_was_missing_can_be_installed_without_a_restart():
    with emulated_cuda():
        cupy, sys.modules["cupy"] = sys.modules["cupy"], None
        assert "CuPy cannot be imported" in devices.why_unusable()
        sys.modules["cupy"] = cupy
        assert devices.why_unusable() is None


def choices_in_a_child():
    gb.release_gpu_memory()
    with pytest.raises(RuntimeError) as refusal:
        select_backend("cuda")
    return select_backend("auto").name, str(refusal.value)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("starter", ["gpuboost", "another library"])
def test_a_fork_is_named(starter):
    with emulated_cuda():
        if starter == "gpuboost":
            select_backend("cuda")
        else:
            sys.modules["cupy"].zeros(1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            automatic, refusal = pool.apply_async(choices_in_a_child).get(timeout=60)
    assert automatic == "cpu"
    assert "after a fork" in refusal and "spawn" in refusal and "install" not in refusal


def test_no_driver_is_reported_without_importing_cupy():
    with emulated_cuda():
        nvml = sys.modules["pynvml"]
        nvml.nvmlInit = raising(nvml.NVMLError("NVML Shared Library Not Found"))
        del sys.modules["cupy"]
        assert "no NVIDIA driver" in devices.why_unusable()
        assert (devices.driver_version(), devices.list_devices()) == (None, [])
        with pytest.raises(RuntimeError, match="no NVIDIA driver"):
            devices.choose_device()
        assert "cupy" not in sys.modules


def test_no_card():
    with emulated_cuda(devices=0):
        assert "sees no card" in devices.why_unusable()


def test_no_cupy_names_the_extra_that_fits_the_driver():
    with emulated_cuda():
        sys.modules["cupy"] = None
        sys.modules["pynvml"].nvmlSystemGetCudaDriverVersion = lambda: 12040
        assert "cuda12 extra" in devices.why_unusable()


@pytest.mark.parametrize(
    ("module", "function", "replacement", "reason"),
    [
        ("pynvml", "nvmlSystemGetCudaDriverVersion", lambda: 11080, "only CUDA 11"),
        ("cupy.cuda.nvrtc", "getSupportedArchs", raising(RuntimeError("libnvrtc.so.13")), "NVRTC"),
        (
            "cupy.cuda.runtime",
            "getDeviceCount",
            raising(RuntimeError("cudaErrorNoDevice")),
            "CUDA_VISIBLE_DEVICES",
        ),
        (
            "cupy.cuda.runtime",
            "getDeviceCount",
            raising(RuntimeError("cudaErrorInsufficientDriver")),
            "to match the driver",
        ),
    ],
)
def test_other_reasons(module, function, replacement, reason):
    with emulated_cuda():
        setattr(sys.modules[module], function, replacement)
        assert reason in devices.why_unusable()
