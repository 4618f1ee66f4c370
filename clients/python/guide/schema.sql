CREATE TABLE products (id integer PRIMARY KEY, name text NOT NULL, price integer NOT NULL);
INSERT INTO products VALUES (7, 'desk lamp', 20), (8, 'floor lamp', 50);
INSERT INTO products SELECT id, 'chair ' || id, 90 FROM generate_series(10, 99) AS id;
