import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.HexFormat;
import java.util.StringJoiner;

/** Runs statements in H2 for h2.py. Requests and answers are lines, with all text in hex. */
public class H2Session {
    static final HexFormat HEX = HexFormat.of();
    static Connection connection;

    public static void main(String[] arguments) throws Exception {
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            try {
                int changed = answer(new String(HEX.parseHex(line), UTF_8));
                System.out.println("done " + changed);
            } catch (SQLException error) {
                System.out.println("error " + hex(error.getMessage()));
            }
        }
    }

    static int answer(String request) throws SQLException {
        if (request.startsWith("jdbc:")) {
            if (connection != null) connection.close();
            connection = DriverManager.getConnection(request);
            connection.setAutoCommit(false);
            return 0;
        }
        try (Statement statement = connection.createStatement()) {
            statement.setEscapeProcessing(false);
            if (statement.execute(request)) print(statement.getResultSet());
            return connection.isClosed() ? 0 : Math.max(statement.getUpdateCount(), 0);
        }
    }

    static void print(ResultSet rows) throws SQLException {
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ", "row ", "");
            for (int i = 1; i <= rows.getMetaData().getColumnCount(); i++) {
                boolean isBinary = rows.getMetaData().getColumnTypeName(i).startsWith("BINARY");
                String value = rows.getObject(i) == null ? "null"
                    : hex(isBinary ? "\\x" + HEX.formatHex(rows.getBytes(i)) : rows.getString(i));
                row.add(hex(rows.getMetaData().getColumnLabel(i)) + "=" + value);
            }
            System.out.println(row);
        }
    }

    static String hex(String text) {
        return HEX.formatHex(text.getBytes(UTF_8));
    }
}
