// Package boxes holds the catalog of boxes that is built into devbox.
package boxes

import _ "embed"

// Catalog is the text of catalog.hcl.
//
//go:embed catalog.hcl
var Catalog string

// Vagrant is the text of vagrant.hcl.
//
//go:embed vagrant.hcl
var Vagrant string
