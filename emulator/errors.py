"""What the emulator raises."""


class EmulatorError(AssertionError):
    """A misuse of the device, which a real card would report late or not at all."""


class KernelError(EmulatorError):
    """A fault inside a kernel. It surfaces at the next host wait, as on a card."""


class CompileException(Exception):
    """g++ refused a source."""


class CUDARuntimeError(RuntimeError):
    """A call that CUDA itself refuses."""


class OutOfMemoryError(MemoryError):
    """An allocation past the card's memory."""
