package box

import (
	"bytes"
	"io"
	"regexp"
	"strconv"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"devbox/internal/state"
)

// BenchmarkPeakMemory downloads and unpacks a 2GiB image in a process of its
// own, and reports that process's peak resident memory. xz and zstd use the widest window allowed.
func BenchmarkPeakMemory(b *testing.B) {
	const size = 2 << 30
	// Every format lets streams be joined, so one compressed piece is repeated.
	piece := rawDisk(2 * maxWindow)
	for _, kind := range []string{"gzip", "xz", "zstd"} {
		b.Run(kind, func(b *testing.B) {
			var packed bytes.Buffer
			var w io.WriteCloser
			switch kind {
			case "xz":
				w = must(xz.WriterConfig{DictCap: maxWindow}.NewWriter(&packed))
			case "zstd":
				w = must(zstd.NewWriter(&packed, zstd.WithWindowSize(maxWindow)))
			default:
				w = compressor(kind, &packed)
			}
			must(w.Write(piece))
			check(w.Close())
			address := newUpstream(b).put("/image", bytes.Repeat(packed.Bytes(), size/len(piece)))
			var peak float64
			b.SetBytes(size)
			for b.Loop() {
				out, err := newUser(b).child(address).CombinedOutput()
				if err != nil {
					b.Fatalf("%v: %s", err, out)
				}
				kiB := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(out)[1]
				peak = max(peak, must(strconv.ParseFloat(string(kiB), 64))*1024/1e6)
			}
			b.ReportMetric(peak, "peak-MB")
		})
	}
}

func BenchmarkFirstCheck(b *testing.B) {
	home := state.HomeAt(b.TempDir())
	for b.Loop() {
		check(NewStore(home).Check(Ref{Source: "debian/13"}))
	}
}
