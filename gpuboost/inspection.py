"""The Booster's methods that show what is in its model."""

from __future__ import annotations

import os
from typing import Any

from gpuboost.files import write_atomically
from gpuboost.model.model import Model
from gpuboost.params import Params


class Inspection:
    """A base class of `Booster`, which provides the model and the parameters."""

    _model: Model
    _params: Params

    def get_score(self, fmap: str = "", importance_type: str = "weight") -> dict[str, Any]:
        """Each used feature's "weight", "gain", "cover", "total_gain" or "total_cover"."""
        from gpuboost.model.importance import importance

        return importance(self._inspected(fmap), importance_type)

    def get_fscore(self, fmap: str = "") -> dict[str, Any]:
        """The number of splits on each used feature."""
        return self.get_score(fmap)

    def get_dump(
        self, fmap: str = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Each tree as "text", "json" or "dot"."""
        from gpuboost.model.dump import dump

        return dump(self._inspected(fmap), with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: str = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open text file, for reading: it cannot be loaded."""
        from gpuboost.model.dump import joined

        text = joined(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: str = "") -> Any:
        """A pandas DataFrame with a row for each node, and for each output of a vector leaf."""
        import pandas

        from gpuboost.model.dump import tree_table

        frame = pandas.DataFrame(tree_table(self._inspected(fmap)))
        return frame.astype({"Target": "Int64"}) if frame["Target"].dtype.kind == "f" else frame

    def _inspected(self, fmap: str) -> Model:
        if fmap:
            raise ValueError("fmap is not supported. Assign the Booster's feature_names instead.")
        return self._model
