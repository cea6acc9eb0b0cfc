package links

import (
	"context"
	_ "embed" // for the schema
	"time"

	"github.com/jackc/pgx/v5"
)

// The sample's size. Ids start at 1, and row 7 is named user-7, story-7 or tag-7.
// The token of user 7's session is session-7.
const (
	SampleUsers   = 2000
	SampleStories = 10_000
	SampleTags    = 40
)

// SampleEnd is when the sample's newest story was posted. They are half an hour apart.
var SampleEnd = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// SampleComments returns how many comments each story has, from the oldest story to
// the newest. Their ids follow the same order.
func SampleComments() []int {
	counts := make([]int, SampleStories)
	for i := range counts {
		counts[i] = 1 + i*5%7
		if i >= SampleStories-200 {
			counts[i] += i * 13 % 20
		}
	}
	return counts
}

//go:embed schema.sql
var schema string

// SetUp creates the tables in an empty database, and fills them with the sample.
func SetUp(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, schema); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sampleRows, pgx.QueryExecModeSimpleProtocol, pgx.NamedArgs{
		"users": SampleUsers, "stories": SampleStories, "tags": SampleTags, "end": SampleEnd, "comments": SampleComments(),
		"vote_heat": voteHeat, "comment_heat": commentHeat,
	})
	return err
}

const sampleRows = `
	INSERT INTO users (name, about, karma, joined_at)
	SELECT 'user-' || n, 'I write about topic ' || n % 97, n * 37 % 500, @end::timestamptz - n * interval '12 hours'
	FROM generate_series(1, @users::int) n;

	INSERT INTO sessions SELECT 'session-' || id, id, now() + interval '30 days' FROM users;

	INSERT INTO tags (name) SELECT 'tag-' || n FROM generate_series(1, @tags::int) n;

	INSERT INTO stories (slug, user_id, title, url, score, comment_count, hotness, removed, created_at)
	SELECT 'story-' || n, 1 + n * n % 1999 % @users::int, 'What we learned from running system number ' || n, 'https://example.com/posts/' || n,
		score, comments, extract(epoch FROM posted) + score * @vote_heat::int + comments * @comment_heat::int, n % 101 = 0, posted
	FROM unnest(@comments::int[]) WITH ORDINALITY counts (comments, n),
		LATERAL (SELECT 1 + n * 11 % 30, @end::timestamptz - (@stories::int - n) * interval '30 minutes') story (score, posted)
	ORDER BY n;

	INSERT INTO story_tags SELECT id, 1 + (id * 7 + n * 11) % @tags::int FROM stories, generate_series(0, id % 3) n;

	INSERT INTO comments (story_id, user_id, body, score, created_at)
	SELECT id, 1 + (id * 31 + n * n * 17) % @users::int, repeat('That was not our experience. ', (1 + (id + n) % 9)::int), 1 + id * n % 12,
		created_at + n * interval '1 millisecond'
	FROM stories, generate_series(1, comment_count) n ORDER BY id, n;

	INSERT INTO story_votes SELECT 1 + (id * 13 + n * 401) % @users::int, id FROM stories, generate_series(1, 2) n;

	INSERT INTO story_reads SELECT v.user_id, s.id, s.created_at FROM story_votes v JOIN stories s ON s.id = v.story_id;

	INSERT INTO comment_votes SELECT 1 + id * 19 % @users::int, id FROM comments WHERE id % 2 = 0;`
