"""The notices that a result has given."""

from collections.abc import Collection, Iterable, Iterator

from wilks.errors import format_names, warn_user


def format_reasons(reasons: Iterable[tuple[str, str | None]]) -> dict[str, list[str]]:
    """From targets' names and what is wrong with each, a sentence for each reason and its names."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons:
        if reason:
            names_by_reason.setdefault(reason, []).append(name)
    return {
        f"{'Each of ' * (len(names) > 1)}{format_names(names)} {reason}": names
        for reason, names in names_by_reason.items()
    }


class Notices:
    """Warns of each notice once, and keeps them in order. Those ``emitted`` already are silent."""

    def __init__(self, emitted: Iterable[str] = ()) -> None:
        self._emitted: dict[str, Collection[str]] = dict.fromkeys(emitted, ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._emitted)

    def add(self, *notices: str, targets: Collection[str] = ()) -> None:
        for notice in notices:
            if notice not in self._emitted:
                self._emitted[notice] = targets
                warn_user(notice)

    def add_reasons(self, reasons: Iterable[tuple[str, str | None]]) -> None:
        for notice, names in format_reasons(reasons).items():
            self.add(notice, targets=names)

    def list_for_table(self, reasons: Iterable[tuple[str, str | None]]) -> list[str]:
        """Return the fit's notices and one table's ``reasons``, and none of another table's."""
        general = [notice for notice, targets in self._emitted.items() if not targets]
        return list(dict.fromkeys([*general, *format_reasons(reasons)]))
