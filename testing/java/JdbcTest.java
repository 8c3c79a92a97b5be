import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.util.ArrayList;
import java.util.List;

/** Reads a running server through PostgreSQL's JDBC driver. The Rust test that starts the server runs this. */
class JdbcTest {
    static List<String> readRows(ResultSet results, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (results.next()) {
            List<String> cells = new ArrayList<>();
            for (String column : columns) {
                cells.add(results.getString(column));
            }
            rows.add(String.join("|", cells));
        }
        return rows;
    }

    static void printRows(String label, ResultSet results, String... columns) throws SQLException {
        System.out.println(label + ": " + readRows(results, columns));
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "analyst", arguments[1])) {
            DatabaseMetaData metadata = connection.getMetaData();
            printRows("catalogs", metadata.getCatalogs(), "TABLE_CAT");
            printRows("schemas", metadata.getSchemas(), "TABLE_SCHEM");
            printRows("tables", metadata.getTables(null, "public", "%s", null), "TABLE_NAME", "TABLE_TYPE");
            printRows("views", metadata.getTables(null, null, "sp%", new String[] {"VIEW"}), "TABLE_NAME");
            printRows("columns", metadata.getColumns(null, "public", "runs", "queued%"), "COLUMN_NAME", "TYPE_NAME", "REMARKS");
            printRows("primary keys", metadata.getPrimaryKeys(null, "public", "runs"), "COLUMN_NAME");
            printRows("foreign keys", metadata.getImportedKeys(null, "public", "runs"), "FKCOLUMN_NAME");
            printRows("indexes", metadata.getIndexInfo(null, "public", "runs", false, true), "INDEX_NAME");
            System.out.println("has timestamptz: " + readRows(metadata.getTypeInfo(), "TYPE_NAME").contains("timestamptz"));
            System.out.println("schema: " + connection.getSchema());

            connection.setAutoCommit(false);
            PreparedStatement query = connection.prepareStatement("SELECT job FROM runs WHERE queued_at > ? AND try = ? ORDER BY job");
            query.setFetchSize(1);
            query.setTimestamp(1, new Timestamp(0));
            query.setInt(2, 1);
            ResultSet jobs = query.executeQuery();
            System.out.println("type: " + jobs.getMetaData().getColumnTypeName(1));
            printRows("jobs", jobs, "job");
            connection.commit();
        }
    }
}
