package shop

import (
	"fmt"
	"strings"
)

var sampleKinds = strings.Fields(`Tea Coffee Jam Honey Oil Vinegar Rice Pasta Flour Sugar Salt Pepper
	Mustard Olives Beans Lentils Nuts Raisins Cocoa Biscuits Crackers Oats Syrup Pickles`)

// SampleCategories returns those of a shop with n sample products. The product
// with a given id is in the one at id modulo their number.
func SampleCategories(n int) []string {
	return strings.Fields(strings.ToLower(strings.Join(sampleKinds[:min(max(n/80, 3), len(sampleKinds))], " ")))
}

// SampleBrands returns how many brands a shop with n sample products has. Their ids start at 1.
func SampleBrands(n int) int { return n/20 + 2 }

// sampleRows returns the SQL for products 1 to n, with their brands and up to
// five reviews each.
func sampleRows(n int) string {
	var kinds []string
	for i, category := range SampleCategories(n) {
		kinds = append(kinds, fmt.Sprintf("(%d, '%s', '%s')", i, sampleKinds[i], category))
	}
	return fmt.Sprintf(`
		INSERT INTO brands (id, name) SELECT id, 'Brand ' || id FROM generate_series(1, %[2]d) id ON CONFLICT DO NOTHING;

		INSERT INTO products (id, name, category, cents, slug, brand_id, stock)
		SELECT id, name || ' no. ' || id, category, 500 + id %% 100 * 10, category || '-' || id, 1 + id / 7 %% %[2]d, 20 + id %% 50
		FROM generate_series(1, %[1]d) id JOIN (VALUES %[3]s) kinds (n, name, category) ON n = id %% %[4]d ORDER BY id;

		INSERT INTO reviews (product_id, visitor, stars, body)
		SELECT id, 'sample ' || n, 1 + (id + n * n) %% 5, 'A sample review of ' || name FROM products, generate_series(1, id %% 6) n;`,
		n, SampleBrands(n), strings.Join(kinds, ", "), len(kinds))
}
