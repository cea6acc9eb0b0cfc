CREATE TABLE users (
    id        bigint      PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name      text        NOT NULL,
    about     text        NOT NULL DEFAULT '',
    karma     integer     NOT NULL DEFAULT 0,
    joined_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON users (lower(name));

CREATE TABLE sessions (
    token      text        PRIMARY KEY,
    user_id    bigint      NOT NULL REFERENCES users,
    expires_at timestamptz NOT NULL
);

CREATE TABLE stories (
    id            bigint      PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    slug          text        NOT NULL UNIQUE,
    user_id       bigint      NOT NULL REFERENCES users,
    title         text        NOT NULL,
    url           text        NOT NULL,
    score         integer     NOT NULL DEFAULT 1,
    comment_count integer     NOT NULL DEFAULT 0,
    hotness       bigint      NOT NULL,
    removed       boolean     NOT NULL DEFAULT false,
    created_at    timestamptz NOT NULL
);
CREATE INDEX ON stories (hotness, id);
CREATE INDEX ON stories (created_at);
CREATE INDEX ON stories (user_id);

CREATE TABLE tags (
    id   bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text   NOT NULL UNIQUE
);

CREATE TABLE story_tags (
    story_id bigint NOT NULL REFERENCES stories,
    tag_id   bigint NOT NULL REFERENCES tags,
    PRIMARY KEY (story_id, tag_id)
);

CREATE TABLE comments (
    id         bigint      PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    story_id   bigint      NOT NULL REFERENCES stories,
    user_id    bigint      NOT NULL REFERENCES users,
    body       text        NOT NULL,
    score      integer     NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL
);
CREATE INDEX ON comments (story_id);
CREATE INDEX ON comments (user_id);

CREATE TABLE story_votes (
    user_id  bigint NOT NULL REFERENCES users,
    story_id bigint NOT NULL REFERENCES stories,
    PRIMARY KEY (user_id, story_id)
);

CREATE TABLE comment_votes (
    user_id    bigint NOT NULL REFERENCES users,
    comment_id bigint NOT NULL REFERENCES comments,
    PRIMARY KEY (user_id, comment_id)
);

-- When a user last looked at a story. Comments made since then are marked as new.
CREATE TABLE story_reads (
    user_id  bigint      NOT NULL REFERENCES users,
    story_id bigint      NOT NULL REFERENCES stories,
    read_at  timestamptz NOT NULL,
    PRIMARY KEY (user_id, story_id)
);
