"""What the formats without a script have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.turn import Turn

# What is no file name on Windows or leaves the folder, could be another table's deletes, or is too long.
UNUSABLE_MEMBER_NAMES = r'(?i)[\x00-\x1f<>:"/\\|?*]|^(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)|\.deleted$|(?<=^.{200}).+'


class DataWriter(Writer):
    """The order of deletes, and emptying a table, are up to whoever loads the files by their manifest."""

    def __init__(self, output: Output) -> None:
        self.output = output

    def begin(self, targets: Sequence[Target], title: str, turn: Turn | None = None) -> None:
        pass

    def clear(self, target: Target) -> None:
        pass

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return nullcontext(lambda block: None)

    def early_deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return nullcontext(lambda block: None)

    def end(self, totals: Mapping[str, int] | None = None) -> None:
        pass


class MemberWriter(DataWriter):
    """A zip with a member for each table, and one for its deleted keys. A member that is cut starts anew."""

    suffix: str

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._started: set[str] = set()
        self._targets: Sequence[Target] = ()

    @abstractmethod
    def heading(self, columns: Sequence[Column]) -> bytes: ...

    @abstractmethod
    def records(self, columns: Sequence[Column], block: bytes) -> Iterable[tuple[int, Iterable[bytes]]]:
        """The block in runs of whole records: the size of each, and its bytes."""

    def begin(self, targets: Sequence[Target], title: str, turn: Turn | None = None) -> None:
        self._targets = targets

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(target.name + self.suffix, target.columns)

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(f"{target.name}.deleted{self.suffix}", target.key)

    def end(self, totals: Mapping[str, int] | None = None) -> None:
        for target in self._targets:
            self.rows(target)

    def _member(self, member: str, columns: Sequence[Column]) -> AbstractContextManager[BlockSink]:
        output, heading = self.output, self.heading(columns)
        if member not in self._started:
            self._started.add(member)
            if not output.has_room(len(heading)):
                output.next_part()
            output.write(heading, member)

        def write(block: bytes) -> None:
            for size, pieces in self.records(columns, block):
                if not output.has_room(size):
                    output.next_part()
                    output.write(heading, member)
                for piece in pieces:
                    output.write(piece, member)

        return nullcontext(write)
