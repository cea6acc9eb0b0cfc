package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"

	"github.com/larder-cache/larder/examples/catalog/shop"
)

const (
	products = 2000
	visitors = 300 // who are signed in
	searches = 300 // different ones

	writeShare   = 0.02
	outsideShare = 0.25 // of the writes
)

// shopTrace returns the first n steps. Writes are as skewed as reads, so what is
// read most is also changed most.
func shopTrace(n int, seed uint64) []step {
	random := rand.New(rand.NewPCG(16, seed))
	categories := shop.SampleCategories(products)
	pickProduct, category, visitor, search := popular(random, products), popular(random, len(categories)), popular(random, visitors), popular(random, searches)
	product := func() int { return pickProduct() + 1 }
	session := func() string { return fmt.Sprint("visitor-", visitor()) }
	categoryOf := func(id int) string { return categories[id%len(categories)] }
	sql := func(format string, args ...any) step { return step{sql: fmt.Sprintf(format, args...)} }

	reads := []choice{
		{30, func() step { return get("/products/%d", product()) }},
		{20, func() step { id := product(); return get("/p/%s-%d", categoryOf(id), id) }},
		{8, func() step { return get("/products/%d/reviews", product()) }},
		{27, func() step {
			page := 1
			for page < products/len(categories)/shop.PageSize && random.Float64() < 0.35 {
				page++
			}
			return get("/categories/%s?page=%d&currency=%s", categories[category()], page, []string{"USD", "USD", "USD", "EUR"}[random.IntN(4)])
		}},
		{10, func() step {
			k := search()
			words := categoryOf(k)
			if k >= len(categories) {
				words += fmt.Sprint(" no. ", k/len(categories))
			}
			return get("/search?q=%s", url.QueryEscape(words))
		}},
		{5, func() step { return step{method: "GET", target: "/cart", session: session()} }},
	}
	ownWrites := []choice{
		{50, func() step {
			return step{"PUT", fmt.Sprint("/cart/", product()), session(), fmt.Sprintf(`{"quantity": %d}`, 1+random.IntN(3)), ""}
		}},
		{20, func() step { return step{method: "POST", target: "/orders", session: session()} }},
		{15, func() step {
			body := fmt.Sprintf(`{"stars": %d, "body": "Bought %d times."}`, 1+random.IntN(5), random.IntN(100))
			return step{"PUT", fmt.Sprintf("/products/%d/review", product()), session(), body, ""}
		}},
		{15, func() step {
			return step{"PUT", fmt.Sprintf("/products/%d/price", product()), "", fmt.Sprintf(`{"cents": %d}`, 300+random.IntN(3000)), ""}
		}},
	}
	newest := products
	outsideWrites := []choice{
		{45, func() step { return sql("UPDATE products SET stock = stock + 20 WHERE id = %d", product()) }},
		{35, func() step { return sql("UPDATE products SET cents = cents + 10 WHERE id = %d", product()) }},
		{8, func() step {
			newest++
			return sql("INSERT INTO products (id, name, category, cents, slug, brand_id, stock) VALUES (%[1]d, initcap('%[2]s') || ' no. %[1]d', '%[2]s', 900, '%[2]s-%[1]d', 1, 50)",
				newest, categories[category()])
		}},
		{4, func() step { return sql("UPDATE products SET name = name || '+' WHERE id = %d", product()) }},
		{6, func() step { return sql("DELETE FROM reviews WHERE product_id = %d AND stars = 1", product()) }},
		{2, func() step {
			return sql("UPDATE brands SET name = name || '+' WHERE id = %d", 1+random.IntN(shop.SampleBrands(products)))
		}},
	}

	trace := make([]step, n)
	for i := range trace {
		choices := reads
		if x := random.Float64(); x < writeShare*outsideShare {
			choices = outsideWrites
		} else if x < writeShare {
			choices = ownWrites
		}
		trace[i] = choose(random, choices)
	}
	return trace
}
