package coracle

import (
	"fmt"
	"sort"
)

// arguments is a command line. Each flag is joined to its value, so that a value may begin with a hyphen.
type arguments []string

// set adds a flag.
func (a *arguments) set(flag string, value any) {
	*a = append(*a, fmt.Sprintf("--%s=%v", flag, value))
}

// setIf adds a flag that has no value.
func (a *arguments) setIf(flag string, on bool) {
	if on {
		*a = append(*a, "--"+flag)
	}
}

// setEach adds a flag once for each value.
func (a *arguments) setEach(flag string, values []string) {
	for _, value := range values {
		a.set(flag, value)
	}
}

// setUnlessZero adds a flag, unless its value is the zero of its type.
func setUnlessZero[T comparable](a *arguments, flag string, value T) {
	var zero T
	if value != zero {
		a.set(flag, value)
	}
}

// with returns the command line with these positional arguments, none of which can be taken for a flag.
func (a arguments) with(positional ...string) []string {
	return append(append(a[:len(a):len(a)], "--"), positional...)
}

// pairs returns KEY=VALUE for each entry, in order.
func pairs(entries map[string]string) []string {
	var joined []string
	for key, value := range entries {
		joined = append(joined, key+"="+value)
	}
	sort.Strings(joined)
	return joined
}
