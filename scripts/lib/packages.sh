# shellcheck shell=bash
# What every script sources. It installs what they need: with apt on Debian 12 for those who may, and otherwise from
# conda-forge into the user's cache.
#
# A need is DEBIAN_PACKAGE[:PROGRAM[:CONDA_PACKAGE]]. Without apt, the program is looked for, and fetched if there is a
# conda package. A need that names no program is left to toolchain.sh and conda.sh.

# shellcheck source=scripts/lib/cache.sh
source "${BASH_SOURCE[0]%/*}/cache.sh"
# shellcheck source=scripts/lib/conda.sh
source "$LIB/conda.sh"
# shellcheck source=scripts/lib/toolchain.sh
source "$LIB/toolchain.sh"

BUILD_NEEDS=(g++ cmake ninja-build libboost1.81-dev libcli11-dev libfmt-dev libspdlog-dev nlohmann-json3-dev
  libsodium-dev)
MPI_NEEDS=(mpich:mpiexec.hydra:mpich libmpich-dev:mpicc.mpich:mpich libmpich-dev:mpicxx.mpich:mpich
  openmpi-bin:mpirun.openmpi:openmpi libopenmpi-dev:mpicc.openmpi:openmpi libopenmpi-dev:mpicxx.openmpi:openmpi)
# shellcheck disable=SC2034 # Used by the scripts that source this file.
BENCH_NEEDS=("${MPI_NEEDS[@]}" pkgconf:pkg-config:pkg-config)
# shellcheck disable=SC2034
LINT_NEEDS=(clang-format-19:clang-format-19 clang-tidy-22:clang-tidy-22 shellcheck:shellcheck:shellcheck git:git:git)
# shellcheck disable=SC2034
SANITIZER_NEEDS=(clang-22:clang++-22 libclang-rt-22-dev lld-22:ld.lld-22)

PATH=$PATH:/usr/sbin:/sbin:$CACHE/programs/bin

is_debian_12() { grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release; }

may_be_root() { ((EUID == 0)) || { has sudo && [[ " $(id -nG) " == *" sudo "* ]]; } || sudo -nl apt-get &>/dev/null; }

uses_apt() { [[ ${DDP_TOOLCHAIN:-} != conda ]] && is_debian_12 && may_be_root; }

install_with_apt() {
  local package packages=() as_root=()
  for package in "${@%%:*}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || packages+=("$package")
  done
  ((${#packages[@]})) || return 0
  if ((EUID != 0)); then as_root=(sudo); fi
  say "installing ${packages[*]}${as_root[*]:+ with sudo}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
}

# fetch_program PROGRAM CONDA_PACKAGE: each package has an environment to itself, as the two MPIs' files collide. For
# the same reason Debian ends their programs' names with the package's, as in mpirun.openmpi.
fetch_program() {
  local folder=$CACHE/programs/$2
  local program=$folder/bin/${1%."$2"}
  conda_env "$folder" "$2"
  [[ -x $program ]] || die "conda-forge's $2 has no ${program##*/}; install $1 yourself, and run this again"
  write_wrapper "$CACHE/programs/bin/$1" "exec ${program@Q}"
}

# provide NEED...: installs what it can, and leaves the names of the other programs in UNMET.
provide() {
  local need program package
  UNMET=()
  if uses_apt; then
    install_with_apt "$@"
    return
  fi
  for need; do
    IFS=: read -r _ program package <<<"$need"
    if [[ -z $program || -e $program ]] || has "$program"; then continue; fi
    if [[ $package ]]; then fetch_program "$program" "$package"; else UNMET+=("$program"); fi
  done
}

require() {
  provide "$@"
  ((${#UNMET[@]} == 0)) || die "install these programs, which cannot be fetched, and run this again: ${UNMET[*]}"
}

# Sets up the compiler and all that the launcher and the library need.
require_build_tools() {
  require "${BUILD_NEEDS[@]}"
  uses_apt || choose_toolchain -G Ninja
}

require_test_build_tools() {
  require_build_tools
  require catch2
  uses_apt || has_package Catch2 || use_own_catch2
}

# configure CMAKE_ARGUMENT...: sets up build/. CMake cannot change a folder's toolchain, so it then starts afresh.
configure() {
  local root=$LIB/../.. previous
  if [[ -f $root/build/CMakeCache.txt ]]; then
    previous=$(sed -n 's/^CMAKE_TOOLCHAIN_FILE:[A-Z]*=//p' "$root/build/CMakeCache.txt")
    if [[ $previous != "${CMAKE_TOOLCHAIN_FILE:-}" ]]; then
      say "build/ was set up for another toolchain, so its settings are dropped"
      rm -rf "$root"/build/{CMakeCache.txt,CMakeFiles,build.ninja}
    fi
  fi
  # A folder that scripts/test has set up keeps its tests.
  [[ -f $root/build/build.ninja ]] || set -- -DDDP_BUILD_TESTS=OFF "$@"
  (cd "$root" && cmake --preset release "$@")
}

build() { cmake --build --preset release --parallel "$(cores)" --target "$@"; }

# build_for_tests TARGET...: installs, configures and builds what the tests' programs need.
build_for_tests() {
  require_test_build_tools
  configure -DDDP_BUILD_TESTS=ON >/dev/null
  build "$@"
}

# Pinned, because a new rule in a linter should not fail an old commit.
require_python_tools() {
  require python3-venv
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

# Prints its path, if it can be had. Debian's package is only unpacked, since installing it would start a server.
find_promtool() {
  if command -v promtool || ! uses_apt; then return; fi
  once "$CACHE/prometheus" unpack_debian_package "$CACHE/prometheus" prometheus
  echo "$CACHE/prometheus/usr/bin/promtool"
}

# Puts it on PATH. As above, Debian's package is only unpacked, since installing it would open this machine to logins.
provide_sshd() {
  if has sshd || ! uses_apt; then return; fi
  require libwrap0
  once "$CACHE/sshd" unpack_debian_package "$CACHE/sshd" openssh-server
  PATH=$PATH:$CACHE/sshd/usr/sbin
}
