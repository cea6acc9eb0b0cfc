package links

import (
	"database/sql"
	"strconv"
)

// A story's hotness is the time of its posting in seconds, plus these for each vote and comment.
const voteHeat, commentHeat = 600, 300

func (v *visit) submit() (any, error) {
	form := v.request.FormValue
	return v.transact(func(tx *sql.Tx) error {
		var id int64
		err := tx.QueryRowContext(v.ctx, `
			INSERT INTO stories (slug, user_id, title, url, hotness, created_at) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id`,
			form("slug"), v.user.ID, form("title"), form("url"), v.now.Unix()+voteHeat, v.now).Scan(&id)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(v.ctx, "INSERT INTO story_tags (story_id, tag_id) SELECT $1, id FROM tags WHERE name = $2", id, form("tag"))
		return err
	})
}

func (v *visit) comment() (any, error) {
	return v.transact(func(tx *sql.Tx) error {
		var storyID int64
		err := tx.QueryRowContext(v.ctx, "UPDATE stories SET comment_count = comment_count + 1, hotness = hotness + $1 WHERE slug = $2 RETURNING id",
			commentHeat, v.request.PathValue("slug")).Scan(&storyID)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(v.ctx, "INSERT INTO comments (story_id, user_id, body, created_at) VALUES ($1, $2, $3, $4)",
			storyID, v.user.ID, v.request.FormValue("body"), v.now)
		return err
	})
}

func (v *visit) voteForStory() (any, error) {
	var id int64
	if err := v.db.QueryRowContext(v.ctx, "SELECT id FROM stories WHERE slug = $1", v.request.PathValue("slug")).Scan(&id); err != nil {
		return nil, err
	}
	return v.vote(id, "INSERT INTO story_votes (user_id, story_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
		"UPDATE stories SET score = score + 1, hotness = hotness + "+strconv.Itoa(voteHeat)+" WHERE id = $1 RETURNING user_id")
}

func (v *visit) voteForComment() (any, error) {
	id, err := strconv.ParseInt(v.request.PathValue("id"), 10, 64)
	if err != nil {
		return nil, sql.ErrNoRows
	}
	return v.vote(id, "INSERT INTO comment_votes (user_id, comment_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
		"UPDATE comments SET score = score + 1 WHERE id = $1 RETURNING user_id")
}

// vote records a vote. If it is new, vote raises the score, and the karma of the
// author whom that statement returns.
func (v *visit) vote(id int64, record, raiseScore string) (any, error) {
	return v.transact(func(tx *sql.Tx) error {
		recorded, err := tx.ExecContext(v.ctx, record, v.user.ID, id)
		if err != nil {
			return err
		}
		if n, err := recorded.RowsAffected(); err != nil || n == 0 {
			return err
		}
		var author int64
		if err := tx.QueryRowContext(v.ctx, raiseScore, id).Scan(&author); err != nil {
			return err
		}
		_, err = tx.ExecContext(v.ctx, "UPDATE users SET karma = karma + 1 WHERE id = $1", author)
		return err
	})
}

// transact commits what fn does, unless it fails, and returns a form's answer.
func (v *visit) transact(fn func(*sql.Tx) error) (any, error) {
	tx, err := v.db.BeginTx(v.ctx, nil)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit
	if err := fn(tx); err != nil {
		return nil, err
	}
	return "saved", tx.Commit()
}
