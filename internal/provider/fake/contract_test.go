package fake

import (
	"testing"

	"devbox/internal/provider/providertest"
)

func TestContract(t *testing.T) {
	providertest.Run(t, providertest.Subject{Kind: New().Kind(), Devfile: `machine "web" { box = "given" }`})
}
