package links

import "time"

type profile struct {
	Name, About              string
	Karma, Stories, Comments int
	Joined                   time.Time
	FavoriteTags             []string
}

func (v *visit) profile() (any, error) {
	var id int64
	var p profile
	err := v.db.QueryRowContext(v.ctx, "SELECT id, name, about, karma, joined_at FROM users WHERE lower(name) = lower($1)",
		v.request.PathValue("name")).Scan(&id, &p.Name, &p.About, &p.Karma, &p.Joined)
	if err != nil {
		return nil, err
	}
	err = v.db.QueryRowContext(v.ctx, `
		SELECT (SELECT count(*) FROM stories WHERE user_id = $1 AND NOT removed), (SELECT count(*) FROM comments WHERE user_id = $1)`,
		id).Scan(&p.Stories, &p.Comments)
	if err != nil {
		return nil, err
	}
	p.FavoriteTags, err = query(v, column[string], `
		SELECT t.name FROM stories s JOIN story_tags st ON st.story_id = s.id JOIN tags t ON t.id = st.tag_id
		WHERE s.user_id = $1 GROUP BY t.name ORDER BY count(*) DESC, t.name LIMIT 3`, id)
	return p, err
}
