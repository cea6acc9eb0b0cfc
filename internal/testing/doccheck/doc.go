// Package doccheck tests the repository as a whole: the code and links in the
// docs, and what a program gets when it imports the module.
package doccheck
