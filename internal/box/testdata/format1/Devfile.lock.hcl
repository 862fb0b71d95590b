# Written by devbox. Commit this file; `devbox box update` changes it.

format = 1

box "debian/13" "amd64" {
  url       = "http://127.0.0.1:1/debian.qcow2"
  digest    = "sha512:4857b14dca289c1ea03cf6ebf8496c3347347475f2016b340a7981eba72120851f04207382ab7e231f051af8c4d7dd0e71f103ac301811fd0ed1e129ec94e9be"
  checksums = "http://127.0.0.1:1/SHA512SUMS"
}
