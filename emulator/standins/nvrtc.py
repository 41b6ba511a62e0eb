"""Stands in for cupy.cuda.nvrtc. Its "machine code" is the source, which g++ compiles on loading.

It needs no emulated machine, as NVRTC needs no card.
"""

from emulator.errors import EmulatorError

__all__ = [
    "NVRTCError",
    "compileProgram",
    "createProgram",
    "destroyProgram",
    "getCUBIN",
    "getPTX",
    "getProgramLog",
    "getSupportedArchs",
    "getVersion",
]


class NVRTCError(RuntimeError):
    pass


def getVersion():
    """No real one, so that a real card never takes this code from the cache."""
    return 0, 0


def getSupportedArchs():
    return 75, 80, 86, 87, 89, 90, 100, 120


def createProgram(src, name, headers, include_names):
    return {"source": src}


def compileProgram(prog, options):
    if not {"--fmad=false", "-ftz=true"} <= set(options):
        raise EmulatorError("the emulator computes as --fmad=false and -ftz=true do: pass them")
    (prog["target"],) = (each[6:] for each in options if each.startswith("-arch="))


def getCUBIN(prog):
    if not prog["target"].startswith("sm_"):
        raise RuntimeError("cubin is requested, but the real arch (sm_XX) is not provided")
    return f"{prog['target']}\n{prog['source']}".encode()


def getPTX(prog):
    return f"{prog['target'].replace('sm', 'compute')}\n{prog['source']}".encode()


def getProgramLog(prog):
    return ""


def destroyProgram(prog):
    prog.clear()
