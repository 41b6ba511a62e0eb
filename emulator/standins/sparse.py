"""Stands in for cupyx.scipy.sparse: matrices made from SciPy's, which only hold device arrays."""

import scipy.sparse

from emulator.standins.arrays import asarray

__all__ = ["coo_matrix", "csc_matrix", "csr_matrix", "issparse", "spmatrix"]


class spmatrix:
    pass


class _Holder(spmatrix):
    def __init__(self, arg1):
        host = arg1._host if isinstance(arg1, spmatrix) else arg1
        self._host = getattr(scipy.sparse, f"{self.format}_matrix")(host, copy=True)
        self.shape, self.dtype, self.nnz = self._host.shape, self._host.dtype, self._host.nnz
        self.has_canonical_format = self._host.has_canonical_format
        self._upload()

    def _upload(self):
        for part in (
            ("data", "row", "col") if self.format == "coo" else ("data", "indices", "indptr")
        ):
            setattr(self, part, asarray(getattr(self._host, part)))

    def sum_duplicates(self):
        self._host.sum_duplicates()
        self.nnz, self.has_canonical_format = self._host.nnz, True
        self._upload()

    def copy(self):
        return type(self)(self)

    def get(self):
        host = self._host.copy()
        host.data = self.data.get()
        return host

    def tocsr(self):
        return self if self.format == "csr" else csr_matrix(self)

    def tocsc(self):
        return self if self.format == "csc" else csc_matrix(self)

    def tocoo(self):
        return self if self.format == "coo" else coo_matrix(self)


class csr_matrix(_Holder):
    format = "csr"


class csc_matrix(_Holder):
    format = "csc"


class coo_matrix(_Holder):
    format = "coo"


def issparse(x):
    return isinstance(x, spmatrix)
