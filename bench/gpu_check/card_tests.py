"""A pytest plugin that keeps only the tests that run on a card where there is one."""

from __future__ import annotations

from typing import Any


def pytest_collection_modifyitems(items: list[Any]) -> None:
    def uses_card(item: Any) -> bool:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return "cuda" in item.fixturenames or params.get("device") == "cuda"

    items[:] = filter(uses_card, items)
