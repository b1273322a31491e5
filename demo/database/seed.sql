CREATE TABLE orders (id integer PRIMARY KEY, item text NOT NULL, cents integer NOT NULL);
INSERT INTO orders VALUES
    (1, 'kettle', 3900), (2, 'kettle, refunded', -3900), (3, 'lamp', 5400), (4, 'lamp, refunded', -5400), (5, 'rug', 12000);
