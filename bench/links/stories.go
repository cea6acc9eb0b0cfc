package links

import (
	"database/sql"
	"slices"
	"strconv"
	"time"
)

const pageSize = 25

type story struct {
	ID                       int64
	Slug, Title, URL, Author string
	Score, Comments          int
	Created                  time.Time
	Tags                     []string
	Voted                    bool // by the visitor
}

const selectStories = `
	SELECT s.id, s.slug, s.title, s.url, u.name, s.score, s.comment_count, s.created_at
	FROM stories s JOIN users u ON u.id = s.user_id `

func (v *visit) front() (any, error) {
	page, _ := strconv.Atoi(v.request.FormValue("page")) // anything else is the first page
	return v.stories("WHERE NOT s.removed ORDER BY s.hotness DESC, s.id DESC LIMIT $1 OFFSET $2", pageSize, (max(page, 1)-1)*pageSize)
}

func (v *visit) recentStories() (any, error) {
	return v.stories("WHERE NOT s.removed ORDER BY s.created_at DESC LIMIT $1", pageSize)
}

// story shows a story with its comments, and notes that the visitor has read them.
func (v *visit) story() (any, error) {
	found, err := v.stories("WHERE s.slug = $1", v.request.PathValue("slug"))
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, sql.ErrNoRows
	}
	comments, err := v.commentsOn(found[0].ID)
	if err == nil && v.user != nil {
		err = v.markRead(found[0].ID, comments)
	}
	return struct {
		Story    story
		Comments []comment
	}{found[0], comments}, err
}

// stories returns those that the clauses select, with their tags and the visitor's votes.
func (v *visit) stories(clauses string, args ...any) ([]story, error) {
	stories, err := query(v, func(s *story) []any {
		return []any{&s.ID, &s.Slug, &s.Title, &s.URL, &s.Author, &s.Score, &s.Comments, &s.Created}
	}, selectStories+clauses, args...)
	if err != nil || len(stories) == 0 {
		return nil, err
	}
	var ids []int64
	for _, s := range stories {
		ids = append(ids, s.ID)
	}

	type tag struct {
		story int64
		name  string
	}
	tags, err := query(v, func(t *tag) []any { return []any{&t.story, &t.name} }, `
		SELECT st.story_id, t.name FROM story_tags st JOIN tags t ON t.id = st.tag_id
		WHERE st.story_id = ANY($1) ORDER BY st.story_id, t.name`, ids)
	if err != nil {
		return nil, err
	}
	var voted []int64
	if v.user != nil {
		voted, err = query(v, column[int64], "SELECT story_id FROM story_votes WHERE user_id = $1 AND story_id = ANY($2) ORDER BY story_id", v.user.ID, ids)
	}
	for i := range stories {
		s := &stories[i]
		s.Voted = slices.Contains(voted, s.ID)
		for _, t := range tags {
			if t.story == s.ID {
				s.Tags = append(s.Tags, t.name)
			}
		}
	}
	return stories, err
}
