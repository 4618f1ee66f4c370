package dev.redisguard.tests;

import com.fasterxml.jackson.annotation.JsonFormat;
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.annotation.JsonSerialize;
import java.io.Externalizable;
import java.io.IOException;
import java.io.ObjectInput;
import java.io.ObjectInputStream;
import java.io.ObjectOutput;
import java.io.ObjectOutputStream;
import java.io.Serializable;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import lombok.AllArgsConstructor;
import lombok.Builder;
import lombok.Data;
import lombok.EqualsAndHashCode;
import lombok.NoArgsConstructor;
import lombok.Singular;
import lombok.Value;

/** Classes as applications write them. Few are Serializable. */
@SuppressWarnings("serial")
final class Model {

    private Model() {}

    @Data
    @NoArgsConstructor
    @AllArgsConstructor
    static class Holiday {
        @JsonFormat(pattern = "yyyy-MM-dd")
        private Date day;
    }

    @Data
    @NoArgsConstructor
    @AllArgsConstructor
    @JsonIgnoreProperties("password")
    static class Customer {
        @JsonSerialize(using = Masking.class)
        private String phone;

        private String password;
    }

    static class Masking extends JsonSerializer<String> {
        @Override
        public void serialize(String text, JsonGenerator json, SerializerProvider provider) throws IOException {
            json.writeString("****");
        }
    }

    static class Picture {
        private String path;
        private String title;

        static Picture of(String path, String title) {
            Picture picture = new Picture();
            picture.path = path;
            picture.setTitle(title);
            return picture;
        }

        public String getPath() {
            return "/static/" + path;
        }

        public void setTitle(String title) {
            this.title = title.replace("&", "&amp;");
        }
    }

    @Data
    @NoArgsConstructor
    @AllArgsConstructor
    static class Result<T> {
        private int code;
        private T data;
    }

    static class Rule {
        int price(int list) {
            return list - 10;
        }
    }

    @AllArgsConstructor
    static class PercentRule extends Rule {
        private final int percent;

        @Override
        int price(int list) {
            return list * (100 - percent) / 100;
        }
    }

    record Offer(Rule rule) {}

    @Value
    @Builder
    static class Invoice {
        long number;
        BigDecimal total;

        @Singular
        List<String> lines;
    }

    sealed interface Payment permits Card, Cash {}

    record Card(String last4) implements Payment {}

    record Cash() implements Payment {}

    record Tags(List<String> names) {
        Tags {
            names = List.copyOf(names);
        }
    }

    record Secret(String text) {
        @Override
        public String text() {
            return "****";
        }
    }

    /** Building it again would add the prefix again. */
    record Link(String url) implements Serializable {
        Link {
            url = "/static/" + url;
        }
    }

    enum Level {
        LOW,
        HIGH {
            @Override
            public String toString() {
                return "high";
            }
        }
    }

    static final class Status {
        static final Status OPEN = new Status("open");

        final String code;

        Status(String code) {
            this.code = code;
        }
    }

    static class Base {
        private final String name = "base";
        protected long id = 1;
    }

    static class Derived extends Base {
        private final String name;

        Derived(String name) {
            this.name = name;
            id = 2;
        }
    }

    /** Its hash needs a field that is read after the set that holds it. */
    @EqualsAndHashCode(of = "name")
    static class Friend {
        final Set<Friend> friends = new HashSet<>();
        final String name;

        Friend(String name) {
            this.name = name;
        }

        static Friend pair() {
            Friend one = new Friend("one");
            Friend two = new Friend("two");
            one.friends.add(two);
            two.friends.add(one);
            return one;
        }
    }

    static class Tree {
        final List<Tree> children = new ArrayList<>();
        Tree parent;

        static Tree ofDepth(int depth) {
            Tree root = new Tree();
            for (Tree last = root; depth > 0; depth--) {
                Tree child = new Tree();
                child.parent = last;
                last.children.add(child);
                last = child;
            }
            return root;
        }
    }

    static class Ajax extends HashMap<String, Object> {
        int status = 200;

        Ajax with(String name, Object value) {
            put(name, value);
            return this;
        }
    }

    static class Memo {
        final transient List<String> notes = new ArrayList<>();
        String text = "kept";
    }

    static class Packed implements Serializable {
        transient String text = "unpacked";

        private void writeObject(ObjectOutputStream out) throws IOException {
            out.defaultWriteObject();
            out.writeObject(new Card(text));
        }

        private void readObject(ObjectInputStream in) throws IOException, ClassNotFoundException {
            in.defaultReadObject();
            text = ((Card) in.readObject()).last4();
        }
    }

    @NoArgsConstructor
    @AllArgsConstructor
    public static class External implements Externalizable {
        private int number;

        @Override
        public void writeExternal(ObjectOutput out) throws IOException {
            out.writeInt(number);
        }

        @Override
        public void readExternal(ObjectInput in) throws IOException {
            number = in.readInt();
        }
    }

    static final class Only implements Serializable {
        private static Only instance = new Only();

        static Only get() {
            return instance;
        }

        private Object readResolve() {
            return instance;
        }
    }

    static class Outer {
        String name = "outer";

        class Inner {
            String outerName() {
                return name;
            }
        }
    }

    static class NotFound extends RuntimeException {
        final int code;

        NotFound(int code) {
            super("no such row");
            this.code = code;
        }
    }
}
