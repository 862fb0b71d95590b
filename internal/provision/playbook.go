package provision

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/lazy"
)

// scan is what can be told of a playbook without running Ansible, which plan must not do.
// In doubt a file counts: a needless run does less harm than a missed one.
type scan struct {
	files map[string]bool
	// localPlay means that a play is for localhost, and prompts that one asks a question.
	localPlay, prompts bool
	// setsConnection means that a variable chooses Ansible's connection plugin.
	setsConnection bool

	project    string
	rolesPaths []string
	roles      map[string]bool
}

// place is where a file's relative paths are looked for.
type place struct{ playbook, role, folder string }

// besidePlaybook are the folders that Ansible loads unasked.
var besidePlaybook = []string{"group_vars", "host_vars", "library", "module_utils", "*_plugins"}

func (a *ansible) scan(project string) *scan {
	s := &scan{files: map[string]bool{}, roles: map[string]bool{}, project: project, rolesPaths: rolesPaths(project, a.configFile)}
	s.playbook(a.playbook)
	at := place{playbook: filepath.Dir(a.playbook)}
	if a.galaxyFile != "" {
		s.files[a.galaxyFile] = true
	}
	for _, source := range a.inventories(nil) {
		path := absolute(project, source)
		s.add(path, at)
		s.addEach(filepath.Dir(path), at, "group_vars", "host_vars")
	}
	for _, value := range optionValues(a.Args, "-e", "--extra-vars") {
		if path, isFile := strings.CutPrefix(value, "@"); isFile {
			s.add(absolute(project, path), at)
		}
	}
	return s
}

func absolute(dir, path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

var rolesSetting = lazy.Regexp(`(?m)^roles_path\s*[=:][ \t]*([^;\r\n]*)`)

// rolesPaths returns the folders that the user has named. Of ansible.cfg, devbox reads only this itself.
func rolesPaths(project, configFile string) (paths []string) {
	list, from := os.Getenv("ANSIBLE_ROLES_PATH"), project
	config := absolute(project, cmp.Or(configFile, os.Getenv("ANSIBLE_CONFIG"), "ansible.cfg"))
	if match := rolesSetting().FindSubmatch(readSource(config)); list == "" && match != nil {
		list, from = string(match[1]), filepath.Dir(config)
	}
	for _, path := range filepath.SplitList(os.ExpandEnv(list)) {
		paths = append(paths, absolute(from, strings.TrimSpace(path)))
	}
	return paths
}

// readSource returns nothing for a file that is too large to be Ansible's own.
func readSource(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return nil
	}
	text, _ := os.ReadFile(path) // Ansible reports it
	return text
}

func parseYAML(path string) *yaml.Node {
	var document yaml.Node
	if yaml.Unmarshal(readSource(path), &document) != nil || len(document.Content) == 0 {
		return &yaml.Node{}
	}
	return document.Content[0]
}

// valueOf returns a mapping's value, or an empty node. A key may have its collection's name before it.
func valueOf(mapping *yaml.Node, keys ...string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if slices.Contains(keys, shortName(mapping.Content[i].Value)) {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

func shortName(key string) string { return key[strings.LastIndex(key, ".")+1:] }

var localHost = lazy.Regexp(`(^|[,: ])(localhost|127\.0\.0\.1)($|[,: ])`)

func (s *scan) playbook(path string) {
	if s.files[path] {
		return
	}
	s.files[path] = true
	at := place{playbook: filepath.Dir(path)}
	s.addEach(at.playbook, at, besidePlaybook...)
	for _, play := range parseYAML(path).Content {
		for _, imported := range s.find(valueOf(play, "import_playbook", "include").Value, at, true) {
			s.playbook(imported)
		}
		hosts := valueOf(play, "hosts")
		for _, host := range append([]*yaml.Node{hosts}, hosts.Content...) {
			s.localPlay = s.localPlay || localHost().MatchString(host.Value)
		}
		s.walk(play, "", at)
	}
}

func (s *scan) addEach(dir string, at place, patterns ...string) {
	for _, pattern := range patterns {
		for _, path := range glob(dir, pattern) {
			s.add(path, at)
		}
	}
}

var jinjaInclude = lazy.Regexp(`\{%[-+]?\s*(?:include|import|extends|from)\s+["']([^"']+)`)

// add counts a file, or all in a folder, and what those name in turn.
func (s *scan) add(root string, at place) {
	walkFiles(root, func(path string) {
		if s.files[path] {
			return
		}
		s.files[path] = true
		at.folder = filepath.Dir(path)
		name, _ := filepath.Rel(cmp.Or(at.role, at.playbook), path)
		switch kind, _, _ := strings.Cut(name, "/"); {
		case kind == "files":
		case kind == "templates" || strings.HasSuffix(name, ".j2"):
			text := string(readSource(path))
			for _, match := range jinjaInclude().FindAllStringSubmatch(text, -1) {
				s.reference(match[1], at, true)
			}
			s.lookups(text, at)
		case slices.Contains([]string{".yml", ".yaml", ""}, filepath.Ext(name)):
			s.walk(parseYAML(path), "", at)
		}
	})
}

// roleFolders leaves out a role's tests and documents.
var roleFolders = []string{
	"tasks", "handlers", "meta", "defaults", "vars", "templates", "files", "library", "module_utils", "*_plugins",
}

func (s *scan) role(name string, at place) {
	if name == "" {
		return
	}
	pattern := expression().ReplaceAllString(escapeGlob(name), "*")
	var found []string
	for _, dir := range slices.Concat([]string{filepath.Join(at.playbook, "roles")}, s.rolesPaths) {
		found = append(found, glob(dir, pattern)...)
	}
	if parts := strings.Split(name, "."); len(parts) == 3 {
		found = append(found, filepath.Join(at.playbook, "collections/ansible_collections", parts[0], parts[1], "roles", parts[2]))
	}
	if len(found) == 0 { // beside the playbook, or beside the role that needs it
		found = []string{absolute(at.playbook, name), absolute(filepath.Dir(cmp.Or(at.role, at.playbook+"/x")), name)}
		found = append(found, s.find(name, at, true)...)
	}
	for _, dir := range found {
		// What ansible-galaxy has installed counts through galaxy_file.
		if _, err := os.Stat(filepath.Join(dir, "meta/.galaxy_install_info")); err != nil && !s.roles[dir] {
			s.roles[dir] = true
			s.addEach(dir, place{playbook: at.playbook, role: dir}, roleFolders...)
		}
	}
}

var (
	// sourceKey matches the keys whose values name files on this computer, and otherKey those whose values never do.
	sourceKey = lazy.Regexp(
		`^(src|file|dir|script|include|(include|import)_tasks|include_vars|vars_files|with_(file|fileglob|filetree|first_found|template))$`)
	otherKey   = lazy.Regexp(`^(name|dest|path|msg|creates|removes|chdir|shell|command|raw|line|regexp|hosts|tags|when)$`)
	expression = lazy.Regexp(`\{\{.*?\}\}`)
	// assignment is an argument in the short form, as in "template: src=a.j2 dest=/a".
	assignment = lazy.Regexp(`(?:^|\s)(src|file|dir|name)=["']?((?:\{\{.*?\}\}|[^\s"'])+)`)
	firstWord  = lazy.Regexp(`^(?:\{\{.*?\}\}|\S)+`)
	lookupCall = lazy.Regexp(`\b(?:lookup|query|q)\(\s*["'][\w.]*(?:file|fileglob|filetree|template|first_found|ini|unvault)["']([^)]*)`)
	timedPause = lazy.Regexp(`\b(seconds|minutes)=`)
	quotedText = lazy.Regexp(`["']([^"']+)["']`)
)

// walk looks at every value, since a file's name may stand in any variable.
func (s *scan) walk(n *yaml.Node, key string, at place) {
	s.prompts = s.prompts || isQuestion(key, n)
	s.setsConnection = s.setsConnection || key == "ansible_connection"
	namesRole := slices.Contains([]string{"roles", "dependencies", "include_role", "import_role"}, key)
	switch n.Kind {
	case yaml.SequenceNode:
		for _, item := range n.Content {
			s.walk(item, key, at)
		}
	case yaml.MappingNode:
		if namesRole {
			s.role(cmp.Or(valueOf(n, "role").Value, valueOf(n, "name").Value), at)
		}
		for pair := range slices.Chunk(n.Content, 2) {
			s.walk(pair[1], shortName(pair[0].Value), at)
		}
	case yaml.ScalarNode:
		s.scalar(n.Value, key, namesRole, at)
	}
}

func isQuestion(key string, n *yaml.Node) bool {
	if key == "pause" {
		return valueOf(n, "seconds", "minutes").Value == "" && !timedPause().MatchString(n.Value)
	}
	return key == "vars_prompt" || key == "debugger"
}

func (s *scan) scalar(text, key string, namesRole bool, at place) {
	s.lookups(text, at)
	if otherKey().MatchString(key) {
		return
	}
	for _, match := range assignment().FindAllStringSubmatch(text, -1) {
		if match[1] != "name" {
			s.reference(match[2], at, true)
		} else if namesRole {
			s.role(match[2], at)
		}
	}
	switch word := firstWord().FindString(text); {
	case namesRole:
		s.role(text, at)
	case sourceKey().MatchString(key):
		s.reference(text, at, true)
		if word != text {
			s.reference(word, at, true)
		}
	case strings.ContainsAny(word, "./") && (word == text || key == "cmd"):
		s.reference(word, at, false)
	}
}

func (s *scan) lookups(text string, at place) {
	for _, call := range lookupCall().FindAllStringSubmatch(text, -1) {
		for _, match := range quotedText().FindAllStringSubmatch(call[1], -1) {
			s.reference(strings.TrimPrefix(match[1], "/"), at, true) // as in playbook_dir + '/a.txt'
		}
	}
}

func (s *scan) reference(text string, at place, isSource bool) {
	for _, path := range s.find(text, at, isSource) {
		s.add(path, at)
	}
}

var folderVariable = lazy.Regexp(`^\{\{\s*(playbook_dir|role_path)\s*\}\}`)

// find returns what a value may name. Only a source may be a folder or a pattern, in which a variable stands for any text.
func (s *scan) find(text string, at place, isSource bool) []string {
	bases := []string{at.role, at.folder, at.playbook}
	folders := []string{"files", "templates", "vars", "tasks", "."}
	switch start := folderVariable().FindString(text); {
	case start != "":
		bases, folders, text = []string{at.playbook}, []string{"."}, text[len(start):]
		if strings.Contains(start, "role_path") {
			bases = []string{at.role}
		}
	case strings.HasPrefix(text, s.project+"/"):
		bases, folders, text = []string{s.project}, []string{"."}, text[len(s.project):]
	case filepath.IsAbs(text) || text == "" || strings.Contains(text, "\n"):
		return nil
	}
	pattern := escapeGlob(text)
	if isSource {
		pattern = expression().ReplaceAllString(text, "*")
	}
	if strings.Trim(pattern, "*/") == "" {
		folders = []string{"files", "templates"}
	}
	for _, base := range slices.DeleteFunc(bases, func(base string) bool { return base == "" }) {
		var found []string
		for _, folder := range folders {
			found = append(found, glob(filepath.Join(base, folder), pattern)...)
		}
		// A copy of the whole project is no part of the playbook.
		found = slices.DeleteFunc(found, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.IsDir() && (!isSource || holds(path, at.playbook) || holds(path, s.project))
		})
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

func holds(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
