package box

import (
	"net/url"
	"slices"
	"strings"

	"devbox/internal/lazy"
)

var (
	userInfo = lazy.Regexp(`^([^:/]+://)[^/?#]*@`)
	// queryMark stands for a query, which may hold a token. It has a digest, since a query may also choose the file.
	queryMark = lazy.Regexp(`\?query-[0-9a-f]{12}$`)
	// credential is a parameter that signs a request, in the stores that people keep images in.
	credential = lazy.Regexp(`(?i)^(?:[\w-]*(?:token|signature)|x-(?:amz|goog)-[\w-]+|awsaccesskeyid|key-pair-id|policy|expires|sig|s[etpv])=`)
)

// Public is a URL without its user, password and query, for messages and stored files. Other text stays as it is.
func Public(address string) string {
	address = userInfo().ReplaceAllString(address, "$1")
	plain, query, _ := strings.Cut(address, "?")
	if query == "" || !hasScheme().MatchString(address) || lacksQuery(address) {
		return address
	}
	parameters := strings.Split(query, "&")
	if imageEnd().MatchString(plain) { // the path has chosen the file, so people with tokens of their own share a pin
		parameters = slices.DeleteFunc(parameters, credential().MatchString)
	}
	return plain + "?query-" + fileKey(strings.Join(parameters, "&"))[:12]
}

// lacksQuery is true of an address that cannot be fetched, since Public has taken its query.
func lacksQuery(address string) bool { return queryMark().MatchString(address) }

// withSecrets gives address the login of origin, if both are on one server, and the query if they are one address.
func withSecrets(address, origin string) string {
	a, errA := url.Parse(address)
	o, errO := url.Parse(origin)
	if errA != nil || errO != nil || a.Scheme != o.Scheme || a.Host != o.Host {
		return address
	}
	if lacksQuery(address) && address == Public(origin) {
		a.RawQuery = o.RawQuery
	}
	if a.User == nil {
		a.User = o.User
	}
	return a.String()
}
