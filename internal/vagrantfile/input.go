package vagrantfile

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/ui"
)

// input is something that the Vagrantfile took from this computer as it ran.
type input struct {
	Kind    inputKind `json:"kind"`
	Name    string    `json:"name"`
	Value   *string   `json:"value"`
	Status  int       `json:"status"` // of a command
	At      Place     `json:"at"`
	Machine string    `json:"machine"` // whose block was running, if any

	title string // how a note names it
	used  bool   // the Devfile reads it too
}

type inputKind string

const (
	inputEnv         inputKind = "env"
	inputEnvironment inputKind = "environment" // all of it at once
	inputFile        inputKind = "file"
	inputDotenv      inputKind = "dotenv" // a file whose values it puts in the environment
	inputExists      inputKind = "exists"
	inputListing     inputKind = "listing"
	inputCommand     inputKind = "command"
	inputSkipped     inputKind = "skipped" // a command that the recorder did not run
	inputMissing     inputKind = "missing" // a command that is not installed
	inputStream      inputKind = "stream"  // a pipe or a socket, whose text the recorder does not see
	inputRandom      inputKind = "random"
	inputQuestion    inputKind = "question"
	inputPlugin      inputKind = "plugin"
)

// dotenvsIn parses the files that a Vagrantfile may load into its environment. One with a fault has no values.
func dotenvsIn(dir string) map[string]map[string]string {
	above := filepath.Join(dir, "../.env")
	all := map[string]map[string]string{}
	all[above], _ = devfile.ParseDotenv(readText(above))
	for name := range projectFiles(dir) {
		if path := filepath.Join(dir, name); dotenvName().MatchString(filepath.Base(name)) {
			all[path], _ = devfile.ParseDotenv(readText(path))
		}
	}
	return all
}

// followInputs marks where each input has ended up in the recording.
func (c *converter) followInputs(r *recorder, real plan) error {
	for _, path := range c.Code {
		if c.isPublic(path) || path == r.path {
			c.public += readText(path) + "\n"
		} else {
			c.Inputs = append(c.Inputs, input{Kind: inputFile, Name: path, At: c.Start})
		}
	}
	c.Inputs = slices.DeleteFunc(c.Inputs, func(in input) bool { return in.Kind == inputFile && in.Name == r.path })
	var sources []source
	followed := map[[2]string]bool{}
	for i := range c.Inputs {
		in := &c.Inputs[i]
		if err := c.describe(in, real); err != nil {
			return err
		}
		isAnswer, id := in.Kind == inputCommand || in.Kind == inputRandom, [2]string{string(in.Kind), in.Name}
		if isAnswer {
			real.Answers = append(real.Answers, *in)
		}
		if isAnswer || !followed[id] {
			sources = append(sources, c.sourcesOf(in)...)
		}
		followed[id] = true
	}
	c.hider = hider{
		marks: &c.marks, trials: &trials{r, real, map[[2]string]leaves{}}, dir: c.dir, public: c.public,
		leaves: leavesOf(c.Calls), spans: map[string][]span{},
	}
	variables := map[string]bool{}
	for _, s := range sources {
		if s.variable == "" || !variables[s.variable] {
			c.hider.follow(s)
		}
		variables[s.variable] = true
	}
	if i := slices.IndexFunc(c.Inputs, func(in input) bool { return in.Kind == inputStream }); i >= 0 {
		c.hider.suspect = &c.Inputs[i]
	}
	c.hider.markAll()
	if err := r.limited.Err(); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return ui.Errorf("following the %d values that %s reads took more than a minute", len(sources), filepath.Base(r.path)).
		WithHint("take what is slow out of a copy, and import the copy.")
}

// describe gives an input its title, and checks a .env file.
func (c *converter) describe(in *input, real plan) error {
	switch in.title = in.Name; in.Kind {
	case inputEnv:
		in.title = `ENV["` + in.Name + `"]`
	case inputFile:
		in.title = c.portable(in.Name)
	case inputCommand:
		in.title = "a command's output"
	case inputDotenv:
		in.title = c.portable(in.Name)
		c.dotenv = cmp.Or(c.dotenv, "dotenv("+quoteLiteral(in.title)+")")
		if _, err := devfile.ParseDotenv(readText(in.Name)); err != nil {
			return ui.Errorf("%s: %w", in.title, err).WithHint("fix that file, and import again.")
		}
		if _, parsed := real.Dotenvs[in.Name]; !parsed && c.exists(in.Name) {
			return ui.Errorf("%s: import cannot load %s", in.At.from(c.dir), in.title).
				WithHint("it loads files that are named .env, .env.NAME or NAME.env, in the project or in the folder above.")
		}
	}
	return nil
}

func readText(path string) string {
	data, _ := devfile.ReadFile(path) // what cannot be read here was no text for the Vagrantfile either
	return strings.ToValidUTF8(string(data), "\ufffd")
}

func (c *converter) noteInputs() {
	for _, in := range c.Inputs {
		// What the Vagrantfile has put in the environment is its own, or comes from a file that has a note.
		own := in.Kind == inputEnv && in.Value != nil && *in.Value != os.Getenv(in.Name) && !c.isUsed(in)
		if own || in.Kind == inputDotenv {
			continue
		}
		if m := c.machine(in.Machine); m != nil {
			m.note(c.inputNote(in))
		} else {
			c.notes = append(c.notes, c.inputNote(in))
		}
	}
}

func (c *converter) isUsed(in input) bool {
	return slices.ContainsFunc(c.Inputs, func(other input) bool { return other.used && other.Kind == in.Kind && other.Name == in.Name })
}

// inputNote says what became of an input.
func (c *converter) inputNote(in input) Note {
	used := c.isUsed(in)
	command := "`" + shorten(c.hider.hide(in.Name), 60) + "`"
	switch {
	case used && (in.Kind == inputEnv || in.Kind == inputEnvironment):
		return notef(in.At, "%s became env(…); whatever else it decided is frozen", in.title)
	case used && in.Kind == inputFile:
		return notef(in.At, "the text of %s is not copied into the Devfile; whatever else it decided is frozen", in.title)
	}
	switch in.Kind {
	case inputEnv:
		if in.Value == nil {
			return notef(in.At, "frozen: %s was not set", in.title)
		}
		return notef(in.At, "frozen: what %s decided", in.title)
	case inputExists:
		if *in.Value == "true" {
			return notef(in.At, "frozen: File.exist? found %s", c.hider.hide(c.portable(in.Name)))
		}
		return notef(in.At, "frozen: File.exist? did not find %s", c.hider.hide(c.portable(in.Name)))
	case inputListing:
		return notef(in.At, "frozen: the list of files in %s", c.hider.hide(c.portable(in.Name)))
	case inputCommand:
		return notef(in.At, "frozen: %s ran at import, and will not run again", command)
	case inputSkipped:
		return notef(in.At, "left out: %s, which import did not run", command)
	case inputMissing:
		return notef(in.At, "frozen: %s is not installed, so its output was empty", command)
	case inputRandom:
		return notef(in.At, "frozen: a Devfile makes no random values")
	case inputQuestion:
		return notef(in.At, "frozen: the question got an empty answer")
	case inputPlugin:
		return notef(in.At, "left out: the plugin's code, which starts with %s", in.Name)
	}
	return notef(in.At, "frozen: what was read from %s", in.title)
}
