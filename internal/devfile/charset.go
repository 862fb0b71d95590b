package devfile

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
)

// charsetFunc makes a function of a string and the IANA name of a character encoding.
func charsetFunc(call func(text, name string, charset encoding.Encoding) (string, error)) function.Function {
	return newFunc(cty.String, []cty.Type{cty.String, cty.String}, false, func(args []cty.Value) (cty.Value, error) {
		name := args[1].AsString()
		charset, _ := ianaindex.IANA.Encoding(name) // one that is registered but not implemented gives nil, and no error
		if charset == nil {
			return cty.NilVal, fmt.Errorf("%q is not a known encoding; use an IANA name, such as UTF-16LE or ISO-8859-1", name)
		}
		result, err := call(args[0].AsString(), name, charset)
		return cty.StringVal(result), err
	})
}

var textEncodeFunc = charsetFunc(func(text, name string, charset encoding.Encoding) (string, error) {
	data, err := charset.NewEncoder().Bytes([]byte(text))
	if err != nil {
		return "", fmt.Errorf("the text has a character that %s lacks", name)
	}
	return base64.StdEncoding.EncodeToString(data), nil
})

var textDecodeFunc = charsetFunc(func(encoded, name string, charset encoding.Encoding) (string, error) {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", errors.New("the text is not base64")
	}
	// A decoder puts the replacement character for what it cannot read, and reports nothing.
	text, err := charset.NewDecoder().String(string(data))
	if err != nil || strings.ContainsRune(text, utf8.RuneError) {
		return "", fmt.Errorf("the decoded bytes are not %s text", name)
	}
	return text, nil
})
