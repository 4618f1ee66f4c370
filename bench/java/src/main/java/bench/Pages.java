package bench;

import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.Serializable;
import java.math.BigDecimal;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.LongFunction;
import java.util.stream.LongStream;
import org.springframework.data.domain.Page;
import org.springframework.data.domain.PageImpl;
import org.springframework.data.domain.PageRequest;
import org.springframework.data.domain.Sort;
import org.springframework.util.LinkedCaseInsensitiveMap;

/** Pages of rows in several shapes. All are Serializable, as the stock cache needs. */
@SuppressWarnings("serial")
final class Pages {
    private static final LocalDateTime START = LocalDateTime.of(2026, 1, 1, 0, 0);

    private Pages() {}

    static Page<Object> of(String shape, int rows, long number) {
        LongFunction<Object> row = switch (shape) {
            case "objects" -> Product::new;
            case "records" -> Pages::order;
            case "maps" -> Pages::columns;
            case "hooked" -> Hooked::new;
            default -> throw new IllegalArgumentException("no such shape: " + shape);
        };
        var content = LongStream.range(number * rows, (number + 1) * rows).mapToObj(row).toList();
        return new PageImpl<>(content, PageRequest.of((int) number, rows, Sort.by("name")), 1_000_000);
    }

    private static Order order(long id) {
        var lines = new ArrayList<>(List.of(new Line("SKU-" + id, 1), new Line("SKU-" + (id + 1), 2)));
        return new Order(new UUID(id, ~id), lines, new HashMap<>(Map.of("note", "Leave at door " + id)));
    }

    private static Map<String, Object> columns(long id) {
        var product = new Product(id);
        var row = new LinkedCaseInsensitiveMap<Object>();
        row.put("id", product.id);
        row.put("name", product.name);
        row.put("description", product.description);
        row.put("price", product.price);
        row.put("stock", product.stock);
        row.put("updated", product.updated);
        return row;
    }

    enum Status {
        LISTED,
        SOLD_OUT
    }

    static class Product implements Serializable {
        final Long id;
        final String name;
        final String description;
        final BigDecimal price;
        final int stock;
        final boolean featured;
        final Status status;
        final LocalDateTime updated;

        Product(long id) {
            this.id = id;
            name = "Product " + id;
            description = "A short description of product " + id + ", as a list would show it";
            price = BigDecimal.valueOf(999 + id, 2);
            stock = (int) (id % 50);
            featured = id % 7 == 0;
            status = stock == 0 ? Status.SOLD_OUT : Status.LISTED;
            updated = START.plusMinutes(id);
        }
    }

    static final class Hooked extends Product {
        transient String slug;

        Hooked(long id) {
            super(id);
        }

        private void readObject(ObjectInputStream in) throws IOException, ClassNotFoundException {
            in.defaultReadObject();
            slug = name.replace(' ', '-');
        }
    }

    record Line(String sku, int quantity) implements Serializable {}

    record Order(UUID id, List<Line> lines, Map<String, String> notes) implements Serializable {}
}
