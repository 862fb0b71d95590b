package vagrantfile

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestNoSecretIsWritten(t *testing.T) {
	const password, key = "s3cr3t pa$$:w0rd-Zq", "-----BEGIN KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\nQyNTUxOQAAACDxk2\n-----END KEY-----\n"
	t.Setenv("DB_PASSWORD", password)
	t.Setenv("PIN", "shell")
	// Each Ruby expression maps to its value, which the Devfile must read again, or to "" if it needs a variable.
	cases := [][2]string{
		{`ENV["DB_PASSWORD"]`, password},
		{`"-p#{ENV.fetch('DB_PASSWORD')}!"`, "-p" + password + "!"},
		{`"$#{ENV['DB_PASSWORD']}"`, "$" + password},
		{`ENV.to_h["DB_PASSWORD"].upcase`, strings.ToUpper(password)},
		{`ENV["DB_PASSWORD"].split(":").last`, "w0rd-Zq"},
		{`ENV["DB_PASSWORD"].shellescape`, `s3cr3t\ pa\$\$:w0rd-Zq`},
		{`Base64.strict_encode64(ENV["DB_PASSWORD"])`, "czNjcjN0IHBhJCQ6dzByZC1acQ=="},
		{`"pin=#{ENV['PIN']}."`, "pin=shell."},
		{`File.read("#{Dir.home}/.ssh/id")`, key},
		{`Pathname.new("~/.ssh/id").expand_path.read.strip`, strings.TrimSpace(key)},
		{`File.readlines(File.expand_path("~/.ssh/id"))[1].chomp`, "b3BlbnNzaC1rZXktdjEAAAAA"},
		{"`cat ~/.ssh/id`", key},
		{`YAML.load_file("../home/cloud.yml")["accounts"][0]["login"]`, "Xk29vv"},
		{`YAML.load_file("settings.yml")["api_token"]`, "Tt77yy"},
		{`File.read(".env")[/CODE=(.*)/, 1]`, "Ww31pp"},
		{`(load "../home/private.rb"; WORD)`, ""},
		{`(require_relative "../home/other"; Digest::MD5.hexdigest(OTHER))`, ""},
		{`Digest::SHA256.hexdigest(ENV["DB_PASSWORD"])`, ""},
		{"`printf %s%s Rr88 mm44`", ""},
		{"`printf %s%s 4 x`", ""},
		{`IO.popen("printf Kq47zj90 | tr 0-9 5-90-4").read`, ""},
		{`SecureRandom.hex(16)`, ""},
	}
	source := "Vagrant.configure('2') do |config|\n"
	for _, c := range cases {
		source += "config.vm.provision 'shell', inline: 'true', args: [" + c[0] + "]\n"
	}
	source += "config.vm.provision('chef_solo') { |chef| chef.json = { password: ENV['DB_PASSWORD'] } }\nend\n"
	dir := project(t, "Vagrantfile", source, "../home/.ssh/id", key, "../home/cloud.yml", "accounts:\n  - login: Xk29vv\n",
		"settings.yml", "api_token: Tt77yy\n", ".env", "A=1\nCODE=Ww31pp\n", "../home/private.rb", `WORD = "Vv55nn"`,
		"../home/other.rb", `OTHER = "Uu66oo"`)
	result, f := imported(t, dir)
	written := strings.ToLower(fmt.Sprint(string(result.Devfile), result.Notes))
	for _, secret := range []string{"s3cr3t", "w0rd", "czNjcjN0", "=shell", "b3Blbn", "QyNTUx", "Xk29", "Tt77", "Ww31", "Vv55", "Rr88mm44", dir} {
		if strings.Contains(written, strings.ToLower(secret)) {
			t.Errorf("%s is written:\n%s", secret, result.Devfile)
		}
	}
	for i, got := range stepsIn(t, f, f.Machines[0]) {
		want := cases[i][1]
		if want == "" {
			want = "given"
		}
		if got != want+"|true" {
			t.Errorf("%s gives %q, want %q", cases[i][0], got, want)
		}
	}
}

// withArguments imports a Vagrantfile with a step for each Ruby expression, which is its argument.
func withArguments(t *testing.T, before string, expressions []string, files ...string) (dir string, result *Result) {
	t.Helper()
	source := "Vagrant.configure('2') do |config|\n" + before + "\n"
	for _, expression := range expressions {
		source += "config.vm.provision 'shell', inline: 'true', args: [" + expression + "]\n"
	}
	dir = project(t, append(files, "Vagrantfile", source+"end\n")...)
	result, _ = imported(t, dir)
	return dir, result
}

func argumentsIn(t *testing.T, dir string, result *Result) (arguments []string) {
	t.Helper()
	f := loaded(t, dir, result)
	for _, step := range stepsIn(t, f, f.Machines[0]) {
		arguments = append(arguments, strings.TrimSuffix(step, "|true"))
	}
	return arguments
}

// setVariables takes words such as A=1. Of A, B and N, those that are not named are unset.
func setVariables(t *testing.T, words string) {
	t.Helper()
	for _, name := range []string{"A", "B", "N"} {
		t.Setenv(name, "")
		must(t, os.Unsetenv(name))
	}
	for word := range strings.FieldsSeq(words) {
		name, text, _ := strings.Cut(word, "=")
		t.Setenv(name, text)
	}
}

// Ruby is the oracle: whatever was set at the import, the Devfile must later give what the Vagrantfile would.
func TestVariablesAreFollowed(t *testing.T) {
	expressions := []string{
		`ENV["A"].to_s`, `"#{ENV['B']}"`, `"#{ENV['A']}:#{ENV['B']}"`, `"#{ENV['B']}#{ENV['A']}"`, `"#{ENV['A']}#{ENV['B'] || 'x'}"`,
		`ENV.fetch("A", "one")`, `(ENV["A"] || "one") + "-" + (ENV["A"] || "two")`, `{ "k" => [ENV["B"] || "deep"] }["k"][0]`,
		`"<#{ENV['B'].to_s.upcase}>"`, `(ENV["N"] || 512).to_i`, `"same"`, `"#{ENV['N']}0"`,
	}
	for _, atImport := range []string{"", "A=same B=same N=2", "A=a"} {
		setVariables(t, atImport)
		expressions := expressions
		if atImport == "" {
			expressions = append(expressions, `(b = ENV["B"]; ENV["A"] || b || "neither")`)
		}
		dir, result := withArguments(t, "", expressions)
		for _, later := range []string{"", "A=left B=right N=640", "B=right", "A=same"} {
			setVariables(t, later)
			want, err := exec.Command("ruby", "-e", "puts ["+strings.Join(expressions, ", ")+"].join('|')").Output()
			must(t, err)
			if got := strings.Join(argumentsIn(t, dir, result), "|") + "\n"; got != string(want) {
				t.Errorf("imported with %q, then with %q:\ngot  %swant %sfrom:\n%s", atImport, later, got, want, result.Devfile)
			}
		}
	}
}

func TestWhatCannotBeFollowedHasNoDefault(t *testing.T) {
	for _, password := range []string{"", "A_PASSWORD=Zq81kkwe"} {
		setVariables(t, password)
		_, result := withArguments(t, "", []string{
			`Digest::SHA1.hexdigest(ENV["A_PASSWORD"].to_s)`, `"first\nuser=#{ENV['A_PASSWORD'].to_s.reverse} rest\nlast"`,
		})
		text := string(result.Devfile)
		if len(result.Variables) != 2 || regexp.MustCompile(`default +=`).MatchString(text) || !strings.Contains(text, `first\nuser=${var.secret_2} rest\nlast`) {
			t.Errorf("with %q:\n%s", password, text)
		}
	}
}

func TestChoicesAndCountsAreFrozen(t *testing.T) {
	for _, set := range []string{"", "N=2 A=large"} {
		setVariables(t, set)
		dir, result := withArguments(t, `n = (ENV["N"] || 2).to_i; n.times { |i| config.vm.define "n#{i}" }`,
			[]string{`n`, `100 + n`, `ENV["A"] == "small" ? 1 : 4`})
		setVariables(t, "N=10 A=small")
		if got := fmt.Sprint(argumentsIn(t, dir, result)); got != "[2 102 4]" || !strings.Contains(fmt.Sprint(result.Notes), "frozen") {
			t.Errorf("with %q: got %s from:\n%s", set, got, result.Devfile)
		}
	}
}

func TestASecretThatNoTrialCanReplaceIsNotWritten(t *testing.T) {
	t.Setenv("API_TOKEN", "tok_Zq81kkwe")
	_, result := withArguments(t, `token = ENV["API_TOKEN"]; raise "bad" unless token.start_with?("tok_")`,
		[]string{`"--token=#{token}"`, `Digest::MD5.hexdigest(token)`})
	if len(result.Variables) != 2 || bytes.Contains(result.Devfile, []byte("Zq81")) {
		t.Errorf("got:\n%s", result.Devfile)
	}
}

func TestEqualValuesInFilesKeepTheirOwnNames(t *testing.T) {
	const settings = "base: &base\n  a_token: &first %s\nlive:\n  <<: *base\n  b_token: '%s'\n  c_token: *first\n"
	for _, loader := range []string{
		"config.env.enable", "require 'dotenv'; Dotenv.load", `File.foreach(".env") { |l| k, v = l.strip.split("="); ENV[k] ||= v }`,
	} {
		setVariables(t, "")
		dir, result := withArguments(t, loader+"; live = YAML.load_file('settings.yml')['live']",
			[]string{`ENV["A"]`, `ENV["B"]`, `live["a_token"]`, `live["b_token"]`, `live["c_token"]`},
			".env", "A=Same11\r\nB=Same11\r\n", "settings.yml", fmt.Sprintf(settings, "Same11", "Same11"))
		must(t, os.WriteFile(dir+"/.env", []byte("A=a\nB=b\n"), 0o600))
		must(t, os.WriteFile(dir+"/settings.yml", fmt.Appendf(nil, settings, "c", "d"), 0o600))
		setVariables(t, "B=mine")
		if got := fmt.Sprint(argumentsIn(t, dir, result)); got != "[a mine c d c]" || bytes.Contains(result.Devfile, []byte("Same11")) {
			t.Errorf("%s: got %s from:\n%s", loader, got, result.Devfile)
		}
	}
}

func TestADotenvThatComesLaterIsRead(t *testing.T) {
	setVariables(t, "")
	dir, result := withArguments(t, "config.env.enable", []string{`ENV["A"] || "default"`})
	must(t, os.WriteFile(dir+"/.env", []byte("A=later\n"), 0o600))
	if got := fmt.Sprint(argumentsIn(t, dir, result)); got != "[later]" {
		t.Errorf("got %s from:\n%s", got, result.Devfile)
	}
}

func TestTrialsChangeNothing(t *testing.T) {
	setVariables(t, "A=real")
	dir, result := withArguments(t, `a = ENV["A"]
		File.write("written", a, mode: "a")
		File.open("opened", "a") { |f| f << a }
		Pathname.new("by-path").write(a)
		FileUtils.mkdir_p("made/#{a}")
		FileUtils.cp("written", "made/#{a}.copy")
		FileUtils.rm_f("kept") if a != "real"
		raise unless system("printf #{a} >>by-system") && !system("false")
		IO.popen("printf #{a} >>by-pipe").read
		Open3.capture3("printf #{a} >>by-open3").last.success? or raise
		%x(printf #{a} >>by-quotes)`, []string{"a"}, "kept", "real")
	for _, name := range []string{"written", "opened", "by-path", "made/real.copy", "kept", "by-system", "by-pipe", "by-open3", "by-quotes"} {
		if got := readText(filepath.Join(dir, name)); got != "real" {
			t.Errorf("%s holds %q", name, got)
		}
	}
	if made, _ := os.ReadDir(dir + "/made"); len(made) != 2 || !bytes.Contains(result.Devfile, []byte(`env("A", "")`)) {
		t.Errorf("made %v, and:\n%s", made, result.Devfile)
	}
}
