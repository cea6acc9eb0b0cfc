-- +goose Up
CREATE TYPE status AS ENUM ('draft', 'published');
CREATE TABLE authors (id bigserial PRIMARY KEY, name text NOT NULL, bio text, created_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE books (id bigserial PRIMARY KEY, author_id bigint NOT NULL REFERENCES authors, title text NOT NULL, status status NOT NULL);
INSERT INTO authors (name) VALUES ('Ann'), ('Bo');
INSERT INTO books (author_id, title, status) VALUES (1, 'First', 'published'), (2, 'Second', 'draft');
