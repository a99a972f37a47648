# shellcheck shell=bash
# Environments from conda-forge, and Python environments from PyPI. Needs cache.sh.

export PIP_DISABLE_PIP_VERSION_CHECK=1

# install_rattler FOLDER: prints a Python that can import py-rattler from the folder. Ubuntu may have pip or venv alone,
# and RHEL 8's python3 is too old, though it often has a later one beside it.
install_rattler() {
  local python
  for python in python3 python python3.{14..9}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null || continue
    if ! "$python" -m pip --version &>/dev/null; then
      "$python" -m venv "$1/venv" &>/dev/null || continue
      python=$1/venv/bin/python
    fi
    say "there is no conda client, so micromamba is fetched with py-rattler from PyPI (about 40 MB for both)"
    "$python" -m pip install --only-binary :all: --target "$1" 'py-rattler>=0.9,<1' >&2 || return
    echo "$python"
    return
  done
  return 1
}

fetch_micromamba() {
  local folder=$1 python
  python=$(install_rattler "$folder/rattler") &&
    PYTHONPATH=$folder/rattler RATTLER_CACHE_DIR=$folder/rattler/cache \
      "$python" "$LIB/fetch_micromamba.py" "$folder/env" &&
    write_wrapper "$folder/micromamba" "MAMBA_ROOT_PREFIX=${folder@Q} exec ${folder@Q}/env/bin/micromamba" &&
    rm -rf "$folder/rattler" && return
  die "put micromamba on PATH (one file, from https://github.com/mamba-org/micromamba-releases), and run this again"
}

# Prints the user's client, or else one of our own. A client that is only a shell function leaves a variable.
conda_client() {
  local client
  for client in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    type -P "$client" && return
  done
  once "$CACHE/micromamba" fetch_micromamba "$CACHE/micromamba"
  echo "$CACHE/micromamba/micromamba"
}

# make_conda_env FOLDER PACKAGE...: the client lists each download with its size, shows progress, and keeps what it has.
make_conda_env() {
  local client
  client=$(conda_client) || exit
  "$client" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

conda_env() { once "$1" make_conda_env "$@"; }

# Prints the system's Python if it is recent and has venv, or else conda-forge's.
base_python() {
  if python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo python3
    return
  fi
  conda_env "$CACHE/python" python=3.11
  echo "$CACHE/python/bin/python"
}

# make_venv FOLDER PACKAGE...
make_venv() {
  local python
  python=$(base_python) || exit
  "$python" -m venv "$1" && "$1/bin/python" -m pip install "${@:2}"
}
