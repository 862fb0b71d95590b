package checkpoint

import (
	"context"
	"encoding/json"
	"maps"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"devbox/internal/box"
	"devbox/internal/state"
)

// A hint is what a project must know before it can name its chains. One that is missing or wrong only costs a match.
const (
	hintKind   = "application/vnd.devbox.hint.v1+json"
	hintFormat = 1
)

type hint struct {
	Format  int                      `json:"format"`
	Subnets map[string]*state.Subnet `json:"subnets,omitempty"`
	Box     *box.Image               `json:"box,omitempty"`
}

func (s *Shared) readHint(ctx context.Context, tag string) (h hint) {
	s.look(ctx, func(ctx context.Context) error {
		listed, err := s.repo.Entries(ctx, tag, hintKind)
		if len(listed) == 0 {
			return err
		}
		text, err := s.readConfig(ctx, listed[0])
		if json.Unmarshal(text, &h) != nil || h.Format != hintFormat {
			h = hint{}
		}
		if isGone(err) {
			return nil
		}
		return err
	})
	return h
}

func (s *Shared) writeHint(ctx context.Context, tag string, h hint) error {
	h.Format = hintFormat
	config, _ := json.Marshal(h) // plain values
	added, err := s.repo.PushArtifact(ctx, hintKind, config, nil)
	if err == nil {
		_, err = s.repo.Tag(ctx, tag, []oci.Descriptor{added})
	}
	return err
}

// Subnets returns the address plan that a lab with this layout was last pushed with, if any. It has only private /24s.
func (s *Shared) Subnets(ctx context.Context, layout string) map[string]*state.Subnet {
	subnets := s.readHint(ctx, "addresses-"+layout).Subnets
	maps.DeleteFunc(subnets, func(_ string, subnet *state.Subnet) bool {
		return subnet == nil || !subnet.CIDR.Addr().Is4() || !subnet.CIDR.Addr().IsPrivate() || subnet.CIDR.Bits() != 24 ||
			subnet.CIDR != subnet.CIDR.Masked()
	})
	return subnets
}

// PublishSubnets is the reverse.
func (s *Shared) PublishSubnets(ctx context.Context, layout string, subnets map[string]*state.Subnet) error {
	return s.writeHint(ctx, "addresses-"+layout, hint{Subnets: subnets})
}

// Box describes the image that a box.Store's Key stood for at the last push, for a plan that may not download it.
func (s *Shared) Box(ctx context.Context, key string) (box.Image, bool) {
	if found := s.readHint(ctx, "box-"+key).Box; found != nil {
		return *found, true
	}
	return box.Image{}, false
}

// PublishBox is the reverse.
func (s *Shared) PublishBox(ctx context.Context, key string, image box.Image) error {
	image.LoginKey = ""
	return s.writeHint(ctx, "box-"+key, hint{Box: &image})
}

// CheckWritable finds a refusal before anything is built.
func (s *Shared) CheckWritable(ctx context.Context) error { return s.writeHint(ctx, "devbox", hint{}) }
