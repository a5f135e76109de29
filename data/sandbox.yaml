# The sandbox policy: what tools may reach. Your own sandbox.yaml, in Ollie's configuration directory, adds to this one.
#
# A path starts with /, {CWD}, {HOME}, an XDG variable in braces, or $NAME for a variable of the caller's.
# `*` stands for any part of one name. A path that does not exist is skipped.
#
# Always granted: the private {TMPDIR} and {CACHE}, the project's git directories, git's configuration,
# the libraries of what is on PATH, and Ollie's installation. Always closed: Ollie's other directories.

filesystem:
  rwx:
    - "{CWD}"

  rw: [/dev/null, /dev/zero, /dev/full, /dev/random, /dev/urandom, /dev/tty]

  rox:
    - /usr
    - /bin
    - /sbin
    - /lib*
    - /etc
    - /opt
    - /snap
    - /nix/store
    - /gnu/store
    - /home/linuxbrew/.linuxbrew
    - $PATH
    # Toolchains. Each is named narrowly enough to leave its credential files out.
    - $VIRTUAL_ENV
    - $CONDA_PREFIX
    - $PYENV_ROOT
    - $NVM_DIR
    - $RUSTUP_HOME
    - $GOROOT
    - $JAVA_HOME
    - "{HOME}/.local/bin"
    - "{HOME}/.local/lib"
    - "{HOME}/.local/pipx/venvs"
    - "{HOME}/.pyenv"
    - "{HOME}/.nvm"
    - "{HOME}/.volta"
    - "{HOME}/.bun/bin"
    - "{HOME}/.deno/bin"
    - "{HOME}/.rustup"
    - "{HOME}/.cargo/bin"
    - "{HOME}/.rbenv"
    - "{HOME}/.asdf"
    - "{HOME}/.ghcup"
    - "{HOME}/.sdkman/candidates"
    - "{HOME}/go/bin"
    - "{HOME}/sdk"
    - "{HOME}/.conda/envs"
    - "{HOME}/anaconda3"
    - "{HOME}/miniconda3"
    - "{HOME}/miniforge3"
    - "{HOME}/micromamba"
    - "{XDG_DATA_HOME}/uv/python"
    - "{XDG_DATA_HOME}/uv/tools"
    - "{XDG_DATA_HOME}/pipx/venvs"
    - "{XDG_DATA_HOME}/mise"
    - "{XDG_DATA_HOME}/fnm"

  ro:
    - /proc
    - /sys
    - /var/lib/dpkg
    - /var/lib/ca-certificates
    - /var/cache/fontconfig
    - /etc/resolv.conf # Named apart from /etc, because it is often a link into /run.
    - $SSL_CERT_FILE
    - $SSL_CERT_DIR
    - $REQUESTS_CA_BUNDLE
    - $CURL_CA_BUNDLE
    - $NODE_EXTRA_CA_CERTS
    - $GIT_SSL_CAINFO
    - $PIP_CERT
    - $CARGO_HTTP_CAINFO
    - "{HOME}/.cargo/config.toml"
    - "{HOME}/.cargo/config"
    - "{HOME}/.cargo/env"
    - "{HOME}/.tool-versions"
    - "{HOME}/.python-version"

  deny:
    - "{HOME}/.cargo/credentials*"
    - "{HOME}/.nvm/versions/node/*/etc/npmrc"
    - "{HOME}/anaconda3/.condarc"
    - "{HOME}/miniconda3/.condarc"
    - "{HOME}/miniforge3/.condarc"
    # Secrets that a tool could otherwise read if the service runs as root.
    - /etc/shadow
    - /etc/shadow-
    - /etc/gshadow
    - /etc/gshadow-
    - /etc/security/opasswd
    - /etc/krb5.keytab
    - /etc/ssh/ssh_host_*_key
    - /etc/ssl/private
    - /etc/pki/tls/private
    - /etc/letsencrypt
    - /etc/wireguard
    - /etc/NetworkManager/system-connections
    - /etc/apt/auth.conf
    - /etc/apt/auth.conf.d
    - /etc/credstore
    - /etc/kubernetes

# The caller's variables that tools get.
env: [
  PATH, HOME, USER, LOGNAME, SHELL, LANG, LANGUAGE, LC_*, TZ, CI,
  XDG_CONFIG_HOME, XDG_DATA_HOME, XDG_STATE_HOME,
  VIRTUAL_ENV, CONDA_PREFIX, CONDA_DEFAULT_ENV, PYENV_ROOT, PYENV_VERSION, PYTHONPATH,
  NVM_DIR, NVM_BIN, NODE_PATH, NODE_ENV, RUSTUP_HOME, RUSTUP_TOOLCHAIN, RUSTFLAGS,
  GOROOT, GOFLAGS, GOPRIVATE, JAVA_HOME,
  CC, CXX, CFLAGS, CXXFLAGS, CPPFLAGS, LDFLAGS, LD_LIBRARY_PATH, PKG_CONFIG_PATH,
  GIT_AUTHOR_NAME, GIT_AUTHOR_EMAIL, GIT_COMMITTER_NAME, GIT_COMMITTER_EMAIL,
  PIP_INDEX_URL, UV_DEFAULT_INDEX, UV_INDEX_URL, npm_config_registry, NPM_CONFIG_REGISTRY, GOPROXY,
  HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY, http_proxy, https_proxy, all_proxy, no_proxy,
  SSL_CERT_FILE, SSL_CERT_DIR, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, NODE_EXTRA_CA_CERTS, GIT_SSL_CAINFO,
  PIP_CERT, CARGO_HTTP_CAINFO,
]

# Variables that every tool gets. Those that mention {CACHE} are left out when the sandbox is off.
setenv:
  # Nobody is there to answer a pager, an editor or a prompt.
  TERM: dumb
  PAGER: cat
  GIT_PAGER: cat
  EDITOR: "false"
  VISUAL: "false"
  GIT_EDITOR: "true"
  GIT_TERMINAL_PROMPT: "0"
  DEBIAN_FRONTEND: noninteractive
  PIP_NO_INPUT: "1"
  # Unbuffered output lets a call that is stopped show how far it got.
  PYTHONUNBUFFERED: "1"
  # Even root cannot change a file's owner in the sandbox.
  TAR_OPTIONS: --no-same-owner
  # The cache is on a mount of its own, so hard links from it into the project fail.
  UV_LINK_MODE: copy
  # Package managers and compilers cannot write their usual caches in the home directory.
  XDG_CACHE_HOME: "{CACHE}"
  PIP_CACHE_DIR: "{CACHE}/pip"
  UV_CACHE_DIR: "{CACHE}/uv"
  npm_config_cache: "{CACHE}/npm"
  YARN_CACHE_FOLDER: "{CACHE}/yarn"
  YARN_GLOBAL_FOLDER: "{CACHE}/yarn-global"
  BUN_INSTALL_CACHE_DIR: "{CACHE}/bun"
  CARGO_HOME: "{CACHE}/cargo"
  GOCACHE: "{CACHE}/go-build"
  GOPATH: "{CACHE}/go"
  GRADLE_USER_HOME: "{CACHE}/gradle"
  CCACHE_DIR: "{CACHE}/ccache"

network:
  enabled: true # false closes IP networking altogether.
  unrestricted: true # false leaves only the TCP ports below.
  connect_tcp: []
  bind_tcp: []
  unix: [] # Paths of other programs' sockets.

# For one call with all its descendants, such as `memory: 4G`, or `unlimited`. `ollie doctor` prints the values.
limits:
  memory: # By default, half of the machine's or the container's, and three quarters of a small one's.
  processes: # Threads count too. By default 4096, or 256 for each processor, but at most half of what you may have.
  tmp: # What it writes to its TMPDIR. By default a tenth of that disk, and at least 2G.
