package devfile

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1G": GiB, "1 gb": GiB, "1024M": GiB, "1024": GiB, " 1Gi ": GiB, "1\u00a0GiB": GiB, "1048576k": GiB,
		"1.5GiB": 1536 * MiB, ".5G": 512 * MiB, "1.1M": 2 * MiB, "64T": maxSize,
		"": 0, "0": 0, "-1G": 0, "1,5G": 0, "1e3": 0, "1GG": 0, "512K": 0, "65T": 0, "G": 0, "1 000": 0, "1073741824": 0,
	} {
		got, err := ParseSize(text, MiB)
		if got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestEverySpellingOfASizeAgrees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gib := rapid.Int64Range(1, maxSize/GiB).Draw(t, "GiB")
		space := rapid.SampledFrom([]string{"", " "}).Draw(t, "space")
		suffix := rapid.SampledFrom([]string{"", "b", "B", "i", "iB"}).Draw(t, "suffix")
		for unit, number := range map[string]string{
			"K": fmt.Sprint(gib << 20), "m": fmt.Sprint(gib << 10), "G": fmt.Sprint(gib), "t": fmt.Sprintf("%.10f", float64(gib)/1024),
		} {
			text := number + space + unit + suffix
			if got, err := ParseSize(text, MiB); got != gib*GiB {
				t.Fatalf("ParseSize(%q) = %d, %v", text, got, err)
			}
		}
	})
}

func FuzzParseSize(f *testing.F) {
	for _, text := range []string{"1G", "1.5 GiB", "1024", "99999999999999999999T"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text, GiB)
		if err != nil {
			return
		}
		if again, err := ParseSize(fmt.Sprint(size/MiB), MiB); again != size || err != nil {
			t.Errorf("%q gives %d, which reads back as %d, %v", text, size, again, err)
		}
	})
}
