package libvirt

import (
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
)

// processorTime adds up the domain's CPUs. It is zero if libvirt cannot tell.
func (s *session) processorTime(dom lv.Domain) (sum guest.Processor) {
	records, _ := s.lv.ConnectGetAllDomainStats([]lv.Domain{dom}, uint32(lv.DomainStatsVCPU), uint32(lv.ConnectGetAllDomainsStatsNowait))
	for _, record := range records {
		for _, param := range record.Params {
			switch nanoseconds, _ := param.Value.I.(uint64); {
			case strings.HasSuffix(param.Field, ".time"):
				sum.Used += time.Duration(nanoseconds)
			case strings.HasSuffix(param.Field, ".delay"):
				sum.Waited += time.Duration(nanoseconds)
			}
		}
	}
	return sum
}
