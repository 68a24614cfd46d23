"""What SQL Server and ASE have in common."""

from abc import abstractmethod

from etl_feed.engine.formats.column_types import Floating, Moment, decimal, integer
from etl_feed.engine.formats.sql.statements import StatementWriter
from etl_feed.engine.formats.type_names import INTEGER_TYPES, TypeTable, decimal_types
from etl_feed.engine.model.columns import Kind

COMMON_TYPES: TypeTable = {
    "tinyint": integer(8, signed=False),
    **INTEGER_TYPES,
    **decimal_types(38),
    "money": decimal(18, 4),
    "real": Floating(4),
    **dict.fromkeys(["float", "double precision"], Floating(holds_subnormal=False)),
    "date": Moment(Kind.DATE),
    # It counts in 300ths of a second, so only hundredths are exact.
    "datetime": Moment(Kind.TIMESTAMP, 2, ("1753-01-01", "9999-12-31")),
}


class BatchWriter(StatementWriter):
    """A client may go on after a failed batch. So batches count themselves in #etl_feed, and each checks the count."""

    max_rows = 200

    @abstractmethod
    def stop_if(self, condition: str) -> str:
        """Rolls back and ends the batch with an error."""

    @abstractmethod
    def after_statement(self) -> str:
        """What must follow a statement, so that the batch goes on only if it succeeded."""

    def separator_option(self) -> str:
        return "" if self.delimiter.upper() == "GO" else f' -c "{self.delimiter}"'

    def ending(self) -> str:
        return f"\n{self.delimiter}\n"

    def frame(self) -> tuple[str, str]:
        guard = self._guard()
        self.step += 1
        return guard, self.statement(f"{self.after_statement()}\nUPDATE #etl_feed SET step = {self.step}")

    def end(self) -> None:
        self.write(self.statement(self._guard() + "COMMIT TRANSACTION"))

    def _guard(self) -> str:
        out_of_step = f"@@trancount != 1 OR NOT EXISTS (SELECT 1 FROM #etl_feed WHERE step = {self.step})"
        return self.stop_if(out_of_step) + "\n"
