package devfile

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/subosito/gotenv"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// ParseDotenv reads the NAME=VALUE lines of a .env file. Its errors quote nothing, since any line may be a secret.
func ParseDotenv(text string) (map[string]string, error) {
	text = UnixText(text)
	values, err := gotenv.Unmarshal(text)
	if err == nil {
		return values, nil
	}
	if quoted := regexp.MustCompile("^line `(.*)").FindStringSubmatch(err.Error()); quoted != nil {
		for i, line := range strings.Split(text, "\n") {
			if strings.HasPrefix(quoted[1], strings.TrimSpace(line)+"`") {
				return nil, fmt.Errorf("line %d is not NAME=VALUE", i+1)
			}
		}
	}
	return nil, errors.New("a quoted value has no closing quote, or a line is longer than 64 KiB")
}

func dotenvFunc(dir string, files *filesRead, s *secrets) function.Function {
	return newFunc(cty.Map(cty.String), []cty.Type{cty.String}, false, func(args []cty.Value) (cty.Value, error) {
		path := args[0].AsString()
		return files.use(dir, path, func(text string, err error) (cty.Value, error) {
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return cty.NilVal, err
			}
			return dotenvValues(path, text, s)
		})
	})
}

func dotenvValues(path, text string, s *secrets) (cty.Value, error) {
	texts, err := ParseDotenv(text)
	if err != nil {
		return cty.NilVal, fmt.Errorf("%s: %w", path, err)
	}
	if len(texts) == 0 {
		return cty.MapValEmpty(cty.String), nil
	}
	values := map[string]cty.Value{}
	for name, text := range texts {
		values[name] = cty.StringVal(text)
		s.noteValue(name, values[name])
	}
	return cty.MapVal(values), nil
}
