ALTER TABLE orders ADD CONSTRAINT orders_not_negative CHECK (cents >= 0);
