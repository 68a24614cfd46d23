"""Writing Parquet files, each within the size of a part."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from io import BytesIO

import pyarrow as pa
import pyarrow.parquet as pq

from etl_feed.engine.formats.arrow import arrow_type, read_columns
from etl_feed.engine.formats.base import BlockSink, Format, Output
from etl_feed.engine.formats.members import DataWriter
from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.manifest import Holds

_GROUP_BYTES = 8 << 20  # in memory: about 50,000 rows of a dozen columns
_DICTIONARY_BYTES = 1 << 14  # past this, a column has too many different values to gain by one
# In the footer, for each column of each row group, beside its name; and of those, for its places in the file.
_FOOTER_BYTES, _OFFSET_BYTES = 300, 30


class ParquetWriter(DataWriter):
    def __init__(self, file_format: Format, output: Output) -> None:
        super().__init__(output)
        self._format = file_format

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._sink(target, target.columns, "rows")

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._sink(target, target.key, "deleted")

    @contextmanager
    def _sink(self, target: Target, columns: Sequence[Column], holds: Holds) -> Iterator[BlockSink]:
        schema = pa.schema((column.name, arrow_type(self._format.receiver_type(column))) for column in columns)
        with closing(_Files(self.output, schema, target.name, holds)) as files:
            with ThreadPoolExecutor(1, thread_name_prefix="etl-feed-parquet") as worker:
                groups = _Groups(schema, lambda rows: worker.submit(files.write, rows))
                yield groups.add
                groups.finish()
            files.finish()


class _Groups:
    """Gathers rows into groups. Arrow encodes one without the interpreter's lock, while the next is gathered."""

    def __init__(self, schema: pa.Schema, start_writing: Callable[[pa.Table], Future[None]]) -> None:
        self._schema, self._types, self._start_writing = schema, schema.types, start_writing
        self._batches: list[pa.RecordBatch] = []
        self._size = 0
        self._writing: Future[None] | None = None

    def add(self, block: bytes) -> None:
        self._batches.append(pa.record_batch(read_columns(block, self._types), schema=self._schema))
        self._size += self._batches[-1].nbytes
        if len(block) >= _GROUP_BYTES:  # a second long value would double the memory that it takes
            self.finish()
        elif self._size >= _GROUP_BYTES:
            self._hand_over()

    def finish(self) -> None:
        self._hand_over()
        self._wait()

    def _hand_over(self) -> None:
        self._wait()
        if self._batches:
            self._writing = self._start_writing(pa.Table.from_batches(self._batches))
            self._batches, self._size = [], 0

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()


class _Files:
    """Those of one table's rows, or of its deleted keys."""

    def __init__(self, output: Output, schema: pa.Schema, table: str, holds: Holds) -> None:
        self._output, self._schema, self._table, self._holds = output, schema, table, holds
        self._encoded = BytesIO()
        self._writer: pq.ParquetWriter | None = None
        self._groups = 0  # of the open file
        self._footer_of_group = sum(_FOOTER_BYTES + len(name.encode()) for name in schema.names)
        no_rows = pa.Table.from_batches([], schema)  # empty_table() cannot make a list of UUIDs or JSON
        self._empty_size = self._size_alone(no_rows) if output.part_size else 0

    def finish(self) -> None:
        if not self._writer and self._holds == "rows":  # an empty table's file still tells its columns
            self._next_file()
        self._end_file()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def write(self, rows: pa.Table) -> None:
        """As one row group if the file has room for it, or else in halves."""
        writer, most = self._writer or self._next_file(), self._output.part_size
        if most and not self._has_room(rows):
            if self._groups and (len(rows) == 1 or not self._output.has_room(self._footer() + most // 4)):
                self._next_file()
                self.write(rows)
                return
            if len(rows) > 1:
                self.write(rows.slice(0, len(rows) // 2))
                self.write(rows.slice(len(rows) // 2))
                return
        writer.write_table(rows, row_group_size=len(rows))
        self._groups += 1
        self._hand_over()

    def _has_room(self, rows: pa.Table) -> bool:
        """Only near a file's end must the rows be encoded to tell."""
        has_room = self._output.has_room
        if has_room(self._footer() + 4 * rows.nbytes + self._footer_of_group):
            return True
        # Alone, they come with their own footer, whose offsets are shorter than further on in a file.
        longer_offsets = _OFFSET_BYTES * len(self._schema) if self._groups else 0
        return has_room(self._groups * self._footer_of_group + longer_offsets + self._size_alone(rows))

    def _footer(self) -> int:
        """The most that it takes, with one more row group."""
        return self._empty_size + (self._groups + 1) * self._footer_of_group

    def _size_alone(self, rows: pa.Table) -> int:
        counter = pa.MockOutputStream()
        with self._open(counter) as writer:
            writer.write_table(rows, row_group_size=max(len(rows), 1))
        return int(counter.size())

    def _open(self, sink: object) -> pq.ParquetWriter:
        # The least and greatest of values that may be long would make the footer's size unknown.
        short = [f.name for f in self._schema if pa.types.is_primitive(f.type) or pa.types.is_decimal(f.type)]
        return pq.ParquetWriter(
            sink,
            self._schema,
            compression="snappy",
            data_page_version="1.0",  # which every reader knows
            write_statistics=short,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
        )

    def _next_file(self) -> pq.ParquetWriter:
        self._end_file()
        self._output.next_part(self._table, self._holds)
        self._writer, self._groups = self._open(self._encoded), 0
        return self._writer

    def _end_file(self) -> None:
        if self._writer:
            self._writer.close()
            self._hand_over()

    def _hand_over(self) -> None:
        """Arrow counts its own place in the file, so what it has written can be taken away."""
        self._output.write(self._encoded.getvalue())
        self._encoded.seek(0)
        self._encoded.truncate()
