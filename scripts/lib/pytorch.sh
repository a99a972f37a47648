# shellcheck shell=bash
# Finds or installs the Pythons whose PyTorch the tests run. Needs packages.sh.

# with_pytorch NAME VERSION PACKAGE...: prints a Python that has them. An empty version means the newest.
with_pytorch() {
  local folder=$CACHE/$1 version=$2
  shift 2
  # On Python 3.12, the old releases crash in their own compare_set.
  if [[ $version ]]; then set -- "pytorch-cpu=$version" 'python<3.12' "$@"; else set -- 'pytorch-cpu>=2.14' "$@"; fi
  conda_env "$folder" "$@"
  echo "$folder/bin/python"
}

main_python() {
  if [[ -z ${DDP_TEST_PYTHON:-} ]]; then
    with_pytorch pytorch-newest '' scikit-learn rich tqdm
    return
  fi
  "$DDP_TEST_PYTHON" -c 'import rich, sklearn, torch, tqdm' ||
    die "$DDP_TEST_PYTHON needs torch, scikit-learn, rich and tqdm: install them there, or name no Python"
  command -v "$DDP_TEST_PYTHON"
}

oldest_python() { with_pytorch pytorch-1.13 1.13.1 'numpy<2'; }

# The two older numberings of the store's opcodes, the first release with today's, and PyPI's newest.
every_other_python() {
  oldest_python
  with_pytorch pytorch-2.1 2.1.2 'numpy<2'
  with_pytorch pytorch-2.3 2.3.1 'numpy<2'
  once "$CACHE/pytorch-pypi" make_venv "$CACHE/pytorch-pypi" torch numpy
  echo "$CACHE/pytorch-pypi/bin/python"
}

# add_with_pip PYTHON FOLDER PACKAGE...: FOLDER only holds the mark that `once` leaves.
add_with_pip() {
  "$1" -m pip install --quiet "${@:3}" && mkdir "$2"
}

# layer_on PYTHON FOLDER PACKAGE...: an environment that shares that Python's PyTorch, but not its versions of the rest.
layer_on() {
  "$1" -m venv --system-site-packages "$2" && "$2/bin/python" -m pip install --quiet "${@:3}"
}

# Pinned to the versions in docs/guides/frameworks.md. conda-forge has torchvision, which timm needs, for this PyTorch.
ecosystem_python() {
  local python mark=$CACHE/ecosystem/.frameworks
  python=$(with_pytorch ecosystem 2.13.0 torchvision pip)
  once "$mark" add_with_pip "$python" "$mark" 'lightning==2.6.*' 'pytorch-ignite==0.5.*' 'accelerate==1.16.*' \
    'transformers==5.27.*' 'timm==1.0.*' 'deepspeed==0.20.*' 'ray[tune]==2.61.*'
  echo "$python"
}
