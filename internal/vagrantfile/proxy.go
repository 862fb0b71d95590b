package vagrantfile

// proxyScript does what vagrant-proxyconf does, with the variables that are not empty.
const proxyScript = `sed -i -E '/^(https?|ftp|no)_proxy=/Id' /etc/environment 2>/dev/null || true
for name in http https ftp no; do
  value=$(printenv "PROXY_$name") && [ -n "$value" ] || continue
  printf '%s="%s"\n' "${name}_proxy" "$value" "$(echo "${name}_proxy" | tr a-z A-Z)" "$value" >>/etc/environment
done
echo 'Defaults env_keep += "http_proxy https_proxy ftp_proxy no_proxy HTTP_PROXY HTTPS_PROXY FTP_PROXY NO_PROXY"' >/etc/sudoers.d/proxy
if [ -d /etc/apt/apt.conf.d ]; then
  for name in http https ftp; do
    value=$(printenv "APT_$name" || printenv "PROXY_$name") && [ -n "$value" ] || continue
    printf 'Acquire::%s::Proxy "%s";\n' "$name" "$value"
  done >/etc/apt/apt.conf.d/01proxy
elif [ -f /etc/dnf/dnf.conf ]; then
  sed -i '/^proxy=/d' /etc/dnf/dnf.conf
  value=${DNF_http:-${PROXY_http:-}}
  [ -z "$value" ] || printf 'proxy=%s\n' "$value" >>/etc/dnf/dnf.conf
fi
`

// proxySettings has each setting of that plugin, and the script's variable for it.
var proxySettings = [][2]string{
	{"proxy.http", "PROXY_http"}, {"proxy.https", "PROXY_https"}, {"proxy.ftp", "PROXY_ftp"}, {"proxy.no_proxy", "PROXY_no"},
	{"apt_proxy.http", "APT_http"}, {"apt_proxy.https", "APT_https"}, {"apt_proxy.ftp", "APT_ftp"}, {"yum_proxy.http", "DNF_http"},
}

func (c *converter) convertProxy(m *machine) {
	var env setting
	for _, names := range proxySettings {
		if given := m.settings.take(names[0]); given.orUnset() != "" && !given.isFalse() {
			given.Key = names[1]
			env.Items, env.at = append(env.Items, given.value), given.at
		}
	}
	if enabled := m.settings.take("proxy.enabled"); len(env.Items) == 0 || enabled.isFalse() {
		return
	}
	b := m.add("provision", "shell")
	b.notef(env.at, "this step stands for vagrant-proxyconf; remove it if you do not use that proxy")
	b.set("name", `"proxy"`)
	b.set("inline", c.script(proxyScript))
	c.convertEnv(b, env)
}
