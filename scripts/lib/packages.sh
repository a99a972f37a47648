# shellcheck shell=bash
# Installs what the scripts need on Debian 12, and names what is missing elsewhere.
#
# A need is "DEBIAN_PACKAGE:PROBE". The probe, a command, a header or an absolute path, is what other systems are asked for.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ddplaunch

# shellcheck disable=SC2034 # Used by the scripts that source this file.
BUILD_NEEDS=(g++:c++ cmake:cmake ninja-build:ninja libboost1.81-dev:boost/process/v2.hpp libcli11-dev:CLI/CLI.hpp
  libfmt-dev:fmt/format.h libspdlog-dev:spdlog/spdlog.h nlohmann-json3-dev:nlohmann/json.hpp libsodium-dev:sodium.h)
# shellcheck disable=SC2034
BENCH_NEEDS=(mpich:mpiexec.hydra openmpi-bin:mpirun.openmpi libopenmpi-dev:mpicc.openmpi pkgconf:pkg-config)
# shellcheck disable=SC2034
LINT_NEEDS=(clang-format-19:clang-format-19 clang-tidy-22:clang-tidy-22 shellcheck:shellcheck git:git)
# shellcheck disable=SC2034
SANITIZER_NEEDS=(clang-22:clang++-22 libclang-rt-22-dev:clang++-22 lld-22:ld.lld-22)
# shellcheck disable=SC2034
WHEEL_TOOLCHAIN=$CACHE/manylinux

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

is_debian_12() { grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release; }

is_met() {
  local package=${1%%:*} probe=${1#*:}
  if is_debian_12; then
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]]
  elif [[ $probe == /* ]]; then
    [[ -e $probe ]]
  elif [[ $probe == */* ]]; then
    c++ -E -x c++ - >/dev/null 2>&1 <<<"#if !__has_include(<$probe>)"$'\n#error\n#endif'
  else
    has "$probe"
  fi
}

require() {
  local need packages=() described=() as_root=()
  for need in "$@"; do
    is_met "$need" && continue
    packages+=("${need%%:*}")
    described+=("${need#*:} (Debian's ${need%%:*})")
  done
  ((${#packages[@]})) || return 0
  if ! is_debian_12; then
    die "only Debian 12 is set up automatically. Install these and run this again:$(printf '\n  %s' "${described[@]}")"
  fi
  if ((EUID != 0)); then
    has sudo || die "as root, run: apt-get install ${packages[*]}"
    as_root=(sudo)
  fi
  say "installing ${packages[*]}${as_root[*]:+ with sudo}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
}

# build TARGET...: the optimised build. A build folder that scripts/test has set up keeps its tests.
build() {
  [[ -f build/build.ninja ]] || cmake --preset release -DDDP_BUILD_TESTS=OFF
  cmake --build --preset release --parallel "$(nproc)" --target "$@"
}

# build_for_tests TARGET...: the same, with what the tests' programs need.
build_for_tests() {
  require "${BUILD_NEEDS[@]}" catch2:catch2/catch.hpp libgloo-dev:gloo/context.h
  cmake --preset release -DDDP_BUILD_TESTS=ON >/dev/null
  build "$@"
}

# once FOLDER COMMAND...: has the command fill a folder in the cache, unless that same command has done so.
once() {
  local folder=$1
  shift
  [[ $(cat "$folder/.made-by" 2>/dev/null) == "$*" ]] && return 0
  say "installing into $folder"
  rm -rf "$folder"
  mkdir -p "${folder%/*}"
  "$@" >&2 || die "could not install into $folder"
  echo "$*" >"$folder/.made-by"
}

make_venv() {
  local folder=$1
  shift
  python3 -m venv "$folder" && "$folder/bin/python" -m pip install --quiet "$@"
}

# Pinned, because a new rule in a linter should not fail an old commit.
require_python_tools() {
  require python3-venv:python3
  once "$CACHE/tools" make_venv "$CACHE/tools" 'pytest==8.4.*' 'ruff==0.14.*' 'mypy==1.18.*' \
    'kubernetes-validate==1.37.*'
}

download_wheels() { "$CACHE/tools/bin/python" -m pip download --quiet --dest "$@"; }

# Prints a folder with what pip needs to build from source, so that no test asks an index.
find_build_wheels() {
  once "$CACHE/build-wheels" download_wheels "$CACHE/build-wheels" scikit-build-core
  echo "$CACHE/build-wheels"
}

unpack_debian_package() (
  mkdir "$1" && cd "$1" || exit
  apt-get -o APT::Sandbox::User= download -qq "$2" && dpkg-deb --extract ./*.deb . && rm ./*.deb
)

# Prints its path. Debian's package is only unpacked, since installing it would start a server.
find_promtool() {
  command -v promtool && return
  is_debian_12 || die "install promtool, which comes with Prometheus, and run this again"
  once "$CACHE/prometheus" unpack_debian_package "$CACHE/prometheus" prometheus
  echo "$CACHE/prometheus/usr/bin/promtool"
}

# Prints its path. As above, Debian's package is only unpacked, since installing it would open this machine to logins.
find_sshd() {
  PATH=$PATH:/usr/sbin command -v sshd && return
  is_debian_12 || die "install OpenSSH's server, which need not run, and run this again"
  require libwrap0:sshd
  once "$CACHE/sshd" unpack_debian_package "$CACHE/sshd" openssh-server
  echo "$CACHE/sshd/usr/sbin/sshd"
}
