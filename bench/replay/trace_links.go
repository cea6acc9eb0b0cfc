package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/larder-cache/larder/bench/links"
)

// signedInShare is the share of page views that come with a session.
const signedInShare = 0.15

// linksTrace returns the first n steps. The weights, in ten thousand, are the mix of
// pages that was published for Lobsters. Votes and comments go where the views go.
func linksTrace(n int, seed uint64) []step {
	random := rand.New(rand.NewPCG(17, seed))

	// comments holds the ids of each story's comments, and grows as the trace posts.
	var comments [][]int
	lastComment := 0
	addComment := func(story int) {
		lastComment++
		comments[story-1] = append(comments[story-1], lastComment)
	}
	for i, count := range links.SampleComments() {
		comments = append(comments, nil)
		for range count {
			addComment(i + 1)
		}
	}

	// Half of the views go to the newest 25 stories, and one in 14 beyond the newest 1,000.
	age := rand.NewZipf(random, 1.5, 10, links.SampleStories-1)
	story := func() int { return len(comments) - int(age.Uint64()) }
	visitor, author := popular(random, links.SampleUsers), popular(random, links.SampleUsers)
	session := func() string { return fmt.Sprint("session-", 1+visitor()) }
	view := func(format string, args ...any) step {
		s := get(format, args...)
		if random.Float64() < signedInShare {
			s.session = session()
		}
		return s
	}
	post := func(format string, args ...any) step {
		return step{method: "POST", target: fmt.Sprintf(format, args...), session: session()}
	}

	choices := []choice{
		{5580, func() step { return view("/s/story-%d", story()) }},
		{3010, func() step {
			page := 1
			for random.Float64() < 0.1 {
				page++
			}
			return view("/?page=%d", page)
		}},
		{670, func() step { return view("/u/user-%d", 1+author()) }},
		{470, func() step { return view("/comments") }},
		{100, func() step { return view("/recent") }},
		{65, func() step {
			var ids []int
			for len(ids) == 0 {
				ids = comments[story()-1]
			}
			return post("/comments/%d/vote", ids[random.IntN(len(ids))])
		}},
		{55, func() step { return post("/s/story-%d/vote", story()) }},
		{35, func() step {
			id := story()
			addComment(id)
			return post("/s/story-%d/comments?body=Remark+number+%d.", id, lastComment)
		}},
		{5, func() step {
			comments = append(comments, nil)
			return post("/stories?slug=story-%[1]d&title=News+%[1]d&url=https://example.com/%[1]d&tag=tag-%d", len(comments), 1+random.IntN(links.SampleTags))
		}},
	}
	trace := make([]step, n)
	for i := range trace {
		trace[i] = choose(random, choices)
	}
	return trace
}
