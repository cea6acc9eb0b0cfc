package links

import (
	"slices"
	"time"
)

type comment struct {
	ID           int64
	Author, Body string
	Score        int
	Created      time.Time
	Slug, Title  string `json:",omitempty"` // of the story, in a list of many stories' comments
	Voted, New   bool   // for the visitor
}

func (v *visit) commentsOn(storyID int64) ([]comment, error) {
	comments, err := query(v, func(c *comment) []any { return []any{&c.ID, &c.Author, &c.Body, &c.Score, &c.Created} }, `
		SELECT c.id, u.name, c.body, c.score, c.created_at FROM comments c JOIN users u ON u.id = c.user_id
		WHERE c.story_id = $1 ORDER BY c.score DESC, c.id`, storyID)
	if err != nil {
		return nil, err
	}
	return comments, v.markVoted(comments)
}

func (v *visit) recentComments() (any, error) {
	comments, err := query(v, func(c *comment) []any {
		return []any{&c.ID, &c.Author, &c.Body, &c.Score, &c.Created, &c.Slug, &c.Title}
	}, `
		SELECT c.id, u.name, c.body, c.score, c.created_at, s.slug, s.title
		FROM comments c JOIN users u ON u.id = c.user_id JOIN stories s ON s.id = c.story_id
		WHERE NOT s.removed ORDER BY c.id DESC LIMIT $1`, pageSize)
	if err != nil {
		return nil, err
	}
	return comments, v.markVoted(comments)
}

func (v *visit) markVoted(comments []comment) error {
	if v.user == nil || len(comments) == 0 {
		return nil
	}
	var ids []int64
	for _, c := range comments {
		ids = append(ids, c.ID)
	}
	voted, err := query(v, column[int64], "SELECT comment_id FROM comment_votes WHERE user_id = $1 AND comment_id = ANY($2) ORDER BY comment_id", v.user.ID, ids)
	for i, c := range comments {
		comments[i].Voted = slices.Contains(voted, c.ID)
	}
	return err
}

// markRead marks the comments made since the visitor last read the story, and notes this visit.
func (v *visit) markRead(storyID int64, comments []comment) error {
	last, err := query(v, column[time.Time], "SELECT read_at FROM story_reads WHERE user_id = $1 AND story_id = $2", v.user.ID, storyID)
	if err != nil {
		return err
	}
	for i, c := range comments {
		comments[i].New = len(last) > 0 && c.Created.After(last[0])
	}
	_, err = v.db.ExecContext(v.ctx, `
		INSERT INTO story_reads (user_id, story_id, read_at) VALUES ($1, $2, $3)
		ON CONFLICT (user_id, story_id) DO UPDATE SET read_at = excluded.read_at`, v.user.ID, storyID, v.now)
	return err
}
