"""What SQL Server and ASE have in common."""

from abc import abstractmethod

from etl_feed.engine.formats.column_types import Floating, Moment, decimal, integer
from etl_feed.engine.formats.sql.position import Notice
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

CREATE_STATE = "CREATE TABLE #etl_feed (step int NOT NULL, skipped int NOT NULL)"
FILL_STATE = "INSERT INTO #etl_feed VALUES (0, 0)"
SKIPPED = "EXISTS (SELECT 1 FROM #etl_feed WHERE skipped = 1)"


class BatchWriter(StatementWriter):
    """A client may go on after a failed batch. So batches count themselves in #etl_feed, and each checks the count.

    Once a script is to be skipped, that table says so too, and each batch returns at its first line.
    """

    max_rows = 200
    step = 0

    @abstractmethod
    def stop_if(self, condition: str, reason: str) -> str:
        """Rolls back and ends the batch with an error."""

    @abstractmethod
    def after_statement(self) -> str:
        """What must follow a statement, so that the batch goes on only if it succeeded."""

    def separator_option(self) -> str:
        return "" if self.delimiter.upper() == "GO" else f' -c "{self.delimiter}"'

    def ending(self) -> str:
        return f"\n{self.delimiter}\n"

    def frame(self) -> tuple[str, str]:
        guard = self.unless_skipped() + self._in_step()
        self.step += 1
        return guard, self.statement(f"{self.after_statement()}\nUPDATE #etl_feed SET step = {self.step}")

    def seam(self, name: str) -> tuple[str, str]:
        return "", ""  # the count of batches shows a missing part

    def say(self, notice: Notice) -> str:
        return self.batch(f"IF {notice.holds}\n{notice.query}")

    def refuse(self, notice: Notice) -> str:
        return self.say(notice) + self.batch(self.stop_if(notice.holds, "The file is refused, for the reason above."))

    def skip(self, notice: Notice) -> str:
        mark = f"UPDATE #etl_feed SET skipped = 1 WHERE {notice.holds}"
        return self.batch(f"{mark}{self.after_statement()}\nIF {SKIPPED}\n{notice.query}")

    def batch(self, sql: str) -> str:
        return self.step_of(sql)

    def commit(self) -> str:
        undo = f"IF {SKIPPED} BEGIN IF @@trancount > 0 ROLLBACK TRANSACTION RETURN END\n" if self.books else ""
        return self.statement(undo + self._in_step() + "COMMIT TRANSACTION")

    def unless_skipped(self) -> str:
        return f"IF {SKIPPED} RETURN\n" if self.books else ""

    def _in_step(self) -> str:
        out_of_step = f"@@trancount != 1 OR NOT EXISTS (SELECT 1 FROM #etl_feed WHERE step = {self.step})"
        return self.stop_if(out_of_step, "An earlier batch failed, so nothing is loaded.") + "\n"
