package devfile

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Units of size. They are binary however they are spelt.
const (
	MiB int64 = 1 << 20
	GiB int64 = 1 << 30

	maxSize = 64 << 40
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)[\s\x{a0}]*(?:([kmgt])(?:i?b|i)?)?$`)

// ParseSize reads "1G", "1 gb", "1024MiB" or a bare number of the given unit. The result is a whole number of MiB.
func ParseSize(text string, bare int64) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size", text)
	}
	if match[2] != "" {
		bare = 1 << (10 * (1 + strings.Index("kmgt", match[2])))
	}
	number, _ := strconv.ParseFloat(match[1], 64) // too large gives infinity
	size := number * float64(bare)
	if size < float64(MiB) || size > maxSize {
		return 0, fmt.Errorf("%q is not between 1MiB and 64TiB", text)
	}
	return int64(math.Ceil(size/float64(MiB))) * MiB, nil
}
