package libvirt

import (
	"strings"
	"testing"

	"devbox/internal/provider"
)

func TestAMemoryWithItsOwnXMLIsRefused(t *testing.T) {
	saveFile, err := blankSaveHeader().with("<domain/>")
	must(t, err)
	for _, text := range []string{string(saveFile) + streamMagic, ""} {
		_, err := new(Provider).ImportMemory(t.Context(), provider.Machine{}, provider.Image{}, strings.NewReader(text), int64(len(text)))
		if err == nil || !strings.Contains(err.Error(), "XML") {
			t.Errorf("got %v", err)
		}
	}
}
