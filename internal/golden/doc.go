// Package golden gives tests the files under the repository's testdata folder,
// which pin every stored format. A released golden file never changes: a new
// format version gets new files, and the old ones must keep opening.
package golden
