// Package deployments holds only tests. They run Larder on each kind of Redis
// deployment that docs/deployments.md describes.
package deployments
