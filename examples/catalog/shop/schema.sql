CREATE TABLE IF NOT EXISTS products (
    id       bigint  PRIMARY KEY,
    name     text    NOT NULL,
    category text    NOT NULL,
    cents    integer NOT NULL CHECK (cents >= 0)
);

CREATE INDEX IF NOT EXISTS products_by_category ON products (category, id);
