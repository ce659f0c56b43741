package control

import (
	"fmt"
	"os"
)

// alias returns a short path to dir, valid until release is called.
func alias(dir string) (short string, release func(), err error) {
	d, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", d.Fd()), func() { _ = d.Close() }, nil
}
