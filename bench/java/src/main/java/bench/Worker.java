package bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ApplicationContext;

/** The worker for contenders written in Java. bench/src/worker/mod.rs describes its protocol. */
@SpringBootApplication
@EnableCaching
public class Worker {
    public static void main(String[] args) {
        String service = System.getenv("BENCH_SENTINEL");
        if (service != null) {
            System.setProperty("spring.data.redis.sentinel.master", service);
            System.setProperty("spring.data.redis.sentinel.nodes", "127.0.0.1:" + args[1]);
        }
        try {
            serve(SpringApplication.run(
                    Worker.class, "--spring.profiles.active=" + args[0], "--spring.data.redis.port=" + args[1]));
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void serve(ApplicationContext context) throws Exception {
        Rows rows = context.getBean(Rows.class);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        System.out.println("ready");
        var rehearsal = new Rehearsal();
        Replay planned = null;
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" ");
            switch (words[0]) {
                case "spin" -> System.out.println(new Spin(words).run(rows, context.getBeanProvider(Batches.class)));
                case "plan" -> {
                    planned = new Replay(words);
                    rehearsal.before(planned, rows);
                    System.out.println("ready");
                }
                case "go" -> System.out.println(planned.run(rows, Long.parseLong(words[1])));
                default -> throw new IllegalArgumentException("not in the protocol: " + line);
            }
        }
    }
}
