"""Stands in for cupy.cuda.runtime."""

import ctypes
import types

from emulator.errors import CUDARuntimeError, EmulatorError
from emulator.machine import active
from emulator.memory import arena

__all__ = [
    "CUDARuntimeError",
    "cudaDevAttrMaxSharedMemoryPerBlockOptin",
    "cudaDevAttrMultiProcessorCount",
    "deviceGetAttribute",
    "deviceGetPCIBusId",
    "deviceSynchronize",
    "getDevice",
    "getDeviceCount",
    "memGetInfo",
    "memcpyAsync",
    "memcpyDefault",
    "memoryTypeUnregistered",
    "memsetAsync",
    "pointerGetAttributes",
    "setDevice",
]

cudaDevAttrMultiProcessorCount = 16
cudaDevAttrMaxSharedMemoryPerBlockOptin = 97
memcpyDefault = 4
memoryTypeUnregistered, memoryTypeHost, memoryTypeDevice = 0, 1, 2


def getDeviceCount():
    active().start_cuda()
    if not active().cards:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(active().cards)


def getDevice():
    active().start_cuda()
    return active().thread.device


def setDevice(device):
    """Since CUDA 12, this opens the card."""
    active().use_card(device)


def deviceGetAttribute(attrib, device):
    profile = active().card(device).profile
    return {
        cudaDevAttrMultiProcessorCount: profile.multiprocessors,
        cudaDevAttrMaxSharedMemoryPerBlockOptin: profile.max_shared_bytes,
    }[attrib]


def deviceGetPCIBusId(device):
    return active().card(device).bus_id


def deviceSynchronize():
    active().use_card()
    active().host_syncs += 1
    active().finish()


def memGetInfo():
    card = active().card(active().use_card())
    return card.free_bytes, card.profile.memory_bytes


def pointerGetAttributes(ptr):
    if arena().holds(ptr):
        return types.SimpleNamespace(type=memoryTypeDevice, device=active().device_at(ptr))
    pinned = _pinned_block(ptr) is not None
    return types.SimpleNamespace(type=memoryTypeHost if pinned else memoryTypeUnregistered)


def memsetAsync(ptr, value, size, stream):
    own_queue(stream).submit(lambda: arena().fill(ptr, value, size))


def memcpyAsync(dst, src, size, kind, stream):
    """As in CUDA, pageable host memory is dealt with before returning, and pinned memory later."""
    machine, queue, memory = active(), own_queue(stream), arena()
    if memory.holds(dst) and memory.holds(src):
        queue.submit(lambda: memory.copy(dst, src, size))
        return
    queue.refuse_in_capture()
    uploading = memory.holds(dst)
    if uploading:
        machine.bytes_to_device += size
    else:
        machine.bytes_to_host += size
    host = src if uploading else dst
    if _pinned_block(host) is not None:

        def copy_pinned():
            if _pinned_block(host, machine) is None:
                raise EmulatorError("pinned memory was freed before its copy ran")
            memory.copy(dst, src, size)

        queue.submit(copy_pinned)
    elif uploading:
        staged = (ctypes.c_char * size)()
        ctypes.memmove(staged, src, size)
        queue.submit(lambda: memory.copy(dst, ctypes.addressof(staged), size))
    else:
        queue.submit(lambda: memory.copy(dst, src, size))
        queue.run()


def own_queue(stream):
    """The queue of a stream handle, which must belong to the current device."""
    queue = active().queue(stream)
    if queue.device != active().use_card():
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: the stream is another device's")
    return queue


def _pinned_block(address, machine=None):
    blocks = (machine or active()).pinned
    return next((block for block in blocks if 0 <= address - block.ptr < block.size), None)
