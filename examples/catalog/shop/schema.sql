CREATE TABLE IF NOT EXISTS products (
    id       bigint  PRIMARY KEY,
    name     text    NOT NULL,
    category text    NOT NULL,
    cents    integer NOT NULL CHECK (cents >= 0)
);

CREATE INDEX IF NOT EXISTS products_by_category ON products (category, id);

-- Apart from products, so that counting a view invalidates no product.
CREATE TABLE IF NOT EXISTS product_views (
    id    bigint PRIMARY KEY,
    views bigint NOT NULL,
    seq   bigint NOT NULL
);
