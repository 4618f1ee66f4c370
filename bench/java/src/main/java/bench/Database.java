package bench;

import com.zaxxer.hikari.HikariDataSource;
import java.net.URI;
import java.sql.SQLException;
import java.util.function.LongFunction;

/** PostgreSQL, through Hikari's default pool of ten. */
final class Database {
    private static final HikariDataSource POOL = new HikariDataSource();

    static {
        URI url = URI.create(System.getenv("GUARD_POSTGRES_URL"));
        String[] login = url.getUserInfo().split(":", 2);
        POOL.setJdbcUrl("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath());
        POOL.setUsername(login[0]);
        POOL.setPassword(login[1]);
    }

    private Database() {}

    static LongFunction<String> source(long micros) {
        query("SELECT 1");
        return id -> query("SELECT version FROM bench_rows, pg_sleep(?) WHERE id = ?", micros / 1e6, id);
    }

    static String update(long id) {
        return query("UPDATE bench_rows SET version = version + 1 WHERE id = ? RETURNING version", id);
    }

    private static String query(String sql, Object... arguments) {
        try (var connection = POOL.getConnection();
                var statement = connection.prepareStatement(sql)) {
            for (int n = 0; n < arguments.length; n++) {
                statement.setObject(n + 1, arguments[n]);
            }
            var result = statement.executeQuery();
            result.next();
            return Long.toString(result.getLong(1));
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
    }
}
