package dev.redisguard.tests;

import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/** Two JVMs run the example, built outside the checkout, with clocks ten minutes apart. MySQL counts their queries. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
@Tag("once")
class ExampleTest {

    @AutoClose
    private static final Server SERVER = Server.withGuard();

    @AutoClose("destroy")
    private static final SingleConnectionDataSource CONNECTION =
            new SingleConnectionDataSource("jdbc:" + Support.env("GUARD_MYSQL_URL"), true);

    private static final JdbcTemplate MYSQL = new JdbcTemplate(CONNECTION);

    @AutoClose
    private static final ShopProcess ON_TIME = new ShopProcess(SERVER);

    @AutoClose
    private static final ShopProcess AHEAD = new ShopProcess(SERVER, "faketime", "-m", "-f", "+10m");

    private final long queriesBefore = queries();

    @BeforeAll
    static void awaitServices() {
        ON_TIME.awaitReady();
        AHEAD.awaitReady();
        until(() -> "sealed".equals(SERVER.field("state", "GUARD.GATE", "INFO", "guard:products::")));
    }

    @AfterEach
    void unlock() {
        MYSQL.execute("UNLOCK TABLES");
    }

    @Test
    void twoHundredRequestsForFiveColdProductsCostFiveQueries() {
        MYSQL.execute("LOCK TABLES shop_product WRITE");
        var replies = IntStream.range(0, 200)
                .mapToObj(i -> (i % 2 == 0 ? ON_TIME : AHEAD).get("/products/" + (1 + i % 5)))
                .toList();
        until(() -> SERVER.info("guard_waiters") == 195);
        unlock();
        assertThat(results(replies)).allMatch(reply -> reply.body().contains("Product "));
        assertThat(queries() - queriesBefore).isEqualTo(5);
    }

    @Test
    void idsThatExistNowhereCostNoQueryButTheGatesAudit() {
        var replies = IntStream.range(0, 50)
                .mapToObj(i -> ON_TIME.get("/products/" + (9_000_000 + i)))
                .toList();
        assertThat(results(replies)).allMatch(reply -> reply.statusCode() == 404);
        assertThat(queries() - queriesBefore).isLessThanOrEqualTo(1);
    }

    @Test
    void anInsertAndAnUpdateInOneJvmAreSeenAtOnceInTheOther() {
        for (String name : List.of("inserted", "updated")) {
            ON_TIME.put("/products", "{\"id\":5000,\"name\":\"" + name + "\",\"cents\":1}")
                    .join();
            assertThat(AHEAD.get("/products/5000").join().body()).contains(name);
        }
    }

    /** The TTL is five minutes, so a client that consulted its own clock would find the other's entry expired. */
    @Test
    void clocksTenMinutesApartAgreeOnExpiryAndOnTheBreaker() {
        HttpResponse<String> filledOnTime = ON_TIME.get("/products/20").join();
        HttpResponse<String> filledAhead = AHEAD.get("/products/21").join();
        assertThat(Duration.between(date(filledOnTime), date(filledAhead))).isGreaterThan(Duration.ofMinutes(9));
        results(List.of(AHEAD.get("/products/20"), ON_TIME.get("/products/21")));
        assertThat(queries() - queriesBefore).isEqualTo(2);
        assertThat(Long.parseLong(SERVER.explain("guard:products::21", "fresh_ms")))
                .isBetween(200_000L, 330_000L);

        SERVER.cli("GUARD.POLICY", "SET", "guard:products::", "BREAKER", "50%", "COOLDOWN", "5m");
        for (int id = 100; id < 120; id++) {
            String key = "guard:products::" + id;
            SERVER.cli("GUARD.FAIL", key, SERVER.field("lease", "GUARD.GET", key));
        }
        assertThat(results(List.of(ON_TIME.get("/products/22"), AHEAD.get("/products/22"))))
                .allMatch(reply -> reply.statusCode() == 503 && reply.body().contains("breaker"));
        SERVER.cli("GUARD.POLICY", "DEL", "guard:products::");
    }

    @Test
    void theActuatorShowsHealthAndMeters() {
        assertThat(ON_TIME.get("/actuator/health/guard").join().body()).contains("UP");
        assertThat(ON_TIME.get("/actuator/metrics/guard.reads").join().body()).contains("products");
    }

    /** Its HOLD is an hour, so only the closing of its connection can free the lease. */
    @Test
    @Order(Integer.MAX_VALUE)
    void whenTheHoldersJvmIsKilledTheOtherTakesOver() {
        MYSQL.execute("LOCK TABLES shop_product WRITE");
        AHEAD.get("/products/30");
        until(() -> SERVER.explain("guard:products::30", "state").equals("placeholder"));
        var waiter = ON_TIME.get("/products/30");
        SERVER.awaitWaiters("guard:products::30", 1);
        AHEAD.close();
        unlock();
        assertThat(waiter.join().body()).contains("Product 30");
    }

    private static long queries() {
        return MYSQL.queryForObject(
                "SELECT COALESCE(SUM(count_star), 0) FROM performance_schema.events_statements_summary_by_digest"
                        + " WHERE digest_text LIKE 'SELECT % FROM `shop_product` WHERE %'",
                Long.class);
    }

    private static ZonedDateTime date(HttpResponse<String> reply) {
        return ZonedDateTime.parse(
                reply.headers().firstValue("Date").orElseThrow(), DateTimeFormatter.RFC_1123_DATE_TIME);
    }
}
