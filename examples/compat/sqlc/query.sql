-- name: GetAuthor :one
SELECT * FROM authors WHERE id = $1;

-- name: ListBooks :many
SELECT b.title, a.name FROM books b JOIN authors a ON a.id = b.author_id
WHERE b.status = @status AND (sqlc.narg('bio')::text IS NULL OR a.bio = sqlc.narg('bio'))
ORDER BY b.id LIMIT sqlc.arg('count');

-- name: RenameAuthor :one
UPDATE authors SET name = $2 WHERE id = $1 RETURNING *;
